"""A run's progress, on stderr: live in a terminal, and plain lines anywhere else."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

from sluiceway.cli import console
from sluiceway.control.report import timestamp
from sluiceway.kernel import records as r
from sluiceway.kernel.history import History
from sluiceway.store.runs import Store
from sluiceway.views.status import IDLE_KINDS
from sluiceway.views.wording import gist, one_line
lazy from sluiceway.cli.live import live

Observer = Callable[[int, r.Record | r.Output], None]

_told: dict[int, set[str]] = {}
"""The steps, by run, whose results this process has shown. A run is replayed after each answer given on the spot."""


@contextmanager
def progress(store: Store, run: int, history: History | None = None) -> Iterator[Observer]:
    """An observer for the Runner. It is called from many threads, for the run and for children that it drives.

    The run's `history`, if the caller has it, saves reading that again.
    """
    title = "" if run in _told else f"run {run}: {one_line(store.summary(run).flow)}"
    _told.setdefault(run, set())

    @cache
    def earlier(source: int) -> History:
        return history if history and source == run else store.recent(source)

    if can_draw(sys.stderr):
        with live(store, run, title) as observer:
            yield _news(observer, earlier)
        return

    def observe(source: int, record: r.Record | r.Output) -> None:
        if line := describe(record):
            console.tell(f"  {line}" if source == run else f"    run {source}: {line}")

    if title:
        console.tell(title)
    yield _news(observe, earlier)


def _news(observer: Observer, earlier: Callable[[int], History]) -> Observer:
    """Tells of each start and result once, and of a failure that is replayed as a failure."""
    begun: dict[tuple[int, str], int] = {}

    def observe(source: int, record: r.Record | r.Output) -> None:
        told = _told.setdefault(source, set())
        if type(record) is r.Reused:
            for step in (step for step in record.steps if step not in told):
                told.add(step)
                result = (log := earlier(source).steps.get(step)) and log.result
                failure = result and result.status == "failed" and result._replace(message="as before")
                observer(source, failure or r.Reused([step]))
            return
        if type(record) is r.Started:
            if begun.get((source, record.step)) == record.attempt:  # It was parked, and goes on.
                return
            begun[source, record.step] = record.attempt
        elif type(record) is r.Finished:
            told.add(record.step)
            begun.pop((source, record.step), None)
        observer(source, record)

    return observe


def can_draw(stream: IO[str]) -> bool:
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def describe(record: r.Record | r.Output) -> str | None:
    match record:
        case r.Started(step=step, attempt=attempt, why=why):
            return f"start   {step}" + (f" (again, because {why})" if why else f" (attempt {attempt})" * (attempt > 1))
        case r.Reused(steps=steps):
            return f"reused  {', '.join(steps)}"
        case r.Retried(step=step, message=message, again=again, at=at):
            return f"retry   {step} in {again - at:.1f}s: {gist(message)}"
        case r.Waiting(step=step, until=until, question=None):
            return f"wait    {step}" + (f" until {timestamp(until)}" if until else "")
        case r.Finished(step=step, kind=kind, status=status, seconds=seconds, message=message):
            word, took = "ok" if status == "succeeded" else status, f" ({seconds:.1f}s)" * (kind not in IDLE_KINDS)
            return f"{word:8}{step}{took}" + (f": {gist(message)}" if message else "")
        case r.Marked(name="state", value=state):
            return f"state   {state}"
        case r.Output(step=step, stream="notice", text=text):
            return f"note    {step}: {text.strip()}"
        case r.Ended(verdict="success"):
            return "success"
    return None
