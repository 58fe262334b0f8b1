import sys

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import workspace
from sluiceway.store.runs import open_store


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("step", required=False)
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="One attempt of the step, even a discarded one.")
@click.option("--stat", is_flag=True, help="Count the changed lines of each file.")
def command(run: int, step: str | None, attempt: int | None, stat: bool, as_json: bool) -> None:
    """Show what a run changed, what one agent step did, or what lies behind a question."""
    if attempt and step is None:
        raise click.UsageError("--attempt needs a STEP.")
    terminal = sys.stdout.isatty()
    style = ["--stat"] if stat else [] if terminal or as_json else ["--binary"]
    found = workspace.diff(open_store(), run, step, attempt, *style)
    text = found.patch.decode(errors="replace")
    if as_json:
        files = [file._asdict() for file in found.files]
        console.emit({"id": run, "root": found.root, "files": files, "patch": text})
        return
    if terminal:
        for line in console.clean(text).splitlines():
            click.secho(line, fg=None if stat else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    else:
        sys.stdout.buffer.write(found.patch)  # A pipe gets a patch that `git apply` takes.
    if found.masked:
        console.tell("a secret was written to these files, and is shown as ***. Take it out before you commit them.")
    for file in found.files:
        if file.ignored:
            console.tell(f"{file.status}, and not shown because git ignores it: {file.path}")
    if any(file.ignored and file.status != "added" for file in found.files) and not attempt:
        console.tell(f"To see them as they were: flow restore {run}{f' {step}' if step else ''} --before --to FOLDER")
    if not found.files:
        console.tell("no changes were recorded")
