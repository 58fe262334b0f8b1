import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import click

from sluiceway.cli import console
from sluiceway.cli.operating import DURATION, relay, relays
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import awaiting
from sluiceway.control.outcome import Outcome
from sluiceway.kernel.errors import Diagnostic
from sluiceway.steps import bridge
from sluiceway.store.runs import Store, open_store
lazy from sluiceway.cli.foreground import report
lazy from sluiceway.control.workspace import waiting_for


@common
@click.command()
@click.argument("runs", type=RUN_ID, metavar="ID...", nargs=-1, required=True)
@click.option("--timeout", type=DURATION, metavar="D", help="Such as 90s or 1h. Past it, exit 3 and leave the runs be.")
def command(runs: Sequence[int], timeout: float | None, as_json: bool) -> int:
    """Wait until runs end or need a person, and exit as `flow run` would.

    With several, the exit code is that of the first that did not succeed.
    """
    return wait(open_store(), list(dict.fromkeys(runs)), timeout, as_json)


def wait(store: Store, runs: Sequence[int], timeout: float | None, as_json: bool) -> int:
    if bridge.present():
        bridge.ask({"type": "wait", "runs": runs, "timeout": timeout})
        if relays():
            return relay("wait", *map(str, runs), *["--json"] * as_json)
    else:
        with _lending(store, runs):
            awaiting.wait(store, runs, timeout)
    results = [_outcome(store, run) for run in runs]
    if len(results) == 1:
        return report(results[0], as_json)
    for result in results:
        console.warn(*result.diagnostics)
    documents = [result.document for result in results]
    if as_json:
        console.emit({"ok": all(it["ok"] for it in documents), "runs": documents})
    else:
        console.say(console.table([(it["runId"], it["completionReason"] or it["status"]) for it in documents]))
    return next((result.exit_code for result in results if result.exit_code), 0)


def _lending(store: Store, runs: Sequence[int]) -> AbstractContextManager[None]:
    if "FLOW_RUN_ID" not in os.environ:
        return nullcontext()

    return waiting_for(store, runs)


def _outcome(store: Store, run: int) -> Outcome:
    result = awaiting.standing(store, run)
    if result.document["status"] != "parked" or awaiting.resting(store, run):
        return result
    message = f"run {run} has not ended yet. To wait on: flow wait {run}"
    return awaiting.saying(result, Diagnostic("wait_timeout", message, "parked"))
