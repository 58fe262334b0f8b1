import click

from sluiceway.cli.operating import done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("state")
def command(run: int, state: str, as_json: bool) -> None:
    """Interrupt a state machine and put it in STATE, even if it is over. It goes on from there at `flow resume`."""
    give("move", run, state)
    done(as_json, f"moved run {run} to '{state}'. To go on: flow resume {run}", id=run, state=state)
