"""A run's progress, on stderr: live in a terminal, and plain lines anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from sluiceway.cli import console
from sluiceway.control.report import timestamp
from sluiceway.kernel import records as r
from sluiceway.store.runs import Store
from sluiceway.views.status import IDLE_KINDS
from sluiceway.views.wording import gist


@contextmanager
def progress(store: Store, run: int) -> Iterator[Callable[[int, r.Record | r.Output], None]]:
    """An observer for the Runner. It is called from many threads, for the run and for children that it drives."""
    if can_draw(sys.stderr):
        from sluiceway.cli.live import live

        with live(store, run) as observer:
            yield observer
        return

    console.tell(f"run {run}: {store.summary(run).flow}")
    begun: dict[tuple[int, str], int] = {}

    def observe(source: int, record: r.Record | r.Output) -> None:
        if type(record) is r.Finished:
            begun.pop((source, record.step), None)
        elif type(record) is r.Started:
            if begun.get((source, record.step)) == record.attempt:  # It was parked, and goes on.
                return
            begun[source, record.step] = record.attempt
        if line := describe(record):
            console.tell(f"  {line}" if source == run else f"    run {source}: {line}")

    yield observe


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
