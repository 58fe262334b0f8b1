"""Notices that the flow has changed, in place, an object that a step's function holds.

A step's key takes each object as it was first seen, because a replay skips whatever steps did to it. What the flow's
own code does to it is replayed, and an edit may change that. So a result notes how its function stood, if that was no
longer as first seen, and holds only while it stands so again. If steps change the object too, nothing can be told.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from operator import is_
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from sluiceway.forms.python.paths import loaded
from sluiceway.forms.python.project import Project
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.records import Finished
from sluiceway.kernel.step import Step

MAX_ITEMS = 10_000
"""Each step looks at all that it holds, so a large table would make a map over it quadratic."""
_CONTAINERS = (dict, frozendict, list, set, deque, tuple)
_UNKNOWN = "?"


class _Held:
    """An object, and what was in it and its parts when it was last looked at."""

    def __init__(self, root: object, contents: Callable[[object], list[Any]]) -> None:
        self._look = partial(contents, root)
        self._seen = self._look()
        self.changed = self.unknown = False
        self.users: list[object] = []
        """The attempts that are running with it."""

    def check(self) -> None:
        if len(self._seen) <= MAX_ITEMS and not self.unknown:
            by_a_step, now = bool(self.users), self._look()
            if len(now) != len(self._seen) or not all(map(is_, now, self._seen, strict=True)):
                self._seen, self.changed, self.unknown = now, True, by_a_step or bool(self.users)


class Captures:
    def __init__(self, project: Project, fresh_print: Callable[[Sequence[object]], str]) -> None:
        self._project, self._fresh_print = project, fresh_print
        self._held: dict[int, _Held] = {}
        self._of: dict[object, list[_Held]] = {}

    def held_by(self, fn: object, unstored: Sequence[object]) -> list[_Held]:
        """What a function holds, with those of its arguments that cannot be stored."""
        if unstored or type(fn) is not FunctionType or fn.__closure__:
            return self._find([fn, *unstored])
        if (known := self._of.get(fn)) is None:
            known = self._of[fn] = self._find([fn])
        return known

    def guard(self, step: Step, things: Sequence[object], held: Sequence[_Held]) -> Step:
        """The step, made to depend on how these things now stand."""
        for it in held:
            it.check()
        unknown = any(it.unknown for it in held)
        now = _UNKNOWN if unknown else self._fresh_print(things) if any(it.changed for it in held) else None

        def act(attempt: Attempt) -> object:
            for it in held:
                it.users.append(attempt)
            try:
                return step.action(attempt)
            finally:
                for it in held:
                    it.check()
                    it.users.remove(attempt)
                if noted := _UNKNOWN if any(it.unknown for it in held) else now:
                    attempt.facts["held"] = noted

        def stale(result: Finished, borrowed: bool) -> str | None:
            then = (result.facts or {}).get("held")
            if then != now and _UNKNOWN not in (then, now):
                return "an object that it uses changed"
            return step.stale(result, borrowed) if step.stale else None

        return step._replace(action=act, stale=stale)

    def _find(self, things: list[Any]) -> list[_Held]:
        found, met = [], set()
        for thing in things:
            if id(thing) in met:
                continue
            met.add(id(thing))
            if type(thing) is FunctionType:
                things += _variables(thing) if self._project.wrote(thing) else [getattr(thing, "__wrapped__", None)]
            elif type(thing) is MethodType:
                things += thing.__func__, thing.__self__
            elif type(thing) is partial:
                things += thing.func, *thing.args, *thing.keywords.values()
            elif isinstance(thing, _CONTAINERS) or self._is_record(thing):
                if id(thing) not in self._held:
                    self._held[id(thing)] = _Held(thing, self._contents)
                found.append(self._held[id(thing)])
        return found

    def _contents(self, root: object) -> list[Any]:
        """The object and all that is in it, or else more than `MAX_ITEMS` of that."""
        found, met = [root], set()
        with suppress(RuntimeError):  # A step is changing it this moment, so it is not as it was.
            for it in found:
                if type(it) in (str, int) or id(it) in met:
                    continue
                met.add(id(it))
                if isinstance(it, _CONTAINERS):
                    found += chain(it, it.values()) if isinstance(it, dict | frozendict) else it
                    found.append(None)  # Or an item could move to the next container unnoticed.
                elif self._is_record(it):
                    found += vars(it).values()
                if len(found) > MAX_ITEMS:
                    break
        return found

    def _is_record(self, thing: object) -> bool:
        cls = type(thing)
        return cls is SimpleNamespace or (
            cls.__dictoffset__ != 0 and not isinstance(thing, type) and self._project.owns(cls.__module__)
        )


def _variables(fn: FunctionType) -> Iterator[object]:
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents
    yield from (loaded(fn.__globals__.get(name)) for name in _names(fn.__code__))
    yield from fn.__defaults__ or ()
    yield from (fn.__kwdefaults__ or {}).values()


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> Iterable[str]:
    inner = (_names(it) for it in code.co_consts if type(it) is CodeType)
    return sorted({*code.co_names, *chain.from_iterable(inner)})
