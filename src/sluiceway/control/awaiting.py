"""Waits for runs to end, or to need a person."""

import sys
import time
from collections.abc import Callable, Collection, Sequence

from sluiceway.control import readiness, report
from sluiceway.control.outcome import Outcome, outcome
from sluiceway.kernel.errors import Diagnostic
from sluiceway.store.runs import Store
lazy from sluiceway.control.driver import driver
lazy from sluiceway.control.runner import Held, Runner
lazy from sluiceway.forms.program import Program
lazy from sluiceway.kernel.history import History
lazy from sluiceway.kernel.records import Ended
lazy from sluiceway.kernel.run import Run

_POLL_SECONDS = 0.02
_REVIVE_SECONDS = 0.5


def wait(store: Store, runs: Sequence[int], timeout: float | None = None, tick: Callable[[], object] = bool) -> bool:
    """Whether all the runs came to rest in time. `tick` is called now and then, and may raise."""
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


def drive_in_foreground(runner: Runner, held: Held, program: Program, within: Run | None = None) -> Ended:
    """Drive a run until it ends, or it or a run that it waits for needs a person."""
    store, run = runner.store, held.summary.id
    runner = runner._replace(patience=min(runner.patience, sys.float_info.max))  # Only a wait with no end parks it.
    while (ended := runner.drive(held, program, within=within)).phase == "waiting_children":
        news, revived = store.summary(run).received, float("-inf")
        while not (store.inbox(run, news) or (within and within.cancelled.is_set())):
            if time.monotonic() > revived + _REVIVE_SECONDS:
                driver(store).revive()
                revived = time.monotonic()
                if held_up_by(store, run) and not store.inbox(run, news):
                    return ended
            time.sleep(_POLL_SECONDS)
    return ended


def standing(store: Store, run: int, history: History | None = None) -> Outcome:
    """The run's outcome, with that of any run that holds it up."""
    result, summary = outcome(store, run, history), store.summary(run)
    if summary.phase != "waiting_children" or not (cause := held_up_by(store, run)):
        return result
    then = "" if summary.background else f"\n  then:    flow resume {run}"
    waits = Diagnostic("run_parked", f"run {run} waits for run {cause}{then}", "parked")
    return saying(result, waits, *outcome(store, cause).diagnostics)


def saying(result: Outcome, *found: Diagnostic) -> Outcome:
    document = result.document | {"diagnostics": [diagnostic.as_json() for diagnostic in found]}
    return result._replace(diagnostics=list(found), document=document)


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
        return held_up_by(store, run, among)
    return None if phase == "waiting" else run


def held_up_by(store: Store, run: int, among: Collection[int] = ()) -> int | None:
    """The run that needs a person, if this one waits for it, however indirectly."""
    among = [*among, run]
    watched = "id IN (SELECT run FROM watchers WHERE watcher = ?)"
    stuck = "phase IN ('needs_help', 'suspended') OR (phase = 'waiting_children' AND background = 1)"
    for other in store.select(f"{watched} AND ({stuck})", (run,)):
        if other.id in among or not (cause := resting(store, other.id, among)) or store.summary(cause).over:
            continue
        if any(log.waiting and other.id in log.waiting.runs for log in store.recent(run).current()):
            return cause
    return None
