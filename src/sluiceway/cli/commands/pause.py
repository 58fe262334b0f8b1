import click

from sluiceway.cli.operating import done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
def command(run: int, as_json: bool) -> None:
    """Let a run's present steps finish, and start no more until `flow resume`."""
    paused = give("pause", run)
    text = f"run {run} is paused" if paused else f"run {run} will pause when its present steps have finished"
    done(as_json, f"{text}. To go on: flow resume {run}", id=run, paused=paused)
