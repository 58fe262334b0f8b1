"""Keeps watch over a run's workspace while a runner holds the run, so that proof can expire when it does not.

Most runs never need a snapshot, so this module imports none of that, and a step costs it only a reading of the clock.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Halt, Interrupted
from sluiceway.kernel.records import Finished
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Step
from sluiceway.kernel.waiting import Answer
from sluiceway.steps.workspace.checks import SHOWN, Expiry, Ledger, has_checks
from sluiceway.steps.workspace.pulse import BEAT_SECONDS, Pulse
lazy from sluiceway.steps.site import Site
lazy from sluiceway.steps.workspace.proof import Proof

Stale = Callable[[Finished, bool], str | None]

SECRETS = "secrets"
"""The mark that names the run's secrets, for whoever shows its files later."""

_TIMED = ("shell", "agent")
_LOOK_AFTER_SECONDS = 1.0
_LOOK_SHARE = 0.05  # Of a run's time, the most that may go on snapshots against a hard kill.


class Apart:
    """Lets in any number from one side at a time."""

    def __init__(self, run: Run) -> None:
        self._run, self._state = run, threading.Condition(threading.Lock())
        self._side, self._inside = "", 0

    @contextmanager
    def side(self, side: str) -> Iterator[None]:
        with self._state:
            while self._inside and self._side != side:
                self._run.check()
                self._state.wait(BEAT_SECONDS)
            self._side, self._inside = side, self._inside + 1
        try:
            yield
        finally:
            with self._state:
                self._inside -= 1
                self._state.notify_all()


class Watch:
    def __init__(self, site: Site, run: Run) -> None:
        self.run = run
        self.apart = Apart(run)
        """Keeps shell steps from agents with restricted permissions, who would be blamed for what they write."""
        self._site, self._pulse = site, Pulse(site.store.home, run.uid)
        self._ledger = Ledger()
        self._rechecks: dict[str, tuple[Finished, Expiry]] = {}
        self._over = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    @cached_property
    def proof(self) -> Proof:
        return Proof(self._site, self.run)

    def take_up(self) -> None:
        """Before any step is replayed, and after a dead runner's processes are stopped."""
        if any(history and has_checks(history) for history in (self.run.history, self.run.donor)):
            self.proof.take_up(self._pulse.last())
            self._ledger = Ledger.of(self.run.history)
        if not self.run.dry:
            if (secrets := sorted(self._site.secrets)) and secrets != self.run.marked(SECRETS):
                self.run.mark(SECRETS, secrets)
            self._pulse.open()
            self._pulse.beat()
            self._keeper.start()

    def let_go(self, *, for_good: bool) -> None:
        """Once no step is running. `for_good` says that the run has succeeded or declined."""
        if not self._keeper.is_alive():
            return
        self._over.set()
        self._keeper.join()
        try:
            if Ledger.of(self.run.history).snapshot or (not for_good and has_checks(self.run.history)):
                self.proof.look()
        finally:
            self._pulse.close()
        if for_good:
            self._pulse.delete()

    def step(self, step: Step) -> Step:
        """The step, timed against the files, and open to being checked again."""
        if self._ledger.disturbances:
            step = step._replace(stale=partial(self._stale, step.stale, step.id, step.once))
        elif step.kind not in _TIMED:
            return step
        turn = partial(self.apart.side, "shell") if step.kind == "shell" else step.turn
        return step._replace(action=partial(self._act, step.action), turn=turn)

    def ask(self, attempt: Attempt, text: str, *, topic: str = "", **how: Any) -> Answer | None:
        """Like `Attempt.ask`, but an approval that was given for other files is asked for again, with the diff."""
        ledger, asking = self._ledger, self._ledger.disturbances
        if recheck := self._rechecks.pop(attempt.step.id, None):
            attempt.note("expired", list(recheck[1]))
        noted = attempt.recall("expired")
        if expiry := Expiry(*noted) if noted else ledger.expiry(attempt.log.attempts[-1].start):
            for earlier in range(expiry.disturbances, asking):
                if (answer := attempt.ask(text, topic=f"{topic} {earlier}", until=0)) and answer.value is False:
                    return answer
            if diff := self.proof.describe(expiry.snapshot, ledger.disturbed, attempt.step.id):
                attempt.note(SHOWN, [expiry.snapshot, ledger.disturbed])
                text += f"\n\nThe workspace has changed since this was first asked:\n\n{diff}"
            else:
                asking = expiry.disturbances  # The files are as they were, so an answer given for them stands.
        return attempt.ask(text, topic=f"{topic} {asking}", **how)

    def lapsed(self, step: str) -> int:
        """For a form that replays nothing: 0 while a step's result holds, or else a number for this state of files."""
        log = self.run.history.steps.get(step)
        return self._ledger.disturbances if log and log.result and self._ledger.expiry(log.result) else 0

    def _stale(self, own: Stale | None, step: str, once: bool, result: Finished, borrowed: bool) -> str | None:
        if own and (reason := own(result, borrowed)):
            return reason
        if once or not (expiry := self._ledger.expiry(result)):
            return None
        self._rechecks[step] = result, expiry
        return f"the workspace has changed since it {'was answered' if result.kind == 'human' else 'passed'}"

    def _act(self, action: Callable[[Attempt], Any], attempt: Attempt) -> Any:
        if attempt.step.kind in _TIMED:
            attempt.facts["began"] = self._pulse.beat()
        if self._ledger.disturbances and attempt.step.kind != "human" and (recheck := self._recheck(attempt)):
            attempt.stamp, value, facts, repeats = recheck
            if not repeats:
                attempt.facts = attempt.run.load(facts) or {}
                return attempt.run.load(value)
        return action(attempt)

    def _recheck(self, attempt: Attempt) -> Any:
        """What this attempt is to confirm. A check that is cut short goes on, and one that fails is over."""
        if found := self._rechecks.pop(attempt.step.id, None):
            result, expiry = found
            attempt.note("recheck", [result.stamp, result.value, result.facts, expiry.repeats])
        return None if attempt.failures("attempt") else attempt.recall("recheck")

    def _keep(self) -> None:
        """Beat, and now and then take the snapshot that a killed runner cannot."""
        history = self.run.history
        due, seen = time.monotonic() + _LOOK_AFTER_SECONDS, history.results
        while not self._over.wait(BEAT_SECONDS):
            self._pulse.beat()
            if (began := time.monotonic()) >= due and seen != history.results:
                seen = history.results
                with suppress(Halt):
                    if has_checks(history):
                        self.proof.look(check=self._go_on)
                due = began + max(_LOOK_AFTER_SECONDS, (time.monotonic() - began) / _LOOK_SHARE)

    def _go_on(self) -> None:
        self._pulse.beat()
        if self._over.is_set():
            raise Interrupted
