"""A worker: takes runs from one of Temporal's queues, and gives each a runner process until it ends or parks.

Temporal says who should drive a run, and the store says who does. So when Temporal restarts and hands a run to another
worker, the runner that has it carries on, and the other waits.
"""

from __future__ import annotations

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from temporalio import activity
from temporalio import worker as sdk
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sluiceway.control import readiness
from sluiceway.control.cluster import berth, workflows
from sluiceway.control.cluster.rounds import Rounds
from sluiceway.control.cluster.runners import DRAIN, QUIT, Runners
from sluiceway.control.cluster.temporal import ROUNDS, Temporal, Unreachable, connect, promptly, queue_of
from sluiceway.control.deaths import Deaths
from sluiceway.kernel.errors import StoreError
from sluiceway.store.runs import open_store
from sluiceway.store.shared import SharedStore

_BEAT_SECONDS = 1.0
_WATCH_SECONDS = 0.25
_UPKEEP_SECONDS = 10.0


class Worker:
    def __init__(self, store: SharedStore, concurrency: int, tell: Callable[[str], None]) -> None:
        self._store, self._concurrency, self._tell = store, concurrency, tell
        self._queue, self._temporal = queue_of(os.environ), Temporal(store)
        self._rounds = Rounds(self._temporal, tell)
        self._runners, self._deaths = Runners(), Deaths(store)
        self._slots = asyncio.Semaphore(concurrency)  # A runner can outlast the activity that started it.
        self._draining = asyncio.Event()
        self._errands: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Work until a signal, and then until the steps that are running have finished."""
        berth.prepare_host(self._store, os.environ)
        open_store(self._store.home).close()  # An agent's `flow` is not let near ours, and cannot make its own.
        client = await promptly(connect())
        await asyncio.to_thread(self._temporal.begin_rounds)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._drain)

        def poll(queue: str, work: Callable[..., Awaitable[object]], workflow: type, slots: int) -> sdk.Worker:
            return sdk.Worker(
                client, task_queue=self._temporal.task_queue(queue), workflows=[workflow], activities=[work],
                workflow_task_executor=ThreadPoolExecutor(1), max_concurrent_activities=slots,
                max_cached_workflows=0,  # Histories are short, and a dead worker's cache would hold its runs up.
                max_heartbeat_throttle_interval=timedelta(seconds=_BEAT_SECONDS),
                graceful_shutdown_timeout=timedelta(days=365),
            )  # fmt: skip

        runs = poll(self._queue, self.drive, workflows.Run, self._concurrency)
        async with runs, poll(ROUNDS, self.look, workflows.Rounds, 1):
            self._tell(f"worker ready on queue {self._queue}, for {self._concurrency} runs at once")
            while not self._draining.is_set():
                with suppress(Unreachable, StoreError):
                    await asyncio.to_thread(berth.tidy, self._store, os.environ)
                    await asyncio.to_thread(self._temporal.begin_rounds)  # Temporal may have lost them.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._draining.wait(), _UPKEEP_SECONDS)
        await asyncio.gather(*self._errands)

    @activity.defn(name="drive")
    async def drive(self, run: int) -> float | None:
        """Gives the seconds until the run's timer, if it has one."""
        async with _beating():
            while True:
                due, owned, nap = await asyncio.to_thread(self._standing, run)
                if not due:
                    return nap
                if self._draining.is_set():
                    raise ApplicationError("the worker is draining", category=ApplicationErrorCategory.BENIGN)
                if owned or self._deaths.until(run) > time.time():
                    await asyncio.sleep(_WATCH_SECONDS)
                else:
                    self._errands.add(errand := asyncio.create_task(self._attend(run)))
                    errand.add_done_callback(self._errands.discard)
                    await asyncio.shield(errand)

    @activity.defn(name="look")
    async def look(self) -> float:
        async with _beating():
            return await asyncio.to_thread(self._rounds.look)

    def _standing(self, run: int) -> tuple[bool, bool, float | None]:
        """Whether it is due, whether it has a runner too, and the seconds until its timer."""
        summary, now = self._store.get(run), time.time()
        if summary and readiness.due(self._store, summary, now):
            return True, self._store.owned(run), None
        nap = summary.ready_at - now if summary and summary.ready_at else 0
        return False, False, nap if nap > 0 else None

    async def _attend(self, run: int) -> None:
        async with self._slots:
            if self._draining.is_set():
                return
            code = await self._runners.attend(run)
        if code:
            self._tell(f"run {run}: its runner ended with code {code}")
        await asyncio.to_thread(self._deaths.note, run, code, f"the output of the worker on {os.uname().nodename}")

    def _drain(self) -> None:
        if self._draining.is_set():
            self._tell("cutting the running steps short")
            self._runners.order(QUIT)
        else:
            self._tell("draining: running steps will finish. Signal again to cut them short")
            self._runners.order(DRAIN)
            self._draining.set()


@asynccontextmanager
async def _beating() -> AsyncIterator[None]:
    async def beat() -> None:
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            activity.heartbeat()

    heart = asyncio.create_task(beat())
    try:
        yield
    finally:
        heart.cancel()
