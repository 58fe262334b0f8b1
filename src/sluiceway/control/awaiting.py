"""Waits for runs to end, or to need a person."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence

from sluiceway.control import readiness, report
from sluiceway.store.runs import Store

_POLL_SECONDS = 0.02
_REVIVE_SECONDS = 0.5


def wait(store: Store, runs: Sequence[int], timeout: float | None = None, tick: Callable[[], object] = bool) -> bool:
    """Whether all the runs came to rest in time. `tick` is called now and then, and may raise."""
    from sluiceway.control.driver import driver

    pending = [store.summary(run).id for run in runs]
    began, revived = time.monotonic(), float("-inf")
    while True:
        if (now := time.monotonic()) > revived + _REVIVE_SECONDS:
            driver(store).revive()
            revived = now
        while pending and resting(store, pending[-1]):
            pending.pop()
        if not pending or (timeout is not None and now - began >= timeout):
            return not pending
        tick()
        time.sleep(_POLL_SECONDS if now - began < 60 else _REVIVE_SECONDS / 2)


def resting(store: Store, run: int, among: Collection[int] = ()) -> int | None:
    """If the run is over or nothing but a person can move it on: its id, or that of the run that holds it up."""
    summary = store.summary(run)
    if summary.over:
        return None if store.owned(run) else run
    if summary.phase == "working" and (summary.background or store.owned(run)):
        return None
    if summary.background and readiness.due(store, summary, time.time()):
        return None
    phase = report.phase(store, summary)
    if store.owned(run) or store.summary(run) != summary:
        return None
    if not summary.background:  # Only a parent that dispatched it drives it unasked.
        driven = summary.parent is not None and summary.origin and store.get(summary.parent)
        return None if driven and summary.parent not in among and not resting(store, driven.id, [run]) else run
    if phase == "waiting_children":
        return _held_up_by(store, run, [*among, run])
    return None if phase == "waiting" else run


def _held_up_by(store: Store, run: int, among: Collection[int]) -> int | None:
    watched = "id IN (SELECT run FROM watchers WHERE watcher = ?) AND phase NOT IN ('finished', 'stopped', 'working')"
    for other in store.select(f"{watched} AND phase != 'waiting' AND background = 1", (run,)):
        if other.id in among or not (cause := resting(store, other.id, among)) or store.summary(cause).over:
            continue
        if any(log.waiting and other.id in log.waiting.runs for log in store.recent(run).current()):
            return cause
    return None
