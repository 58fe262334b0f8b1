"""The exception that a failed step raises in the flow.

It is made from the step's record, on the first pass as on a replay, so a handler cannot tell the two apart. If the
step's own Python code raised, it is an instance of that exception's class too.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from sluiceway.kernel.codecs import class_name, find_class
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.records import Finished
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import Unreadable, Unstorable, encode
lazy from sluiceway.forms.code.branches import Place


class StepFailed(StepError):
    """`step` is the step's id, `reason` is why it failed, and `result` is what its last attempt gave, if anything."""

    step: str
    result: Any
    _record: Finished
    _place: Place
    _text: str
    _lost: list[str]

    def __str__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_lost", ()):
            advice = "Catch the exception inside the step's function, and return what the flow needs."
            raise AttributeError(f"`{name}` of the exception from step {self.step} cannot be stored. {advice}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def describe(error: BaseException) -> dict[str, Any]:
    """What can be stored of an exception, for `failure` to make it from."""
    args = _builtin(type(error)).__reduce__(error)[1]
    fields = {name: value for name, value in vars(error).items() if _storable(value)}
    return {
        "classes": [class_name(cls) for cls in type(error).__mro__ if issubclass(cls, Exception)],
        "args": args if _storable(args) else (str(error),),
        "text": str(error),
        "fields": fields,
        "lost": [name for name in vars(error) if name not in fields],
    }


def failure(run: Run, record: Finished, result: Any, place: Place) -> StepFailed:
    try:
        raised = (run.load(record.facts) or {}).get("raised", {})
    except Unreadable:
        raised = {}
    text = raised.get("text", f"step {record.step} failed: {record.message}")
    names = raised.get("classes", ["builtins:TimeoutError"] if record.reason == "timeout" else [])
    error = _instance(names, raised.get("args", (text,)))
    ours = {"step": record.step, "reason": record.reason, "result": result, "retry": "never", "wait": None}
    vars(error).update(ours, **raised.get("fields", {}))
    error._record, error._place, error._text, error._lost = record, place, text, raised.get("lost", [])
    return error


def failures_in(error: BaseException | None, seen: frozenset[int] = frozenset()) -> Iterator[Finished]:
    """The failed steps that an exception is, holds, or was raised in answer to."""
    if isinstance(error, StepFailed):
        yield error._record
    elif error is not None and id(error) not in seen:
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__ or error.__context__]
        for member in members:
            yield from failures_in(member, seen | {id(error)})


def _instance(names: list[str], args: tuple[Any, ...]) -> StepFailed:
    """An instance of the first class that allows it. No constructor of the user's runs."""
    cls: Any
    for cls in map(find_class, names):
        if cls and Exception in cls.__mro__:
            with suppress(TypeError):
                error: StepFailed = _builtin(cls).__new__(_blend(cls), *args)
                _builtin(cls).__init__(error, *args)
                return error
    return StepFailed.__new__(StepFailed, *args)


@cache
def _blend(cls: type) -> type:
    return type(cls.__name__, (StepFailed, cls), {"__module__": cls.__module__, "__qualname__": cls.__qualname__})


def _builtin(cls: type) -> Any:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def _storable(value: object) -> bool:
    try:
        encode(value)
    except Unstorable:
        return False
    return True
