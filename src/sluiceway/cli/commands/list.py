import click

from sluiceway.cli import console
from sluiceway.cli.options import common
from sluiceway.control.report import list_runs
from sluiceway.store.runs import open_store
from sluiceway.views.wording import cost, standing
lazy from sluiceway.cli.top import top


@common
@click.command()
@click.argument("flow", required=False)
@click.option("--limit", type=click.IntRange(1), default=100, metavar="N", help="How many of the newest runs (100).")
@click.option("--all", "everything", is_flag=True, help="Every run.")
@click.option("--top", "live", is_flag=True, help="The same as `flow top`.")
def command(flow: str | None, limit: int, everything: bool, live: bool, as_json: bool) -> None:
    """List the newest runs and all that are not over, or only those of FLOW."""
    if live:
        top(open_store(), as_json, flow=flow)
        return
    runs = list_runs(open_store(), flow, None if everything else limit)
    if as_json:
        console.emit({"runs": runs})
    elif runs:
        rows = [
            (it["id"], it["flow"], standing(it), it["state"] or "", it["updated_at"], cost(it["spent"])) for it in runs
        ]
        console.say(console.table([("ID", "FLOW", "PHASE", "STATE", "UPDATED", "SPENT"), *rows]))
    else:
        console.tell("no runs")
