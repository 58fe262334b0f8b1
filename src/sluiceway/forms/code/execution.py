"""One pass of a code flow's body: the names that it has given out, its branches, and how it unwinds."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from functools import cache
from itertools import count
from threading import get_ident
from typing import Any, NoReturn
lazy import ctypes

from sluiceway.forms.code.branches import Branch, Place, label_for, shuffled
from sluiceway.forms.code.conductor import Conductor
from sluiceway.forms.code.effects import Effects
from sluiceway.forms.code.eventloop import EventLoop
from sluiceway.forms.code.failures import failures_in
from sluiceway.forms.code.functions import Prints
from sluiceway.forms.code.pending import PLAIN, Options, Pending, Work, frame_of, same
from sluiceway.forms.code.timers import Timers
from sluiceway.forms.program import Ending
from sluiceway.kernel.errors import Halt, Refusal
from sluiceway.kernel.replay import replay
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step
from sluiceway.steps.frame import Frame
from sluiceway.steps.site import Site

UNWIND_SECONDS = 5.0
"""How long the flow's own `finally` blocks may take, once it has been told to let go."""
_MAX_REFUSALS = 10_000


class Done(Halt):
    """The flow has its ending."""


class Execution:
    """`unawaited` has the steps that are named and not yet awaited, and `forgotten` one that now never can be."""

    def __init__(self, run: Run, site: Site, body: Callable[..., object]) -> None:
        self.run, self.site = run, site
        self.loop = EventLoop()
        self.loop.set_task_factory(self._task)  # type: ignore[arg-type]
        self.conductor = Conductor(run, self.loop)
        self.prints = Prints(body)
        self.ending: Ending | None = None
        self.unawaited: dict[str, Place] = {}
        self.forgotten: str | None = None
        self.reached: set[str] = set()
        self.unwatched: dict[Branch, Place] = {}
        self.fatal: dict[Branch, list[str]] = {}
        """The failed steps that ended each branch."""
        self._effects = Effects(run)
        self._timers = Timers(self, self.prints.is_ours)
        self.loop.vet_timer = self._timers.vet
        self._numbers = count()
        self._started_early: dict[object, Branch] = {}
        mask = run.mask
        self._tidy = cache(lambda label: mask(label).replace("#", "-"))
        self._counts: dict[str, int] = {}
        self._branches: set[Branch] = set()
        self._waits: dict[asyncio.Task[Any] | None, asyncio.Future[Outcome]] = {}
        self._refusal: Refusal | None = None
        self._refusals_left: int | None = None

    @property
    def alone(self) -> bool:
        return len(self._branches) == 1

    def branch(self) -> Branch:
        """The branch whose code is running."""
        loop = self.loop
        if type(task := asyncio.current_task(loop)) is not Branch or get_ident() != loop.home:
            raise RuntimeError(
                "`f` works in the flow's body and the coroutines that it awaits, but not inside a step, a gate or "
                "another thread. To group steps, write an `async def` and await it directly."
            )
        return task

    def name(self, scope: str, label: object) -> str:
        """The next id of this label: `scope/label`, then `scope/label#2`."""
        if not isinstance(label, str) or not label.strip():
            raise TypeError(f"a step's name is text that is not empty, not {label!r}.")
        name = scope + self._tidy(label)
        number = self._counts[name] = self._counts.get(name, 0) + 1
        return name if number == 1 else f"{name}#{number}"

    def submit[T](
        self, label: str, build: Callable[[Frame], Step], options: Options, convert: Callable[[Any], T] = same
    ) -> Pending[T]:
        named = options.get("name")
        id = self.name(self.branch().scope, label if named is None else named)
        return Pending(self, id, frame_of(options, self.site.secrets) if options else PLAIN, build, convert)

    def fork(self, coro: Coroutine[Any, Any, Any], scope: str, parent: Branch | None, **options: Any) -> Branch:
        branch = Branch(coro, scope, parent, next(self._numbers), loop=self.loop, **options)
        self._branches.add(branch)
        branch.when_done(self._retire)
        return branch

    def _retire(self, branch: Branch) -> None:
        branch.hand_over()
        self._branches.remove(branch)
        self._waits.pop(branch, None)
        if not branch.cancelled() and (error := asyncio.Task.exception(branch)):
            self.fatal[branch] = [record.step for record in failures_in(error)]
        if branch.watched:
            self.unwatched.pop(branch, None)

    def _task(self, loop: EventLoop, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        """A task that a branch starts is a branch. Those of a step's own code are not."""
        if not isinstance(parent := asyncio.current_task(loop), Branch):
            return asyncio.Task(coro, loop=loop, **options)
        if coro in self._started_early:
            return self._started_early.pop(coro)
        given = shuffled(sys._getframe(1))
        if isinstance(given, list | tuple):
            coros = filter(asyncio.iscoroutine, dict.fromkeys(given))
            self._started_early = {it: self._spawn(it, parent, options) for it in coros}
            return self._started_early.pop(coro)
        branch = self._spawn(coro, parent, options)
        if given is not None and not isinstance(coro, Work) and "#" in branch.scope[len(parent.scope) :]:
            detail = f"{branch.place}: a resume could not tell these tasks apart. Give `as_completed` a list."
            self.end(Ending("step_failed", detail=detail, kind="unordered_tasks"))
        return branch

    def _spawn(self, coro: Any, parent: Branch, options: dict[str, Any]) -> Branch:
        if isinstance(coro, Work):
            coro.use()
            scope = f"{coro.id}/"
        else:
            scope = self.name(parent.scope, label_for(coro)) + "/"
        branch = self.fork(coro, scope, parent, **options)
        self.unwatched[branch] = branch.place = Place.of_caller()
        return branch

    def admit(self) -> Branch | None:
        """The running branch, if it may have another step. After the flow's ending, only its clean-up may.

        None tells it to wait for ever.
        """
        branch = self.branch()
        if self._refusals_left is not None:
            self._refusals_left -= 1
            if self._refusals_left < 0:  # A loop round a bare `except:` would never let go.
                return None
            raise asyncio.CancelledError
        if (self.ending or self.forgotten) and not _unwinding():
            self.end(self.ending or self.never_awaited())
        if self._timers.deadlines and not self.ending:
            self._timers.admit(branch)
        marked: Branch | None = branch
        while marked and not marked.stepped:
            marked.stepped, marked = True, marked.parent
        return branch

    def start(self, step: Step) -> Outcome | asyncio.Future[Outcome]:
        self.reached.add(step.id)
        try:
            found = (step.once and self._effects.moved(step)) or replay(self.run, step)
        except Refusal as refusal:  # Of what a person asked for, which is nothing for the flow to catch.
            self._refusal, self._refusals_left = refusal, _MAX_REFUSALS
            raise asyncio.CancelledError from None
        if not isinstance(found, str) and len(self._branches) == 1 and self.conductor.pass_at_once(found):
            return found
        future = self._waits[asyncio.current_task()] = self.conductor.start(step, found)
        return future

    def end(self, ending: Ending) -> NoReturn:
        """Unwind every branch. The first ending holds, whatever the flow catches."""
        if self.ending is None:
            self.ending, self.loop.vet_timer = ending, None
            for branch in self._branches - {asyncio.current_task()}:
                branch.cancel()
        raise Done

    def never_awaited(self) -> Ending:
        step = self.forgotten or next(iter(self.unawaited))
        detail = f"{self.unawaited[step]}: step {step} was never awaited, so it did not run. Put `await` before it."
        return Ending("step_failed", detail=detail, kind="unawaited_step", step=step)

    def complete(self, body: Coroutine[Any, Any, Any]) -> Branch:
        """Run the body until it has returned or raised. Raises a Halt if it must let go sooner."""
        root = self.fork(body, "", None)
        try:
            try:
                self.conductor.conduct(root, self._expects_io)
            finally:
                self._refusals_left, self.loop.vet_timer = _MAX_REFUSALS, None
                self.unwatched = {branch: place for branch, place in self.unwatched.items() if not branch.cancelling()}
                self.conductor.close()
        except BaseException:
            if self.run.cancelled.is_set() or self.conductor.busy:
                self.run.wind_down()
            raise
        finally:
            self._unwind()
        if self._refusal:
            raise self._refusal
        return root

    def _expects_io(self) -> bool:
        """Whether a branch waits for something that is neither a step nor another branch."""
        waiting = {task for task, future in self._waits.items() if not future.done()}
        return bool(self._branches - waiting.union(*(branch.watchers for branch in self._branches)))

    def _unwind(self) -> None:
        loop = self.loop
        loop.set_exception_handler(lambda *_: None)
        loop.set_task_factory(None)
        try:
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                if stubborn := loop.run_until_complete(asyncio.wait(tasks, timeout=UNWIND_SECONDS))[1]:
                    _keep_for_ever(stubborn)
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            loop.close()


def _keep_for_ever(tasks: object) -> None:
    """Collecting a task runs its handlers once more, and a loop round a bare `except:` would hang the process."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tasks))


def _unwinding() -> bool:
    """Whether this is a `finally` or `except` block, run on the way out for an exception."""
    return sys.exception() is not None
