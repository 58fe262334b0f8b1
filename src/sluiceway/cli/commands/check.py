import os
from collections.abc import Sequence
from pathlib import Path

import click

from sluiceway.cli.inspecting import Findings, inspect
from sluiceway.cli.launching import LOCAL_AGENT, NO_SANDBOX
from sluiceway.cli.options import common
from sluiceway.control.runner import Runner
from sluiceway.forms.program import Program
from sluiceway.steps.site import Settings
from sluiceway.store.runs import open_store


@common
@click.command(params=[NO_SANDBOX, LOCAL_AGENT])
@click.argument("flows", nargs=-1, required=True, metavar="FLOW...")
def command(flows: Sequence[str], no_sandbox: bool, as_json: bool) -> int:
    """Check flow files, and that this machine can run them. It spends nothing."""
    runner, settings = Runner(open_store(), dict(os.environ)), Settings(sandbox=not no_sandbox)

    def examine(program: Program) -> Findings:
        site = runner.site(program, Path.cwd(), settings)
        config = {"projectConfigPath": str(site.config_path)} if site.config_path else {}
        return runner.check(program, site.cwd, settings), config | program.describe(site)

    return inspect(flows, as_json, "flow is ready to run", examine)
