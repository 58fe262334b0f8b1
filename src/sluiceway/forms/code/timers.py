"""asyncio's own timers in a flow. A replay is quicker than the first pass, so a race with one would end another way.

A sleep beside other branches is recorded as a step. A deadline is refused, since it could not stop a step anyway.
A flow with one branch and no step under way has no race, and is left alone.
"""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn

from sluiceway.forms.code.branches import Branch, Place
from sluiceway.forms.program import Ending
from sluiceway.kernel.step import Outcome
from sluiceway.steps.frame import Frame
from sluiceway.steps.sleep import sleep_step
lazy from sluiceway.forms.code.execution import Execution

_SLEEPS = "asyncio.futures"
_DEADLINES = ("asyncio.timeouts", "asyncio.tasks")


class Timers:
    def __init__(self, execution: Execution, is_ours: Callable[[str], bool]) -> None:
        """`is_ours` tells the flow's files from those of libraries, whose timers are their own affair."""
        self._execution, self._is_ours = execution, is_ours
        self.deadlines: list[tuple[Branch, asyncio.TimerHandle, Place]] = []

    def vet(self, branch: Branch, timer: asyncio.TimerHandle, callback: object, args: tuple[Any, ...]) -> None:
        """A branch has set a timer."""
        place, module = Place.of_caller(), getattr(callback, "__module__", None)
        ours = self._is_ours(place.file)
        if module == _SLEEPS:
            if ours and not self._execution.alone and not self._over(branch):
                self._record(branch, timer, callback, args)
        elif ours and not self._execution.alone:
            self._refuse(place)
        elif ours or module in _DEADLINES:
            self.deadlines.append((branch, timer, place))

    def admit(self, branch: Branch) -> None:
        """A branch is about to await a step."""
        if place := self._over(branch):
            self._refuse(place)

    def _over(self, branch: Branch | None) -> Place | None:
        """Where a deadline that this branch is under was set."""
        self.deadlines = [it for it in self.deadlines if not it[1].cancelled() and _may_fire(it[0], it[1])]
        while branch:
            if place := next((place for owner, _, place in self.deadlines if owner is branch), None):
                return place
            branch = branch.parent
        return None

    def _record(self, branch: Branch, timer: asyncio.TimerHandle, wake: Any, args: tuple[Any, ...]) -> None:
        """Have a step end the sleep. Its length is no part of its key, since that is often random."""
        execution, loop = self._execution, self._execution.loop
        timer.cancel()
        alarm = loop.alarm(timer.when())
        past = branch.past()
        frame = Frame(execution.name(branch.scope, "asyncio.sleep"), past.lineage, past.needs)
        step = sleep_step(execution.site, frame, timer.when() - loop.time())._replace(definition="asyncio.sleep")
        slept = execution.start(step)
        assert not isinstance(slept, Outcome)
        slept.add_done_callback(lambda _: slept.cancelled() or wake(*args))
        args[0].add_done_callback(lambda _: slept.cancel())
        args[0].add_done_callback(lambda _: alarm.cancel())

    def _refuse(self, place: Place) -> NoReturn:
        detail = (
            f"{place}: an asyncio time limit is not recorded, so a resume could take another path. Give the step "
            'its own, as in f.run(command, timeout="30s"), which raises TimeoutError too. Put other timed work in an '
            "f.step, or race it with f.sleep."
        )
        self._execution.end(Ending("step_failed", detail=detail, kind="unrecorded_timeout"))


def _may_fire(owner: Branch, timer: asyncio.TimerHandle) -> bool:
    return not owner.done() and timer.when() > owner.get_loop().time()
