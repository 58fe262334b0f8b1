"""Proof expires when somebody changes the workspace while its run is parked or down."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from sluiceway.kernel.history import History
from sluiceway.kernel.run import Run
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.changes import Change, brief_diff, changed_at, compare
from sluiceway.steps.workspace.checks import Ledger, identify, judges, last_success
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.recovery import close_traces
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import latest_trace, protected_files
from sluiceway.steps.workspace.tree import Tree, locate


class Proof:
    """Where no snapshot can be taken, as in the home folder, nothing expires."""

    def __init__(self, site: Site, run: Run) -> None:
        self._site, self._run = site, run
        self._snapshots = Snapshots(site.store.home, run.uid)
        self._protected = protected_files(site)
        self._lock = threading.Lock()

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
        run, history = self._run, self._run.history
        close_traces(self._snapshots, run, alive)
        ledger = Ledger.of(history)
        lent = Ledger.of(run.donor) if run.donor and not ledger.snapshot else None
        if not (lent or ledger).snapshot:
            return
        with suppress(WorkspaceError):
            now = self._snapshots.take(self._tree)
            if lent and run.donor:
                ledger = self._advance(Ledger(), now, self._moments("", now))
                if self._moments(lent.snapshot, now):
                    ledger = _disturb(ledger, lent.snapshot, run.donor, lent)
                ledger = ledger._replace(
                    expired={key: [0, repeats] for key, (_, repeats) in lent.expired.items()} | {**ledger.expired}
                )
            else:
                old, busy_until = ledger.snapshot, _busy_until(history, alive)
                moments = self._moments(old, now)
                ledger = self._advance(ledger, now, [moment for moment in moments if moment <= busy_until])
                if any(moment > busy_until for moment in moments):
                    ledger = _disturb(ledger, old, history, ledger)
            ledger.keep(run)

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
        was = self._snapshots.load(old) if old else Snapshot(now.root)
        return [changed_at(now.root, change.path) for change in self._changes(was, now)]

    def _advance(self, ledger: Ledger, now: Snapshot, moments: Iterable[float]) -> Ledger:
        """Two moments are enough: the last that a finished step accounts for, and the last of all."""
        known, settled = [0.0, *ledger.moments, *moments], last_success(self._run.history)
        kept = [max(at for at in known if at <= settled), max(known)]
        return ledger._replace(first=ledger.first or now.id, snapshot=now.id, moments=kept)


def _busy_until(history: History, alive: float) -> float:
    """The latest that a change can be the run's own."""
    unfinished = [(log.kind, log.attempts[-1]) for log in history.steps.values() if log.attempts and not log.result]
    if any(kind in ("dispatch", "children") for kind, _ in unfinished):
        return math.inf  # Its children work on, and keep watch for themselves.
    if any(attempt.end is None and not attempt.parked for _, attempt in unfinished):
        return alive
    ends = (attempt.end for log in history.steps.values() for attempt in log.attempts)
    return min(alive, max((end.at for end in ends if end), default=0.0))


def _disturb(ledger: Ledger, old: str, history: History, theirs: Ledger) -> Ledger:
    """Expire what judged the last state of the run that has this `history` and ledger."""
    settled = last_success(history)
    # What a failed command wrote leaves earlier checks standing. What an agent has begun to change does not.
    begun = [
        found[1].began
        for log in history.steps.values()
        if log.kind == "agent" and (found := latest_trace(log)) and found[1].touched
    ]
    changed = max([0.0, *begun, *(at for at in theirs.moments if at <= settled)])
    since = len(ledger.disturbances)
    expired = {identify(result): [since, int(repeats)] for result, repeats in judges(history, changed)}
    disturbances = [*ledger.disturbances, [old, ledger.snapshot]]
    return ledger._replace(disturbances=disturbances, expired={**expired, **ledger.expired})
