import os
from pathlib import Path

import click

from sluiceway.cli import console
from sluiceway.cli.launching import calling_run, read_object
from sluiceway.cli.operating import for_people
from sluiceway.cli.options import common
lazy from sluiceway.control import events
lazy from sluiceway.control.runner import Runner


@common
@click.command()
@click.argument("kind", metavar="TYPE")
@click.option("--payload", metavar="JSON|FILE", help="A JSON object. `-` reads it from standard input.")
def command(kind: str, payload: str | None, as_json: bool) -> int:
    """Start, in the background, the catalog's flows whose `triggers` match an event.

    If one of them is refused the others still start, and the exit code is 1, or 2 if there were no others.
    """
    if not kind.strip():
        raise click.UsageError("TYPE is empty. Name the event, such as github.issue.opened.")
    store, event = for_people(), events.Event(kind, read_object(payload, "--payload"))
    runner = Runner(store, dict(os.environ), submits=store.shared)
    matches, diagnostics = events.emit(runner, event, Path.cwd(), calling_run(store))
    ok = all(diagnostic.severity == "warning" for diagnostic in diagnostics)
    console.warn(*diagnostics)
    if as_json:
        runs = [match._asdict() for match in matches]
        console.emit({"ok": ok, "runs": runs, "diagnostics": [diagnostic.as_json() for diagnostic in diagnostics]})
    for flow, trigger, run, new in () if as_json else matches:
        console.say(f"{flow} ({trigger}): " + (f"started run #{run}" if new else f"run #{run} had this event already"))
    if ok and not matches:
        console.tell(f"no flow in the catalog has a trigger that matches this `{kind}` event")
    return 0 if ok else 1 if matches else 2
