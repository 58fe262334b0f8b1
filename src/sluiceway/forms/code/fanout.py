"""`f.map`. Each item has a branch that is named after it, so adding or moving an item disturbs no other."""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any

from sluiceway.forms.code.branches import word_for
from sluiceway.forms.code.execution import Execution
from sluiceway.forms.code.pending import Work
from sluiceway.kernel.digest import digest
from sluiceway.kernel.values import Unstorable, encode


class Fanout[T](Work[list[T]]):
    def __init__(
        self, execution: Execution, id: str, fn: Callable[[Any], Awaitable[T]], items: Sequence[Any], limit: int | None
    ) -> None:
        super().__init__(execution, id)
        self._fn, self._items, self._limit = fn, items, limit
        self._started = False

    def __await__(self) -> Generator[Any, None, list[T]]:
        self.use()
        if self._started:
            raise RuntimeError(f"{self.id} has been awaited already. Keep the list that it gave.")
        self._started = True
        return self._run().__await__()

    async def _run(self) -> list[T]:
        execution, parent = self._execution, self._execution.branch()
        execution.conductor.widen(self._limit or 0)
        slots = asyncio.Semaphore(self._limit or 1)

        async def one(item: Any) -> T:
            if not hasattr(work := self._fn(item), "__await__"):
                raise TypeError("f.map needs an async function. For a plain one: lambda item: f.step(fn, item)")
            return await work

        async def in_turn(item: Any) -> T:
            async with slots:
                return await one(item)

        start, prefix = in_turn if self._limit else one, f"{self.id}:"
        branches = [
            execution.fork(start(item), execution.name(prefix, _tag(item, at)) + "/", parent)
            for at, item in enumerate(self._items)
        ]
        for branch in branches:
            branch.place = self._place
        try:
            return await asyncio.gather(*branches)
        except Exception:
            for branch in branches:
                branch.cancel()
            await asyncio.wait(branches)
            await execution.conductor.drain()
            raise


def _tag(item: object, at: int) -> str:
    if word := word_for(item):
        return word
    try:
        return digest("item", encode(item))[:8]
    except Unstorable:
        return str(at + 1)
