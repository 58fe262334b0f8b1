from __future__ import annotations

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control.report import export
from sluiceway.store.runs import open_store


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
def command(run: int, as_json: bool) -> None:
    """Print all that is stored about a run, as JSON: its report, journal and output."""
    console.emit(export(open_store(), run))
