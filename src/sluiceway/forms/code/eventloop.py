"""An ordinary asyncio loop that can be run until it has nothing to do.

Only when every branch of a flow is blocked can one tell which result comes next, or that the run must park.
"""

import asyncio
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from sluiceway.forms.code.branches import Branch, Signal
from sluiceway.kernel.errors import StepTimeout

_MAX_SPINS = 1000
"""A branch that polls with `asyncio.sleep(0)` never lets the loop rest, and must not hold up the steps."""


class _Selector(selectors.DefaultSelector):
    """The loop asks it to wait for as long as nothing is due, which is how we learn that nothing is."""

    stop: Callable[[], None]
    feed: Callable[[], bool] = bool
    """Gives the loop something to do, if it can."""
    spins: int | None = None
    """How many busy rounds are left before the loop stops. None lets it run as any loop does."""
    patience = 0.0
    timers = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.spins is None:
            return super().select(timeout)
        if timeout == 0 and self.spins:
            self.spins -= 1
        elif not self.patience and self.feed():
            self.spins = _MAX_SPINS
        else:
            self.stop()
        self.timers = timeout is not None
        wait = self.patience if timeout is None else min(timeout, self.patience)
        return super().select(wait) if self.patience or self.sockets else []

    @property
    def sockets(self) -> bool:
        return len(self.get_map()) > 1  # The loop keeps one for waking itself.


class EventLoop(asyncio.SelectorEventLoop):
    vet_timer: Callable[[Branch, asyncio.TimerHandle, object, tuple[Any, ...]], None] | None = None

    def __init__(self) -> None:
        self._idle = _Selector()
        self._idle.stop = self.stop
        self._offloaded: set[asyncio.Future[Any]] = set()
        self.home = threading.get_ident()
        super().__init__(self._idle)

    def run_until_idle(self, feed: Callable[[], bool]) -> None:
        """Each time that every branch is blocked, `feed` may wake one, and says whether it did."""
        self._idle.feed = feed
        self._run(_MAX_SPINS, 0.0)

    def doze(self, seconds: float) -> None:
        """Wait at most this long for anything to happen."""
        self._run(0, seconds)

    def _run(self, spins: int, patience: float) -> None:
        self._idle.spins, self._idle.patience = spins, patience
        try:
            self.run_forever()
        except SystemExit:
            pass  # The task that raised it keeps it, like any other exception.
        finally:
            self._idle.spins = None

    @property
    def has_timers(self) -> bool:
        return self._idle.timers

    @property
    def has_io(self) -> bool:
        """Whether a socket or a thread may yet wake a branch."""
        return bool(self._offloaded) or self._idle.sockets

    def create_future(self) -> asyncio.Future[Any]:
        takes_turns = sys._getframe(1).f_code.co_name == "acquire"  # Siblings that share a semaphore stay siblings.
        return asyncio.Future(loop=self) if takes_turns else Signal(loop=self)

    def call_at(self, when: float, callback: Any, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(when, callback, *args, **options)
        if self.vet_timer and type(branch := asyncio.current_task(self)) is Branch:
            try:
                self.vet_timer(branch, timer, callback, args)
            except BaseException:
                timer.cancel()
                raise
        return timer

    def alarm(self, when: float) -> asyncio.TimerHandle:
        """A timer that only ends a doze, and keeps the run from parking until then."""
        return super().call_at(when, int)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future: asyncio.Future[Any] = super().run_in_executor(executor, func, *args)
        self._offloaded.add(future)
        future.add_done_callback(self._offloaded.discard)
        return future

    def finish(self, awaitable: Awaitable[Any], timeout: float | None) -> Any:
        """From a step's thread: await this on the flow's loop, where the flow's clients and locks belong."""
        work = _within(awaitable, timeout)
        if threading.get_ident() == self.home:
            value, error = self.run_until_complete(work)
        else:
            value, error = asyncio.run_coroutine_threadsafe(work, self).result()
        if error is not None:
            raise error
        return value


async def _within(awaitable: Awaitable[Any], timeout: float | None) -> tuple[Any, BaseException | None]:
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            return await awaitable, None
    except asyncio.CancelledError:
        return None, RuntimeError("the step's coroutine was cancelled")
    except BaseException as error:
        return None, StepTimeout(timeout, "attempt") if timeout and limit.expired() else error
