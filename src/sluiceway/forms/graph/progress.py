"""A line on stderr for each thing that happens in `Flow.run()`."""

import sys
from collections.abc import Iterable

from sluiceway.forms.graph.results import StepResult
from sluiceway.kernel.records import Finished, Output, Record, Retried, Started


def say(text: str) -> None:
    try:  # noqa: SIM105
        sys.stderr.write(f"[flow] {text}\n")
    except OSError, ValueError, AttributeError:
        pass  # A closed or missing stderr is no reason to fail a task.


def report(record: Record | Output) -> None:
    if type(record) is Started:
        say(f"start    {record.step}: {record.why}" if record.why else f"start    {record.step}")
    elif type(record) is Finished:
        if record.status != "succeeded":
            say(f"{'FAILED ' if record.status == 'failed' else 'skipped'}  {record.step}: {record.message}")
        elif not (record.message and record.key):
            say(f"done     {record.step} ({round(record.seconds * 1000)}ms)")
    elif type(record) is Retried:
        say(f"retry    {record.step} in {record.again - record.at:.3g}s: {record.message}")


def report_replayed(results: Iterable[StepResult]) -> None:
    if names := [result.name for result in results if result.cached]:
        say(f"replayed {', '.join(names[:10])}{f' and {len(names) - 10:,} more' if len(names) > 10 else ''}")
