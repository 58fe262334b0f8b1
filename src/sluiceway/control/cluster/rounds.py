"""What one of the workers does every few seconds: fire schedules, and make up for wakes that were lost."""

import os
import time
from collections.abc import Callable

from sluiceway.control import firing, readiness, schedules
from sluiceway.control.cluster.client import Unreachable
from sluiceway.control.cluster.temporal import Temporal
from sluiceway.control.runner import Runner
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Summary

_NAP_SECONDS = 4.0
_LATE_SECONDS = 2.0
_AGAIN_SECONDS = 30.0


class Rounds:
    def __init__(self, temporal: Temporal, tell: Callable[[str], None]) -> None:
        self._temporal, self._store, self._tell = temporal, temporal.store, tell
        self._seen: dict[tuple[int, float], float] = {}
        """The runs that were due and had no runner, by id and time of change, with when we last summoned them."""

    def look(self) -> float:
        """Gives the seconds until the next look."""
        store, now = self._store, time.time()
        for schedule in schedules.every(store, "due <= ?", now):
            firing.fire(Runner(store, dict(os.environ)), schedule.id)
        seen, self._seen = self._seen, {}
        for run in readiness.stirring(store, now):
            try:
                if now > run.updated + _LATE_SECONDS and readiness.due(store, run, now) and not store.owned(run.id):
                    self._seen[run.id, run.updated] = self._summon(run, seen.get((run.id, run.updated)), now)
            except Unreachable:
                break
            except (StoreError, Refusal) as error:  # One damaged journal must not hold up the other runs.
                self._tell(f"run {run.id}: {error}")
        ((slot,),) = store.db.query("SELECT min(due) FROM schedules")
        return _NAP_SECONDS if slot is None else min(_NAP_SECONDS, max(0.01, slot - time.time()))

    def _summon(self, run: Summary, last: float | None, now: float) -> float:
        """A run may only be waiting for a free worker. It is woken once, so that its history does not grow.

        One that has never parked cannot be asleep, and only needs to have a workflow.
        """
        if last is not None and now < last + _AGAIN_SECONDS:
            return last
        self._temporal.summon(run.id, wake=last is None and run.updated != run.created)
        return now
