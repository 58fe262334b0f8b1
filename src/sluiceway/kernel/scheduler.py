"""The ready-queue scheduler: a step starts when its own dependencies finish, with no barrier between layers."""

import contextvars
import threading
from _queue import Empty, SimpleQueue
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from sluiceway.kernel.errors import Halt, StoreError
from sluiceway.kernel.loop import Unstarted, execute
from sluiceway.kernel.pool import Pool
from sluiceway.kernel.replay import replay
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step
from sluiceway.kernel.tuples import Struct
from sluiceway.kernel.waiting import RECHECK_SECONDS, Parked, Waitlist


class Node(Struct):
    """A step to be. `build` is called, with the outcomes so far, once each of `needs` has one of any status."""

    id: str
    needs: Sequence[str]
    build: Callable[[Mapping[str, Outcome]], Step]


def schedule(run: Run, nodes: Sequence[Node], outcomes: dict[str, Outcome], *, width: int, fail_fast: bool) -> None:
    """Run an acyclic graph, adding each outcome to `outcomes`. A node that is never reached gets none.

    With `fail_fast`, running steps finish after a failure and no more start. A `Halt` is raised the same way, after
    the running steps have finished. In a dry run, each node that is not reused ends up in the run's forecast.
    """
    try:
        _Scheduler(run, nodes, outcomes, width, fail_fast).drive()
    except Parked:
        if not run.dry:
            raise
        for node in nodes:
            if node.id not in outcomes and node.id not in run.forecast:
                run.forecast[node.id] = f"it comes after {next(n for n in node.needs if n not in outcomes)}"


class _Scheduler:
    def __init__(
        self, run: Run, nodes: Sequence[Node], outcomes: dict[str, Outcome], width: int, fail_fast: bool
    ) -> None:
        self.run, self.outcomes, self.width = run, outcomes, width
        self.brake = threading.Event() if fail_fast else None
        self.ready: deque[Node] = deque()
        self.runnable: deque[tuple[Step, str]] = deque()
        self.parked: Waitlist[tuple[Step, str]] = Waitlist(run)
        self.done: SimpleQueue[tuple[Step, str, Outcome | BaseException]] = SimpleQueue()
        self.running = 0
        self.halt: Halt | None = None
        self.missing: dict[str, int] = {}
        self.dependents: dict[str, list[Node]] = {}
        for node in nodes:
            unmet = 0
            for need in node.needs:
                if need not in outcomes:
                    self.dependents.setdefault(need, []).append(node)
                    unmet += 1
            self.missing[node.id] = unmet
            if not unmet:
                self.ready.append(node)

    def drive(self) -> None:
        pool = Pool(self.width)
        try:
            while self._advance(pool):
                pass
        except Parked:
            raise
        except BaseException:
            self.run.wind_down()
            raise
        finally:
            pool.close()
        if self.halt and (self.run.cancelled.is_set() or not self._failed()):
            raise self.halt

    def _failed(self) -> bool:
        return self.brake is not None and self.brake.is_set()

    def _advance(self, pool: Pool) -> bool:
        """Do the next thing that there is to do, if there is one."""
        if not self.halt and not self._failed():
            while self.ready:
                step = self.ready.popleft().build(self.outcomes)
                found = replay(self.run, step)
                if isinstance(found, str):
                    self.runnable.append((step, found))
                else:
                    self._settle(step, "", found)
            if self.parked:
                self.runnable.extend(self.parked.due() if self.running or self.runnable else self.parked.linger())
            if len(self.runnable) == 1 and not self.running and not self.parked:
                step, why = self.runnable.pop()
                self._settle(step, why, self._execute(step, why, sync=True))
                return True
            while self.runnable:
                self.running += 1
                pool.submit(partial(contextvars.copy_context().run, self._work, *self.runnable.popleft()))
        if not self.running:
            return False
        try:
            finished = [self.done.get(timeout=RECHECK_SECONDS if self.parked else None)]
        except Empty:
            return True
        finished += [self.done.get() for _ in range(self.done.qsize())]
        self.run.flush(sync=True)  # Once for them all, so that no thread of the pool waits for the disk.
        for result in finished:
            self.running -= 1
            self._settle(*result)
        return True

    def _work(self, step: Step, why: str) -> None:
        try:
            result = Unstarted() if self.halt or self._failed() else self._execute(step, why, sync=False)
            self.done.put((step, why, result))
        except BaseException as error:
            self.done.put((step, why, error))

    def _execute(self, step: Step, why: str, *, sync: bool) -> Outcome | Halt:
        try:
            return execute(self.run, step, why, self.brake, sync=sync)
        except StoreError:
            raise
        except Halt as halt:
            return halt

    def _settle(self, step: Step, why: str, result: Outcome | BaseException) -> None:
        if isinstance(result, Outcome):
            self.outcomes[step.id] = result
            for node in self.dependents.pop(step.id, ()):
                self.missing[node.id] -= 1
                if not self.missing[node.id]:
                    self.ready.append(node)
        elif isinstance(result, Parked):
            self.parked.add((step, why), result)
        elif isinstance(result, StoreError) or not isinstance(result, Halt):
            raise result
        elif not isinstance(result, Unstarted):
            self.halt = self.halt or result
