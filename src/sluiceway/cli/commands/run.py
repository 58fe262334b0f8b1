from collections.abc import Mapping
from typing import Any

import click

from sluiceway.cli.launching import launch_command
from sluiceway.kernel.errors import Refusal
from sluiceway.steps import bridge
lazy from sluiceway.cli.commands.start import start, start_and_wait
lazy from sluiceway.cli.following import run_on_workers
lazy from sluiceway.cli.foreground import drive_here
lazy from sluiceway.control.runner import Launch, Runner


def run(runner: Runner, launch: Launch, options: Mapping[str, Any]) -> int | None:
    if options["detach"]:
        return start(runner, launch, options)

    if bridge.present():
        return start_and_wait(runner, launch, options)

    if runner.submits and launch.parent is None:  # A step of a run is on a worker already.
        return run_on_workers(runner, launch, options["as_json"])

    runner = runner._replace(submits=False)
    warnings = runner.approve(launch.program, launch.cwd, launch.settings)
    created = runner.create(launch)
    try:
        return drive_here(runner, created, lambda _: (launch.program, warnings), options["as_json"])
    except Refusal:
        if not any(log.attempts for log in runner.store.history(created).steps.values()):
            runner.store.delete(created)  # A refusal leaves nothing behind.
        raise


command = launch_command(
    "Run a flow in the foreground.", run, click.Option(["--detach"], is_flag=True, help="The same as `flow start`.")
)
