"""The event loop on which one run's `async def` bodies are awaited. They share it, so they can share clients and locks.

It has a thread of its own, so it does not matter whether the caller is inside another loop, as in a notebook.
"""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable
from typing import Any

from sluiceway.kernel.errors import StepTimeout


class EventLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        threading.Thread(target=self._serve, name="sluiceway-async", daemon=True).start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def wait(self, awaitable: Awaitable[Any], timeout: float | None) -> Any:
        """What the awaitable gives. It is cancelled when its time is up."""
        future = asyncio.run_coroutine_threadsafe(_settle(awaitable), self._loop)
        if timeout is not None and not concurrent.futures.wait([future], timeout).done:
            future.cancel()
            raise StepTimeout(timeout, "attempt")
        value, error = future.result()
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)


async def _settle(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """Hand errors back as values: asyncio would copy a TimeoutError, and let SystemExit stop the loop."""
    try:
        return await awaitable, None
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        return None, error
