from contextlib import suppress
from importlib.util import find_spec

import click
lazy import psutil

from sluiceway.cli.options import DATA_DIR
from sluiceway.kernel.errors import Refusal
from sluiceway.steps import bridge
from sluiceway.steps.extras import how_to_install
lazy from sluiceway.mcp.server import server


@click.command(params=[DATA_DIR])
def command() -> None:
    """Serve MCP on standard input and output, with the tools catalog, validate, start, show and wait."""
    if _serves_a_run():
        raise Refusal.of("not_permitted", "`flow mcp` is not for the agent of a run, which has `flow` in its shell.")
    if not find_spec("mcp"):
        raise Refusal.of("extra_missing", f"`flow mcp` needs an extra. {how_to_install('mcp')}")

    server.run()


def _serves_a_run() -> bool:
    """An agent's CLI starts MCP servers outside its sandbox, and may not pass its environment on to them."""
    for process in (psutil.Process(), *psutil.Process().parents()):
        with suppress(psutil.Error):
            if bridge.VARIABLE in process.environ():
                return True
    return False
