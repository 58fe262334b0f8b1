"""How many runs a worker takes at once.

A run that is parked has no slot. One whose step blocks on another run, as `flow wait` does, lends its slot meanwhile,
or a pool could fill up with parents whose children can never start.
"""

import asyncio
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from temporalio import worker as sdk

_LOAN_SECONDS = 2.0
_LOOK_SECONDS = 0.25


class Slots(sdk.CustomSlotSupplier):
    """A slot is on loan while a file of its run's in `loans` is touched again and again."""

    def __init__(self, size: int, loans: Path) -> None:
        self._size, self._loans, self._taken = size, loans, 0
        self._lock, self._freed, self._loop = threading.Lock(), asyncio.Event(), asyncio.get_running_loop()

    async def reserve_slot(self, ctx: sdk.SlotReserveContext) -> sdk.SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._freed.wait(), _LOOK_SECONDS)
            self._freed.clear()
        return permit

    def try_reserve_slot(self, ctx: sdk.SlotReserveContext) -> sdk.SlotPermit | None:
        with self._lock:
            if self._taken >= self._size and self._taken >= self._size + self._lent():
                return None
            self._taken += 1
            return sdk.SlotPermit()

    def mark_slot_used(self, ctx: sdk.SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: sdk.SlotReleaseContext) -> None:
        with self._lock:
            self._taken -= 1
        with suppress(RuntimeError):  # The worker has ended.
            self._loop.call_soon_threadsafe(self._freed.set)

    def _lent(self) -> int:
        lent = 0
        for loan in os.scandir(self._loans):
            with suppress(FileNotFoundError):
                lent += loan.stat().st_mtime > time.time() - _LOAN_SECONDS
        return lent
