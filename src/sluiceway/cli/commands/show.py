from collections.abc import Iterator

import click

from sluiceway.cli import console
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import report
from sluiceway.kernel.errors import Refusal
from sluiceway.steps.results import brief
from sluiceway.store.runs import open_store
from sluiceway.views.status import IDLE_KINDS
from sluiceway.views.wording import cost, standing
lazy from sluiceway.cli.top import top


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="[ID]", required=False)
@click.option("--tail", type=click.IntRange(1), metavar="N", help="Only the last N steps.")
@click.option("--top", "live", is_flag=True, help="Watch it live, as `flow top` would.")
def command(run: int | None, tail: int | None, live: bool, as_json: bool) -> None:
    """Show a run: its steps, gates, questions and cost. The default is the newest run."""
    store = open_store()
    if run is None and not (run := next((newest.id for newest in store.select(limit=1)), None)):
        raise Refusal.of("run_unavailable", "there are no runs yet. Start one with `flow run FLOW`.")
    if live:
        top(store, as_json, run=run)
        return
    shown = report.show(store, run)
    shown["steps"] = shown["steps"][-(tail or 0) :]
    if as_json:
        console.emit(shown)
    else:
        console.say("\n".join(_lines(shown)))


def _lines(shown: report.Document) -> Iterator[str]:
    yield f"run {shown['id']}: {shown['flow']}, {standing(shown)}"
    facts = {
        "file": shown["path"],
        "folder": shown["cwd"],
        "args": shown["args"] and brief(shown["args"]),
        "state": shown["state"],
        "began": shown["created_at"],
        "wakes": shown["ready_at"],
        "waits on": " ".join(map(str, shown.get("waiting_on", {}).get("pending", ()))),
        "spent": cost(shown["spent"]),
        "parent": shown["parent"],
        "children": " ".join(map(str, shown["children"])),
        "scratchpad": shown["form"] == "machine" and shown["scratchpad_path"],
        "conversation": shown["conversation"],
        "value": shown["value"] is not None and brief(shown["value"]),
    }
    yield console.table([(name, fact) for name, fact in facts.items() if fact], "  ")
    if shown["steps"]:
        yield ""
        yield console.table([("STEP", "KIND", "STATUS", "ATTEMPTS", "TIME", ""), *map(_row, shown["steps"])], "  ")
    for step in shown["steps"]:
        if step["status"] == "failed":
            yield f"\n{step['id']}: {step['detail']}"
    if shown["detail"]:
        yield f"\n{shown['detail']}"
    for it in shown["questions"]:
        yield f"\n{it['text']}\n  {it['command']}"


def _row(step: report.Document) -> tuple[object, ...]:
    gates = ", ".join(gate["type"] + ("" if gate["passed"] else " FAILED") for gate in step["gates"])
    note = "reused" if step["reused"] else step["why"] and f"ran again, because {step['why']}"
    remarks = "; ".join(filter(None, [gates and f"gates: {gates}", note]))
    worked = step["kind"] not in IDLE_KINDS and (step["seconds"] or step["status"] in ("succeeded", "failed"))
    return step["id"], step["kind"], step["status"], step["attempts"], f"{step['seconds']:.1f}s" * bool(worked), remarks
