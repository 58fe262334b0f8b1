import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from sluiceway.cli import console
from sluiceway.cli.foreground import drive_here
from sluiceway.cli.launching import BUDGET, CAPACITY, LOCAL_AGENT, NO_SANDBOX, changed_settings, read_json
from sluiceway.cli.operating import done, for_people
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import orders, resuming
from sluiceway.control.runner import Runner
lazy from sluiceway.cli import following


@common
@click.command(params=[BUDGET, NO_SANDBOX, CAPACITY, LOCAL_AGENT])
@click.argument("run", type=RUN_ID, metavar="ID")
@click.option("--dry-run", is_flag=True, help="Say what would run and why, and do nothing.")
@click.option("--from", "redo", multiple=True, metavar="STEP", help="Run this step again, and all that follows it.")
@click.option("--keep", multiple=True, metavar="STEP", help="Keep this step's result, though the step has changed.")
@click.option("--set", "values", multiple=True, metavar="STEP=JSON", help="Give this step a result without running it.")
@click.option("--approve", metavar="CODE", help="Take up an edit that an agent could have made.")
def command(
    run: int, dry_run: bool, redo: Sequence[str], keep: Sequence[str], values: Sequence[str], as_json: bool, **rest: Any
) -> int:
    """Continue a run, the way it was begun.

    Its flow file is read afresh. A step that has changed runs again, with all that follows it, and the rest is reused.
    """
    changes = resuming.Changes(redo, keep, dict(map(_assignment, values)), changed_settings(rest), rest["approve"])
    runner = Runner(for_people(), dict(os.environ), tell=console.tell)
    summary = runner.store.summary(run)
    with suppress(OSError):  # If the folder is gone, the check says so.
        os.chdir(summary.cwd)
    if dry_run:
        with console.reserved(as_json):
            steps = resuming.forecast(runner, run, changes)
        if as_json:
            console.emit({"ok": True, "runId": run, "steps": [step._asdict() for step in steps], "diagnostics": []})
        else:
            console.say(console.table([(action, step, why) for step, action, why in steps]) or "nothing would run")
        return 0
    if summary.phase == "working" and not any(changes) and orders.unpause(runner.store, run):
        done(as_json, f"run {run} will not pause after all", id=run, runId=run, status="running", diagnostics=[])
        return 0
    if runner.store.shared and following.is_followed(runner.store, run):
        return following.resume_on_workers(runner, run, changes, as_json)
    if not summary.background:
        return drive_here(runner, run, lambda held: resuming.prepare(runner, held, changes), as_json)
    with console.reserved(as_json):
        warnings = resuming.resume_in_background(runner, run, changes)
    console.warn(*warnings)
    if as_json:
        found = [warning.as_json() for warning in warnings]
        console.emit({"ok": True, "id": run, "runId": run, "status": "running", "diagnostics": found})
    else:
        console.say(f"run {run} goes on in the background. To wait for it: flow wait {run}")
    return 0


def _assignment(text: str) -> tuple[str, Any]:
    step, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError("--set takes STEP=JSON, such as --set 'plan=\"text\"'.")
    return step, read_json(value, f"the value in --set {step} (text needs double quotes)")
