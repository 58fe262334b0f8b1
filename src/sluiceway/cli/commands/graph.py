import os
from pathlib import Path

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.store.runs import open_store
lazy from sluiceway.control.locate import locate
lazy from sluiceway.forms.load import load
lazy from sluiceway.views import graph, markup
lazy from sluiceway.views.watch import Watch


@common
@click.command()
@click.argument("subject", metavar="FLOW|ID")
@click.option("--format", "form", type=click.Choice(["mermaid", "svg"]), default="mermaid", help="Mermaid by default.")
def command(subject: str, form: str, as_json: bool) -> None:
    """Draw a flow, or a run with each step's status. A code flow has a shape only as a run."""
    if subject.removeprefix("#").isdecimal():
        drawn = graph.of_run(Watch(open_store()).look(RUN_ID(subject)))
    else:
        with console.reserved():
            drawn = graph.of_flow(load(locate(subject, os.environ, Path.cwd())))
    text = markup.svg(drawn) if form == "svg" else graph.mermaid(drawn)
    if as_json:
        nodes = [
            {"id": name, "kind": it.kind, "status": it.status and it.status.word} for name, it in drawn.nodes.items()
        ]
        edges = [{"from": source, "to": target, "label": label} for source, target, label in drawn.edges]
        console.emit({"nodes": nodes, "edges": edges, form: text})
    else:
        click.echo(text.encode(errors="replace"))
