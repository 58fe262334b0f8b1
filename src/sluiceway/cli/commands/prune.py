import click

from sluiceway.cli.operating import DURATION, counted, done, for_people
from sluiceway.cli.options import common
from sluiceway.control import orders


@common
@click.command()
@click.argument("flow", required=False)
@click.option("--older-than", type=DURATION, default="30d", metavar="D", help="How long they have been over (30d).")
@click.option("--dry-run", is_flag=True, help="Say which, and delete nothing.")
def command(flow: str | None, older_than: float, dry_run: bool, as_json: bool) -> None:
    """Delete old runs that are over, or only those of FLOW. Any that a live run may need are kept."""
    runs = [run.id for run in (orders.prunable if dry_run else orders.prune)(for_people(), older_than, flow)]
    done(as_json, f"{'would delete' if dry_run else 'deleted'} {counted(runs)}", runs=runs)
