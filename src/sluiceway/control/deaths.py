"""Runners that die are replaced, more and more slowly, until their run is given up on."""

import time
from contextlib import suppress
from typing import NamedTuple

from sluiceway.control import readiness
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Store
lazy from sluiceway.control.driving import conclude
lazy from sluiceway.control.runner import Busy, Runner
lazy from sluiceway.forms.program import Ending
lazy from sluiceway.kernel.run import Run

MAX_DEATHS = 8
"""A run fails when this many runners in a row die without finishing a step."""


class _Toll(NamedTuple):
    """`results` is how many the run had at the last death, and `until` is when to try again."""

    times: int = 0
    results: int = -1
    until: float = 0.0


class Deaths:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tolls: dict[int, _Toll] = {}

    def until(self, run: int) -> float:
        """The moment before which the run is to get no new runner."""
        return self._tolls.get(run, _Toll()).until

    def note(self, run: int, code: int, see: str) -> None:
        """A runner has exited with this code. `see` is where its last words are."""
        before = self._tolls.pop(run, _Toll())
        if not code:
            return
        self._tolls[run] = _Toll(before.times + 1, before.results, time.time() + 60)  # In case its journal is damaged.
        with suppress(StoreError, Refusal):
            results = self._store.recent(run).results
            times = before.times + 1 if results == before.results else 1
            self._tolls[run] = _Toll(times, results, time.time() + 0.02 * (2 ** (times - 1) - 1))
            if times >= MAX_DEATHS:
                how = f"was killed by signal {-code}" if code < 0 else f"exited {code}"
                give_up(self._store, run, "runner_died", f"{times} runners in a row died. The last {how}: see {see}")
                del self._tolls[run]


def give_up(store: Store, run: int, kind: str, detail: str) -> None:
    """Fail a run that is due and cannot have a runner."""
    with suppress(Busy), Runner(store, {}).hold(run) as held:
        if readiness.due(store, held.summary, time.time()):
            failure = Ending("step_failed", detail=detail, kind=kind)
            conclude(Run(held.journal, held.history), failure, has_states=held.summary.form == "machine")
