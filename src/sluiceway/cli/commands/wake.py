import click

from sluiceway.cli.operating import done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
def command(run: int, as_json: bool) -> None:
    """End the timer that a run is waiting on. It does not unpause a run, or end a wait for children or a person."""
    give("wake", run)
    done(as_json, f"ended the timer of run {run}", id=run)
