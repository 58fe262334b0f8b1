from pathlib import Path

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import workspace
from sluiceway.steps.workspace.changes import names
from sluiceway.steps.workspace.rewrite import Rescue
from sluiceway.store.runs import open_store


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("which", required=False, metavar="[RESCUE|STEP]")
@click.option("--list", "listing", is_flag=True, help="List the run's rescues, and change nothing.")
@click.option("--to", type=click.Path(path_type=Path), metavar="FOLDER", help="Write the files to a new folder.")
@click.option("--before", is_flag=True, help="Get back what the run or STEP changed, as it was before.")
def command(run: int, which: str | None, listing: bool, before: bool, to: Path | None, as_json: bool) -> None:
    """Get back files that a run discarded: by default, the last that it did.

    Whatever they replace is kept as a rescue too.
    """
    store = open_store()
    if listing:
        _list(workspace.rescues(store, run), run, as_json)
        return
    rescue, root, paths, stuck, replaced = workspace.restore(store, run, which, to, before=before)
    if as_json:
        outcome = {"root": str(root), "files": paths, "stuck": stuck, "replaced": replaced and replaced.number}
        console.emit({"ok": not stuck, "id": run, "rescue": rescue.number, **outcome})
    else:
        console.say(f"restored in {root}: {names(paths)}" if paths else "no file needed restoring")
        if rescue.commit:
            console.tell(f"The attempt's commits are at refs/sluiceway/{rescue.commit[:12]}.")
        if replaced:
            console.tell(f"To take this back: flow restore {run} {replaced.number}")
    if stuck:
        console.tell(f"Not restored, because it is too large or something is in its way: {names(stuck)}")
        raise click.exceptions.Exit(1)


def _list(rescues: list[Rescue], run: int, as_json: bool) -> None:
    if as_json:
        console.emit({"id": run, "rescues": [rescue._asdict() for rescue in rescues]})
    elif rescues:
        rows = [(it.number, it.step, it.attempt, it.why, names(it.paths, 3)) for it in rescues]
        console.say(console.table([("RESCUE", "STEP", "ATTEMPT", "CAUSE", "FILES"), *rows]))
    else:
        console.tell(f"nothing was discarded in run {run}")
