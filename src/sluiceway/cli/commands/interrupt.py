import click

from sluiceway.cli.operating import done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
def command(run: int, as_json: bool) -> None:
    """Pause a run now, cutting its present steps short. They start again at `flow resume`."""
    give("interrupt", run)
    done(as_json, f"interrupted run {run}. To go on: flow resume {run}", id=run)
