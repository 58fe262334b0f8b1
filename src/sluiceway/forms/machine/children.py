"""The step behind `wait-for-child`. It waits for any runs, whoever started them."""

from collections.abc import Sequence
from typing import Any

from sluiceway.forms.machine.position import Position
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.records import Output
from sluiceway.kernel.step import Step
from sluiceway.kernel.waiting import Parked, Wait
from sluiceway.steps.frame import Frame
from sluiceway.steps.site import Site
from sluiceway.store.runs import Store, Summary


def children_step(site: Site, frame: Frame, runs: Sequence[int]) -> Step:
    """Its value has how each run ended under `children` or, if they could never all end, the `cycle` of waits."""

    def wait(attempt: Attempt) -> dict[str, Any]:
        # An id that is unknown is settled at once, though a stranger may be given it later.
        unknown = {*attempt.remember("unknown", lambda: [run for run in runs if not site.store.get(run)])}
        found = [None if run in unknown else site.store.get(run) for run in runs]
        if all(summary is None or summary.over for summary in found):
            return {"children": [_ending(site.store, *pair) for pair in zip(runs, found, strict=True)]}
        if not attempt.recall("watching"):
            # Put the wait on record and look again. A run that is deleted before it is watched sends no news, and
            # the last run to close a cycle must find the others' waits.
            attempt.note("watching", True)
            raise Parked(Wait(0.0, runs=runs))
        if not attempt.recall("acyclic"):
            if cycle := _cycle(site.store, site.run, [run for run in runs if run not in unknown]):
                return {"cycle": cycle}
            attempt.note("acyclic", True)
            pending = ", ".join(str(summary.id) for summary in found if summary and not summary.over)
            notice = f"Waiting for run {pending}.\n"
            attempt.run.output(Output(attempt.step.id, attempt.number, "notice", notice))
        raise Parked(Wait(runs=runs))

    return frame.step(site, "children", wait, list(runs))


def _ending(store: Store, run: int, summary: Summary | None) -> dict[str, Any]:
    if summary is None:
        return {"id": run, "status": "unknown"}
    ended = store.recent(run).ended if summary.verdict == "step_failed" else None
    arrived = summary.verdict in ("success", "declined") or (ended and ended.exit_code)  # A V2 end may be a failure.
    return {
        "id": run,
        "flow": summary.flow,
        "status": summary.phase,
        "verdict": summary.verdict,
        "end_state": summary.state if arrived else None,
        "scratchpad_path": str(store.scratchpad(run)),
    }


def _cycle(store: Store, waiter: int, runs: Sequence[int]) -> list[int] | None:
    """A chain of waits that leads from the waiter back to it."""
    paths, seen = [[waiter, run] for run in runs], set()
    while paths:
        if (run := (path := paths.pop())[-1]) == waiter:
            return path
        if run not in seen:
            seen.add(run)
            paths += [[*path, other] for other in _awaited_by(store, run)]
    return None


def _awaited_by(store: Store, run: int) -> set[int]:
    if (summary := store.get(run)) is None or summary.over:
        return set()
    history = store.recent(run)
    parked = (other for log in history.steps.values() if log.waiting for other in log.waiting.runs)
    dispatched = (child.id for child in store.children(run) if not child.background)
    return {*Position.of(history).children, *parked, *dispatched}
