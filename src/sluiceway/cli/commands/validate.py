from collections.abc import Sequence

import click

from sluiceway.cli.inspecting import inspect
from sluiceway.cli.options import common


@common
@click.command()
@click.argument("flows", nargs=-1, required=True, metavar="FLOW...")
def command(flows: Sequence[str], as_json: bool) -> int:
    """Check flow files alone, without asking whether this machine can run them."""
    return inspect(flows, as_json, "flow file is valid", lambda program: (program.warnings, {}))
