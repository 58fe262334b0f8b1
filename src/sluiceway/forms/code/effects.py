"""Finds a `once` step's result when an edit has moved the step, so that its effect is not made again.

Steps and branches of one label are numbered in order, and a new one above renumbers those below. So effects are
counted: one that earlier passes made twice stands for two steps of this pass, whatever their numbers.
"""

import re
from collections import Counter, defaultdict
from functools import cached_property

from sluiceway.kernel.digest import digest
from sluiceway.kernel.history import StepLog
from sluiceway.kernel.records import Directed, Finished
from sluiceway.kernel.replay import keep
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step

Effect = tuple[str, str]


class Effects:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._attempts = {log: len(log.attempts) for log in run.history.steps.values()}
        self._lent: Counter[Effect] = Counter()

    def moved(self, step: Step) -> Outcome | None:
        """The result of this very effect, if an earlier pass made it under another number."""
        effect, log = _effect(step.id, step.key), self._run.history.steps.get(step.id)
        if effect not in self._made or (log and _in_doubt(log, effect)):
            return None
        made, stands = self._made[effect], log is not None and _stands(log, effect)
        if not made:
            if stands and self._lent[effect] and not (log and log.directive):
                self._lent[effect] -= 1  # Its result went to a step above, so this is the one that is new.
                self._run.record(Directed(step.id, "redo"))
            return None
        result = made.pop(next((at for at, it in enumerate(made) if it.step == step.id), 0))
        if stands or (log and log.directive):
            return None
        self._lent[effect] += 1
        return keep(self._run, step, result._replace(stamp=digest("kept", result.stamp, step.after.stamp)))

    @cached_property
    def _made(self) -> dict[Effect, list[Finished]]:
        made: dict[Effect, list[Finished]] = defaultdict(list)
        for log, attempts in self._attempts.items():
            for attempt in reversed(log.attempts[:attempts]):
                if type(end := attempt.end) is Finished and end.status == "succeeded":
                    made[_effect(log.id, end.key)].append(end)
        return made


def _stands(log: StepLog, effect: Effect) -> bool:
    return log.result is not None and log.result.status == "succeeded" and _effect(log.id, log.result.key) == effect


def _in_doubt(log: StepLog, effect: Effect) -> bool:
    """Whether the step itself has tried at this effect and not succeeded, which another's result cannot settle."""
    return bool(log.attempts) and _effect(log.id, log.attempts[-1].start.key) == effect and not _stands(log, effect)


def _effect(step: str, key: str) -> Effect:
    """The step's id without its numbers, and its definition and inputs."""
    return re.sub(r"#\d+", "", step), key.rpartition(".")[0]
