import click

from sluiceway.cli.operating import done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
def command(run: int, as_json: bool) -> None:
    """Stop a run, and remove its journal, scratchpad and snapshots. Its children are stopped, and stay listed."""
    give("delete", run)
    done(as_json, f"deleted run {run}", id=run)
