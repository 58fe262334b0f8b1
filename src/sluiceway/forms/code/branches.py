"""Each asyncio task of a flow is a branch, with a scope for the names of its steps and a past that they come after.

A branch starts with its parent's past. Its own joins that of whoever awaits its end, or a signal that it gives.
"""

import asyncio
import re
import sys
from collections.abc import Callable, Coroutine, Generator, Sequence
from functools import cache
from pathlib import PurePath
from types import FrameType
from typing import Any

from sluiceway.forms.python.tracebacks import is_machinery
from sluiceway.kernel.step import Lineage
from sluiceway.kernel.tuples import Struct

_MAX_NEEDS = 32
"""Edges are only for drawing, and between two wide fan-outs there would be millions."""
_CALLBACK = asyncio.Handle._run.__code__
_is_machinery = cache(is_machinery)
_WORD = re.compile(r"[\w./@+-]{1,80}")


def word_for(item: object) -> str:
    """The item as part of a branch's name, or "" if it is no short word, number or path."""
    return text if isinstance(item, str | int | PurePath) and _WORD.fullmatch(text := str(item)) else ""


def label_for(coro: Coroutine[Any, Any, Any]) -> str:
    """A task's function and the first word among its arguments, which tell it from its siblings in any order."""
    label, frame = getattr(coro, "__name__", "task"), getattr(coro, "cr_frame", None)
    if frame is None:
        return label
    given = frame.f_locals
    words = (word_for(given.get(name)) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount])
    return f"{label}:{word}" if (word := next(filter(None, words), "")) else label


def shuffled(frame: FrameType | None) -> object:
    """If this is `as_completed` starting a task: all that it was given, which it starts in no fixed order."""
    while frame and frame.f_globals.get("__name__") in ("asyncio.tasks", "asyncio.base_events"):
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            return frame.f_locals.get("fs", frame.f_locals.get("aws"))
        frame = frame.f_back
    return None


class Past(Struct):
    """What a step comes after, and the ids of the last steps in it."""

    lineage: Lineage = Lineage()
    needs: Sequence[str] = ()


class Place(Struct):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @staticmethod
    def of_caller(ours: int = 0) -> Place:
        """The line of the user's code that is running, or else the one that started this branch.

        `ours` is how many frames are known to be in the way.
        """
        frame: FrameType = sys._getframe(ours + 1)
        while _is_machinery(file := frame.f_code.co_filename) and frame.f_back:
            if frame.f_code is _CALLBACK and isinstance(branch := asyncio.current_task(), Branch) and branch.place:
                return branch.place
            frame = frame.f_back
        return Place(file, frame.f_lineno)


class Branch(asyncio.Task[Any]):
    """`watched` says that something has waited for it, and `stepped` that it or a branch of it has had a step."""

    place: Place | None = None

    def __init__(
        self, coro: Coroutine[Any, Any, Any], scope: str, parent: Branch | None, number: int, **options: Any
    ) -> None:
        self.scope, self.parent, self._number = scope, parent, number
        self.watched = self.stepped = False
        self.watchers: set[Branch] = set()
        self._past = self._start = parent.past() if parent else Past()
        self._joined: list[Past] = []
        self._passed: set[Sequence[str]] = set()
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        """A set of tasks, as `asyncio.wait` gives, is then in the same order in every process."""
        return self._number

    def when_done(self, callback: Callable[[Branch], object]) -> None:
        """`add_done_callback` for our own use, which does not count as waiting."""
        super().add_done_callback(callback)

    def past(self) -> Past:
        if self._joined:
            pasts = [self._past, *self._joined]
            needs = sorted({need for past in pasts if past.needs not in self._passed for need in past.needs})
            self._past = Past(Lineage.join(past.lineage for past in pasts), tuple(needs[:_MAX_NEEDS]))
            self._joined, self._passed = [], set()
        return self._past

    def advance(self, past: Past) -> None:
        """The step that this branch started has its result."""
        self._past = past

    def join(self, past: Past) -> None:
        self._joined.append(past)

    def hand_over(self) -> None:
        """It has ended."""
        for watcher in self.watchers:
            self._tell(watcher)

    def _tell(self, watcher: Branch) -> None:
        if (past := self.past()) is not self._start:
            watcher.join(past)
            watcher._passed.add(self._start.needs)

    def _watch(self) -> None:
        if isinstance(watcher := asyncio.current_task(self._loop), Branch):
            self.watched = True
            if self.done():
                self._tell(watcher)
            else:
                self.watchers.add(watcher)

    # Every way of waiting for a task, `gather`, `wait` and `TaskGroup` included, goes through one of these.

    def add_done_callback(self, fn: Callable[[Any], object], /, **options: Any) -> None:
        self._watch()
        super().add_done_callback(fn, **options)

    def __await__(self) -> Generator[Any, None, Any]:
        self._watch()
        return super().__await__()

    def result(self) -> Any:
        self._watch()
        return super().result()

    def exception(self) -> BaseException | None:
        self._watch()
        return super().exception()


class Signal(asyncio.Future[Any]):
    """What an event, a queue or a condition waits on. Whoever it wakes comes after the branch that set it.

    A branch that finds an event set already has no such link, and needs none: results are replayed before any step
    runs, so after an edit it gets there first.
    """

    _waiters: tuple[Branch, ...] = ()

    def add_done_callback(self, fn: Callable[[Any], object], /, **options: Any) -> None:
        if isinstance(waiter := asyncio.current_task(self.get_loop()), Branch):
            self._waiters += (waiter,)
        super().add_done_callback(fn, **options)

    def set_result(self, result: Any, /) -> None:
        super().set_result(result)
        if isinstance(setter := asyncio.current_task(self.get_loop()), Branch):
            for waiter in self._waiters:
                waiter.join(setter.past())
