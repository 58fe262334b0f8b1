"""Finds a `once` step's result when an edit has moved the step, so that its effect is not made again.

Steps of one label are numbered in order, and a new one above renumbers those below.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from sluiceway.kernel.digest import digest
from sluiceway.kernel.records import Finished
from sluiceway.kernel.replay import keep
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step


class Effects:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._before = {log: len(log.attempts) for log in run.history.steps.values()}

    def moved(self, step: Step) -> Outcome | None:
        """The result of this very effect, if an earlier pass made it under another number."""
        made = self._made.get(_effect(step.id, step.key))
        if not made:
            return None
        result = made.pop(step.id, None) or made.pop(next(iter(made)))
        log = self._run.history.steps.get(step.id)
        if log and (log.directive or _stands(log.result, step)):
            return None
        return keep(self._run, step, result._replace(stamp=digest("kept", result.stamp, step.after.stamp)))

    @cached_property
    def _made(self) -> dict[tuple[str, str], dict[str, Finished]]:
        made: dict[tuple[str, str], dict[str, Finished]] = defaultdict(dict)
        for log, attempts in self._before.items():
            for attempt in log.attempts[:attempts]:
                if type(end := attempt.end) is Finished and end.status == "succeeded":
                    made[_effect(log.id, end.key)][log.id] = end
        return made


def _stands(result: Finished | None, step: Step) -> bool:
    if result is None or result.status != "succeeded":
        return False
    return _effect(step.id, result.key) == _effect(step.id, step.key)


def _effect(step: str, key: str) -> tuple[str, str]:
    """The step's id without its number, and its definition and inputs."""
    label, _, number = step.rpartition("#")
    return label if number.isdigit() else step, key.rpartition(".")[0]
