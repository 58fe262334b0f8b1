"""A worker: takes runs from one of Temporal's queues, and gives each a runner process until it ends or parks.

Temporal says who should drive a run, and the store says who does. So when Temporal restarts and hands a run to another
worker, the runner that has it carries on, and the other waits.
"""

import asyncio
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio import worker as sdk
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from sluiceway.control import readiness
from sluiceway.control.cluster import berth, starts, workflows
from sluiceway.control.cluster.client import connect, promptly, unreachable
from sluiceway.control.cluster.rounds import Rounds
from sluiceway.control.cluster.runners import DRAIN, QUIT, Runners
from sluiceway.control.cluster.slots import Slots
from sluiceway.control.cluster.temporal import ROUNDS, Temporal, queue_of
from sluiceway.control.deaths import Deaths
from sluiceway.kernel.errors import SluicewayError, StoreError
from sluiceway.kernel.records import Began, Directed
from sluiceway.store.runs import open_store
from sluiceway.store.shared import SharedStore

_BEAT_SECONDS = 1.0
_WATCH_SECONDS = 0.25
_GRACE_LOOKS = 8
"""A restart of Postgres drops every lock. A run that was under way must be seen this often with no owner, so that a
runner that lives has time to take its lock back."""
_UPKEEP_SECONDS = 10.0


async def serve(store: SharedStore, concurrency: int, tell: Callable[[str], None]) -> None:
    """Work until a signal, and then until the steps that are running have finished."""
    queue, temporal = queue_of(os.environ), Temporal(store)
    berth.prepare_host(os.environ)
    client = await promptly(connect())

    def poll(name: str, workflow: type, work: Callable[..., object], slots: Slots | None) -> sdk.Worker:
        few, one = sdk.FixedSizeSlotSupplier(4), sdk.PollerBehaviorSimpleMaximum(1)
        return sdk.Worker(
            client,
            task_queue=temporal.task_queue(name),
            workflows=[workflow],
            activities=[work],
            tuner=sdk.WorkerTuner.create_composite(
                activity_supplier=slots or few, workflow_supplier=few, local_activity_supplier=few, nexus_supplier=few
            ),
            # Each poll that a frozen worker has open, and each history in a dead one's cache, would delay a takeover.
            workflow_task_poller_behavior=one,
            activity_task_poller_behavior=one,
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=timedelta(seconds=_BEAT_SECONDS),
            graceful_shutdown_timeout=timedelta(days=365),
        )

    await asyncio.to_thread(temporal.begin_rounds)
    # An agent's `flow` opens the host's own store, which it can do from a sandbox only while another has it open.
    with closing(open_store(store.home)), tempfile.TemporaryDirectory(prefix="loans-", dir=store.home) as loans:
        worker = _Worker(temporal, Runners(Path(loans)), tell)
        pollers = (
            poll(queue, workflows.Run, worker.drive, Slots(concurrency, Path(loans))),
            poll(ROUNDS, workflows.Rounds, worker.look, None),
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, worker.drain)
        polling = asyncio.gather(*map(worker.poll, pollers), return_exceptions=True)
        tell(f"worker ready on queue {queue}, with concurrency {concurrency}")
        await worker.keep_house()
        await asyncio.gather(*(poller.shutdown() for poller in pollers), *worker.errands)
        for failure in filter(None, await polling):
            raise unreachable(failure)


class _Worker:
    def __init__(self, temporal: Temporal, runners: Runners, tell: Callable[[str], None]) -> None:
        self._temporal, self._store, self._runners, self._tell = temporal, temporal.store, runners, tell
        self._rounds, self._deaths = Rounds(temporal, tell), Deaths(temporal.store)
        self._draining = asyncio.Event()
        self.errands: set[asyncio.Task[None]] = set()
        """One for each runner, which can outlast the activity that started it."""

    async def poll(self, poller: sdk.Worker) -> None:
        """If Temporal turns us away for good, the steps that are running still finish."""
        try:
            await poller.run()
        finally:
            if not self._draining.is_set():
                self.drain()

    async def keep_house(self) -> None:
        """Returns once the worker is draining."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._draining.wait(), _UPKEEP_SECONDS)
                return
            with suppress(SluicewayError, OSError):
                await asyncio.to_thread(self._temporal.begin_rounds)  # Temporal may have lost them.
                await asyncio.to_thread(berth.tidy, self._store, os.environ)
                await asyncio.to_thread(starts.sweep, self._store)

    @activity.defn(name="drive")
    async def drive(self, run: int) -> float | None:
        """Gives the seconds until the run's timer, if it has one."""
        async with self._beating():
            grace = _GRACE_LOOKS if await asyncio.to_thread(self._under_way, run) else 0
            while True:
                due, owned, nap = await asyncio.to_thread(self._standing, run)
                if not due:
                    return nap
                if self._draining.is_set():
                    raise _elsewhere("the worker is draining")
                if owned or grace or self._deaths.until(run) > time.time():
                    grace = _GRACE_LOOKS if owned else max(0, grace - 1)
                    await asyncio.sleep(_WATCH_SECONDS)
                else:
                    self.errands.add(errand := asyncio.create_task(self._attend(run)))
                    errand.add_done_callback(self.errands.discard)
                    await asyncio.shield(errand)

    @activity.defn(name="look")
    async def look(self) -> float:
        async with self._beating():
            return await asyncio.to_thread(self._rounds.look)

    def _under_way(self, run: int) -> bool:
        """Whether a runner has begun on it, and has not let go."""
        with suppress(StoreError):  # A damaged journal is for its runner to report.
            if self._store.select("id = ? AND phase = 'working' AND epoch > 0", (run,)):
                return not isinstance(self._store.recent(run).latest, Began | Directed)
        return False

    def _standing(self, run: int) -> tuple[bool, bool, float | None]:
        """Whether it is due, whether it has a runner too, and the seconds until its timer."""
        summary, now = self._store.get(run), time.time()
        if summary and readiness.due(self._store, summary, now):
            return True, self._store.owned(run), None
        nap = summary.ready_at - now if summary and summary.ready_at else 0
        return False, False, nap if nap > 0 else None

    async def _attend(self, run: int) -> None:
        if code := await self._runners.attend(run):
            self._tell(f"run {run}: its runner ended with code {code}")
        await asyncio.to_thread(self._deaths.note, run, code, f"the output of the worker on {os.uname().nodename}")

    @asynccontextmanager
    async def _beating(self) -> AsyncIterator[None]:
        async def beat() -> None:
            while True:
                await asyncio.sleep(_BEAT_SECONDS)
                activity.heartbeat()

        heart = asyncio.create_task(beat())
        try:
            yield
        except asyncio.CancelledError:
            raise _elsewhere("Temporal has given up on the worker") from None
        except StoreError as error:
            self._tell(str(error))
            raise _elsewhere("the worker cannot use the store") from None
        finally:
            heart.cancel()

    def drain(self) -> None:
        if self._draining.is_set():
            self._tell("cutting the running steps short")
            self._runners.order(QUIT)
        else:
            self._tell("draining: running steps will finish. Signal again to cut them short")
            self._runners.order(DRAIN)
            self._draining.set()


def _elsewhere(why: str) -> ApplicationError:
    """Has Temporal hand the work out again, with no traceback in the log."""
    return ApplicationError(why, category=ApplicationErrorCategory.BENIGN)
