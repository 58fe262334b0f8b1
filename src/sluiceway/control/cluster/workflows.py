"""What Temporal runs. Neither workflow knows anything that the store does not, so either can be lost and begun again.

Their histories are replayed by whichever worker is next, so a change to the order of their calls needs a new name.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

HEARTBEAT_SECONDS = 5
"""A worker that has been silent for this long is taken for dead."""
MAX_TURNS = 20
"""After this many, a workflow starts a new history."""

_RETRY = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2))
_FOR_EVER = timedelta(days=36500)


class _Loop:
    """Calls an activity, and again when it is woken or after as many seconds as that gave."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    async def loop(self, activity: str, *args: int) -> None:
        for _ in range(MAX_TURNS):
            self._woken = False
            nap: float | None = await workflow.execute_activity(
                activity, args=args, retry_policy=_RETRY,
                start_to_close_timeout=_FOR_EVER, heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
            )  # fmt: skip
            if nap is None and not self._woken:
                return
            if nap:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=nap)
            if workflow.info().is_continue_as_new_suggested():
                break
        workflow.continue_as_new(args=args)


@workflow.defn(name="run", sandboxed=False)
class Run(_Loop):
    """Drives a run until it ends or parks. It ends too unless the run has a timer: the next wake begins another."""

    @workflow.run
    async def run(self, run: int) -> None:
        await self.loop("drive", run)


@workflow.defn(name="rounds", sandboxed=False)
class Rounds(_Loop):
    """Fires schedules, and wakes any run whose wake never reached Temporal."""

    @workflow.run
    async def run(self) -> None:
        await self.loop("look")
