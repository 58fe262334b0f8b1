"""The step behind `wait-for-child`. It waits for any runs, whoever started them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sluiceway.forms.machine.position import Position
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.step import Step
from sluiceway.kernel.waiting import Parked, Wait
from sluiceway.steps.frame import Frame
from sluiceway.steps.site import Site
from sluiceway.store.runs import Store, Summary


def children_step(site: Site, frame: Frame, runs: Sequence[int]) -> Step:
    """Its value has how each run ended under `children` or, if they could never all end, the `cycle` of waits."""

    def wait(attempt: Attempt) -> dict[str, Any]:
        found = [site.store.get(run) for run in runs]
        if all(summary is None or summary.over for summary in found):
            return {"children": [_ending(site.store, *pair) for pair in zip(runs, found, strict=True)]}
        if not attempt.recall("acyclic"):
            # Our position is in the store before we read theirs, so the last run to close a cycle always sees it.
            attempt.run.flush()
            if cycle := _cycle(site.store, site.run, runs):
                return {"cycle": cycle}
            attempt.note("acyclic", True)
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
