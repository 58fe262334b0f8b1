import click

from sluiceway.cli.operating import DURATION
from sluiceway.cli.options import common
from sluiceway.store.runs import open_store
lazy from sluiceway.cli.top import top


@common
@click.command()
@click.argument("flow", required=False)
@click.option("--recent", type=DURATION, default="1h", metavar="D", help="Also show runs that ended this lately (1h).")
def command(flow: str | None, recent: float, as_json: bool) -> None:
    """Watch all runs, or those of FLOW: what needs you, what is at work, and what it costs. Press q to leave.

    Into a pipe it prints one look.
    """
    top(open_store(), as_json, flow=flow, recent=recent)
