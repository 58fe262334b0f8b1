import sys
import time
from collections.abc import Iterator

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control.names import find_step
from sluiceway.control.report import phase
from sluiceway.kernel.records import Output
from sluiceway.steps.results import to_bytes
from sluiceway.store.runs import Store, open_store


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("step", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends or needs a person.")
def command(run: int, step: str | None, follow: bool, as_json: bool) -> None:
    """Print what a run's steps printed, or one step's. `flow view` follows it live."""
    store = open_store()
    store.summary(run)
    follow = follow or (click.get_current_context().info_name == "view" and sys.stdout.isatty())
    if step is not None and ((steps := store.history(run).steps) or not follow):
        step = find_step(step, steps, run)
    parts = _parts(store, run, step, follow)
    if as_json:
        console.emit({"id": run, "output": [part._asdict() for part in parts]})
        return
    source, ends_line = (step, 1, False), True
    for part in parts:
        if source != (source := (part.step, part.attempt, part.stream == "gate")):
            heading = f"--- {part.step}, attempt {part.attempt}{', gate' if part.stream == 'gate' else ''} ---\n"
            _write(heading if ends_line else f"\n{heading}")
        _write(part.text)
        ends_line = part.text.endswith("\n")


def _parts(store: Store, run: int, step: str | None, follow: bool) -> Iterator[Output]:
    start = 0
    while True:
        summary = store.get(run)
        live = follow and summary and phase(store, summary) in ("working", "waiting", "waiting_children")
        for start, part in store.output(run, step, start):  # noqa: B007, B020
            yield part
        if not live:
            return
        time.sleep(0.1)


def _write(text: str) -> None:
    """A pipe gets the very bytes that the step printed."""
    sys.stdout.buffer.write(console.clean(text).encode(errors="replace") if sys.stdout.isatty() else to_bytes(text))
    sys.stdout.buffer.flush()
