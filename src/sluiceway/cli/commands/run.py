from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from sluiceway.cli.launching import launch_command
from sluiceway.kernel.errors import Refusal
from sluiceway.steps import bridge

if TYPE_CHECKING:
    from sluiceway.control.runner import Launch, Runner


def run(runner: Runner, launch: Launch, options: Mapping[str, Any]) -> int | None:
    if options["detach"]:
        from sluiceway.cli.commands.start import start

        return start(runner, launch, options)

    if bridge.present():
        from sluiceway.cli.commands.start import start_and_wait

        return start_and_wait(runner, launch, options)

    if runner.submits and launch.parent is None:  # A step of a run is on a worker already.
        from sluiceway.cli.following import run_on_workers

        return run_on_workers(runner, launch, options["as_json"])

    from sluiceway.cli.foreground import drive_here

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
