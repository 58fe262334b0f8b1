"""Carries a flow's steps to the kernel, and their results back to the branches that await them.

Results are handed over one at a time, in the order of the journal, and each only once the flow has done all that it
can with the last. So a replay goes as the first run went, even where branches race or share a list or a queue.
"""

import asyncio
import contextvars
import heapq
from collections import deque
from collections.abc import Callable
from functools import partial

from sluiceway.forms.code.eventloop import EventLoop
from sluiceway.kernel.errors import Halt, StoreError
from sluiceway.kernel.loop import Unstarted, execute
from sluiceway.kernel.pool import Pool
from sluiceway.kernel.records import Dropped
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step
from sluiceway.kernel.waiting import RECHECK_SECONDS, Parked, Waitlist

WIDTH = 64
"""How many steps run at once, unless an `f.map` asks for more."""
MAX_WIDTH = 1024


class Job:
    """A step that a branch awaits. If that is cancelled, the step does not start, but one that has started finishes.

    It runs in a copy of `context`, since a step that parks may start again before its last thread has left that.
    """

    __slots__ = ("context", "future", "step", "why")

    def __init__(self, step: Step, why: str, future: asyncio.Future[Outcome]) -> None:
        self.step, self.why, self.future = step, why, future
        self.context = contextvars.copy_context()


class Conductor:
    """`failures` has the ids of the failed steps in order, each with whether a branch was told of it.

    `replayed` has those of them that failed in an earlier pass.
    """

    def __init__(self, run: Run, loop: EventLoop) -> None:
        self.run, self.loop = run, loop
        self.failures: dict[str, bool] = {}
        self.replayed: set[str] = set()
        self.halt: Halt | None = None
        self._width, self._pool = WIDTH, Pool(WIDTH)
        self._runnable: list[Job] = []
        self._running: set[Job] = set()
        self._parked: Waitlist[Job] = Waitlist(run)
        self._done: deque[tuple[Job, Outcome | BaseException]] = deque()
        self._results: list[tuple[int, Job, Outcome]] = []
        self._next = run.history.results + 1
        self._dozing = self._closed = False
        self._draining: list[asyncio.Future[None]] = []

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, step: Step, found: Outcome | str) -> asyncio.Future[Outcome]:
        """`found` is what the reuse rule said of the step."""
        job = Job(step, found if isinstance(found, str) else "", asyncio.Future(loop=self.loop))
        if isinstance(found, str):
            self._runnable.append(job)
        else:
            self._settle(job, found)
        return job.future

    def pass_on(self, outcome: Outcome, told: bool = True) -> None:
        """Note that a result's turn has come."""
        record = outcome.record
        if (order := self.run.history.steps[record.step].order) >= self._next:
            self._next = order + 1
        if record.status != "succeeded":
            self.failures[record.step] = told
            if outcome.reused:
                self.replayed.add(record.step)

    def pass_at_once(self, outcome: Outcome) -> bool:
        """Pass on a replayed result if no other step could come before it."""
        if self._results or self._running or self._runnable:
            return False
        self.pass_on(outcome)
        return True

    def widen(self, width: int) -> None:
        if (width := min(width, MAX_WIDTH)) > self._width:
            self._pool.close()
            self._width, self._pool = width, Pool(width)

    async def drain(self) -> None:
        """Wait for the steps that were cancelled while they ran."""
        while any(job.future.cancelled() for job in self._running):
            self._draining.append(ended := self.loop.create_future())
            await ended

    def conduct(self, root: asyncio.Future[object], expects_io: Callable[[], bool]) -> None:
        """Run the flow until `root` is done. Raises a Halt, after the running steps have finished."""

        def feed() -> bool:
            return bool(self._results) and not (root.done() or self.run.cancelled.is_set()) and self._deliver()

        while True:
            self.loop.run_until_idle(feed)
            self.run.check()
            if root.done():
                return
            if self._done:
                self._collect()
            elif not feed():
                self._advance(expects_io)

    def close(self) -> None:
        """Start no more steps, and let those that are running finish, unless the run is cancelled."""
        self._closed = True
        try:
            while self._running:
                self.run.check()
                self._doze()
                self._collect()
        finally:
            self._pool.close()
        for _, job, outcome in sorted(self._results):
            self.pass_on(outcome, told=False)
            job.future.cancel()

    def _collect(self) -> None:
        """Steps that finish together share one sync, and no result is given before it."""
        done = [self._done.popleft() for _ in range(len(self._done))]
        self._running.difference_update(job for job, _ in done)
        if done:
            self.run.flush(sync=True)
        for job, result in done:
            self._settle(job, result)
            while job.future.cancelled() and self._draining:
                if not (ended := self._draining.pop()).done():
                    ended.set_result(None)

    def _settle(self, job: Job, result: Outcome | BaseException) -> None:
        if isinstance(result, Outcome):
            heapq.heappush(self._results, (self.run.history.steps[job.step.id].order, job, result))
        elif isinstance(result, Parked):
            self._parked.add(job, result)
        elif isinstance(result, StoreError) or not isinstance(result, Halt):
            raise result
        elif not isinstance(result, Unstarted):
            self.halt = self.halt or result

    def _deliver(self) -> bool:
        if self._results[0][0] > self._next and self._running:
            return False  # A step that finished sooner is about to report.
        _, job, outcome = heapq.heappop(self._results)
        self.pass_on(outcome, told=not job.future.done())
        if not job.future.done():
            job.future.set_result(outcome)
        return True

    def _advance(self, expects_io: Callable[[], bool]) -> None:
        """With every branch blocked and no result to give: start steps, wait, or park."""
        if self.halt and not self._running:
            raise self.halt
        if self._parked:
            if withdrawn := self._parked.take(lambda job: job.future.cancelled()):
                self.run.record(Dropped([job.step.id for job in withdrawn]))
            self._runnable += self._parked.due()
        jobs = [job for job in self._runnable if not job.future.done() and not self.halt]
        self._runnable.clear()
        if len(jobs) == 1 and not (self._running or self._parked or self.loop.has_timers or self.loop.has_io):
            self._settle(jobs[0], jobs[0].context.copy().run(self._execute, jobs[0]))
            return
        self._running.update(jobs)
        for job in jobs:
            self._pool.submit(partial(job.context.copy().run, self._work, job))
        if self._parked and not (self._running or self.loop.has_timers or (self.loop.has_io and expects_io())):
            self._runnable += self._parked.linger()
        else:
            self._doze()

    def _doze(self) -> None:
        self._dozing = True
        if not self._done:
            self.loop.doze(RECHECK_SECONDS)
        self._dozing = False

    def _work(self, job: Job) -> None:
        self._done.append((job, self._execute(job, sync=False)))
        if self._dozing:
            self._dozing = False
            try:
                self.loop.call_soon_threadsafe(int)
            except RuntimeError:
                return  # The run was cancelled, and its loop has closed.

    def _execute(self, job: Job, sync: bool = True) -> Outcome | BaseException:
        if self._closed or self.halt or job.future.cancelled():
            return Unstarted()
        try:
            return execute(self.run, job.step, job.why, sync=sync)
        except BaseException as error:
            return error
