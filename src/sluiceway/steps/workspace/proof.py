"""Proof expires when somebody changes the workspace while its run is parked or down."""

import math
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from sluiceway.kernel.history import History
from sluiceway.kernel.records import Output
from sluiceway.kernel.run import Run
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.changes import Change, brief_diff, changed_at, compare
from sluiceway.steps.workspace.checks import Expiry, Ledger, identify, judges, last_success, open_questions
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.pulse import Pulse
from sluiceway.steps.workspace.recovery import close_traces, restore_protected
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import latest_trace, protected_files
from sluiceway.steps.workspace.tree import Tree, locate
from sluiceway.store.runs import Store


class Proof:
    """Where no snapshot can be taken, as in the home folder, nothing expires."""

    def __init__(self, site: Site, run: Run) -> None:
        self._site, self._run = site, run
        self._snapshots = Snapshots(site.store.home, run.uid)
        self._protected = protected_files(site)
        self._lock = threading.Lock()
        self._latest: dict[str, Snapshot] = {}  # Saves asking git for it again.

    @cached_property
    def _tree(self) -> Tree:
        return locate(self._site.cwd)

    def look(self, now: Snapshot | None = None, check: Callable[[], None] = lambda: None) -> None:
        """Record the workspace as the run has it. `now` is a snapshot that has just been taken, if there is one."""
        with self._lock, suppress(WorkspaceError):
            now = now or self._snapshots.take(self._tree, check=check)
            if now.root == str(self._tree.root):
                ledger = Ledger.of(self._run.history)
                self._advance(ledger, now, self._moments(ledger.snapshot, now)).keep(self._run)

    def take_up(self, alive: float) -> None:
        """Find what has expired. `alive` is the latest that the last runner can have been at work."""
        run, ledger = self._run, Ledger.of(self._run.history)
        with suppress(WorkspaceError):
            for report in () if run.dry else restore_protected(self._snapshots, self._site.run, run.history, alive):
                run.output(Output("", 0, "notice", f"{report}\n"))
        close_traces(self._snapshots, run, alive)
        with suppress(WorkspaceError):
            if ledger.snapshot:
                children = _children_busy_until(self._site.store, self._site.run)
                self._reconsider(ledger, max(_busy_until(run.history, alive), children)).keep(run)
            elif run.donor and Ledger.of(run.donor).snapshot:
                self._inherit(run.donor).keep(run)

    def _reconsider(self, ledger: Ledger, busy_until: float) -> Ledger:
        old, now = ledger.snapshot, self._snapshots.take(self._tree)
        moments = self._moments(old, now)
        ledger = self._advance(ledger, now, [moment for moment in moments if moment <= busy_until])
        if any(moment > busy_until for moment in moments):
            return self._disturb(ledger, _expire(self._run.history, ledger._replace(snapshot=old)))
        return ledger

    def _inherit(self, donor: History) -> Ledger:
        """The proof of the run that lends its results holds for the files that that run had."""
        lent, now = Ledger.of(donor), self._snapshots.take(self._tree)
        expired = {**(_expire(donor, lent) if self._moments(lent.snapshot, now) else {}), **lent.expired}
        ledger = self._advance(Ledger(), now, self._moments("", now))
        return self._disturb(ledger, {key: Expiry(old, 0, repeats) for key, (old, _, repeats) in expired.items()})

    def _disturb(self, ledger: Ledger, expired: dict[str, Expiry]) -> Ledger:
        logs = [log for history in (self._run.history, self._run.donor) if history for log in history.steps.values()]
        current = {
            *map(identify, open_questions(self._run.history)),
            *(identify(log.result) for log in logs if log.result),
        }
        still = {key: expiry for key, expiry in ledger.expired.items() if key in current}
        return ledger._replace(disturbances=ledger.disturbances + 1, disturbed=ledger.snapshot, expired=expired | still)

    def describe(self, old: str, new: str, step: str) -> str:
        """The diff between two snapshots, for a question. It is empty if they hold the same files."""
        try:
            was, now = self._snapshots.load(old), self._snapshots.load(new)
            more = f"flow diff {self._site.run} {step}"
            return brief_diff(self._snapshots.shadow, was, now, self._changes(was, now), more)
        except WorkspaceError as error:
            return f"(The diff cannot be shown: {error})"

    def _changes(self, old: Snapshot, new: Snapshot) -> list[Change]:
        """An edit to the flow itself is no change to the workspace: the reuse rule deals with that."""
        changes = compare(self._snapshots.shadow, old, new)
        return [c for c in changes if c.shown and os.path.join(new.root, c.path) not in self._protected]

    def _moments(self, old: str, now: Snapshot) -> list[float]:
        """When each file that differs was last changed."""
        if old == now.id:
            return []
        was = self._latest.get(old) or (self._snapshots.load(old) if old else Snapshot(now.root))
        return [changed_at(now.root, change.path) for change in self._changes(was, now)]

    def _advance(self, ledger: Ledger, now: Snapshot, moments: Iterable[float]) -> Ledger:
        """Two moments are enough: the last that a finished step accounts for, and the last of all."""
        self._latest = {now.id: now}
        known, settled = [0.0, *ledger.moments, *moments], last_success(self._run.history)
        kept = [max(at for at in known if at <= settled), max(known)]
        return ledger._replace(first=ledger.first or now.id, snapshot=now.id, moments=kept)


def _busy_until(history: History, alive: float) -> float:
    """The latest that a change can be the work of the run's own steps."""
    attempts = [attempt for log in history.steps.values() for attempt in log.attempts]
    lasts = (log.attempts[-1] for log in history.steps.values() if log.attempts)
    if any(attempt.end is None and not attempt.parked for attempt in lasts):
        return alive
    return min(alive, max((attempt.end.at for attempt in attempts if attempt.end), default=0.0))


def _children_busy_until(store: Store, run: int) -> float:
    """Children work on while their parent is parked."""
    latest = 0.0
    for child in store.children(run):
        own = math.inf if store.owned(child.id) else Pulse(store.home, child.uid).last() or child.updated
        latest = max(latest, own, _children_busy_until(store, child.id))
    return latest


def _expire(history: History, ledger: Ledger) -> dict[str, Expiry]:
    """What judged the last state of a run, and the questions that it has open."""
    # What a failed command wrote leaves earlier checks standing. What an agent or a child has begun to change does not.
    delegating = any(log.kind == "dispatch" and log.attempts and not log.result for log in history.steps.values())
    settled = math.inf if delegating else last_success(history)
    traces = [found[1] for log in history.steps.values() if log.kind == "agent" and (found := latest_trace(log))]
    begun = [trace.began for trace in traces if trace.touched and not trace.copy]
    changed = max([0.0, *begun, *(at for at in ledger.moments if at <= settled)])
    repeats = {identify(result): repeats for result, repeats in judges(history, changed)}
    repeats |= dict.fromkeys(map(identify, open_questions(history)), True)
    return {key: Expiry(ledger.snapshot, ledger.disturbances, whole) for key, whole in repeats.items()}
