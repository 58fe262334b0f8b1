import os
from collections.abc import Sequence
from pathlib import Path

import click
lazy import yaml

from sluiceway.cli import console
from sluiceway.cli.options import common
from sluiceway.control import catalog
from sluiceway.steps.flow_path import flow_folders

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@common
@click.command()
@click.argument("folders", nargs=-1, type=_FOLDER, metavar="[FOLDER]...")
@click.option("--format", "style", type=click.Choice(["yaml", "json", "text"]), default="yaml", help="(yaml)")
@click.option("--broken", is_flag=True, help="Also list the files that hold no valid flow, and why.")
def command(folders: Sequence[Path], style: str, broken: bool, as_json: bool) -> None:
    """List the flows that can be run by name, running none of their code.

    The folders are those of FLOW_PATH, or else ~/flows, ~/.flow/flows and ./flows.
    """
    folders = folders or flow_folders(os.environ, Path.cwd())
    found = catalog.read(folders)
    if as_json or style == "json":
        console.emit(found.document(broken=broken))
    elif style == "yaml":
        console.say(_yaml(found.document(broken=broken)))
    else:
        rows = [(it.name, it.form, " ".join(it.args), it.description.partition("\n")[0]) for it in found.flows]
        console.say(console.table([("FLOW", "FORM", "ARGUMENTS", "DESCRIPTION"), *rows]))
        for listing in found.broken if broken else ():
            console.say(f"\n{listing.path}: {listing.error}")
    if found.broken and not broken:
        console.tell(f"{len(found.broken)} left out as broken. See `flow catalog --broken`.")
    elif not found.flows and not found.broken:
        console.tell(f"there are no flows in {', '.join(map(str, folders))}")


def _yaml(document: object) -> str:
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=2**20).rstrip()
