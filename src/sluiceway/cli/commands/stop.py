import click

from sluiceway.cli.operating import counted, done, give
from sluiceway.cli.options import RUN_ID, common


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("state", required=False, metavar="[END_STATE]")
def command(run: int, state: str | None, as_json: bool) -> None:
    """End a run now, with its children and all their processes.

    A state machine is left in END_STATE, or else in `stopped`. No prompt is sent.
    """
    stopped = give("stop", run, *([] if state is None else [state]))
    done(as_json, f"stopped {counted(stopped)}", id=run, stopped=stopped)
