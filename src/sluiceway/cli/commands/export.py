import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control.report import export
from sluiceway.store.runs import open_store
lazy from sluiceway.views.pages import export_html


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.option("--html", is_flag=True, help="A report for people, in one file that needs nothing else.")
def command(run: int, html: bool, as_json: bool) -> None:
    """Print all that is stored about a run, as JSON: its report, journal and output."""
    if not html:
        console.emit(export(open_store(), run))
        return

    text = export_html(open_store(), run)
    if as_json:
        console.emit({"id": run, "html": text})
    else:
        click.echo(text.encode())
