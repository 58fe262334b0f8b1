"""Declaring a task."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, overload

from sluiceway.forms.python import texts
from sluiceway.forms.python.signatures import layers

if TYPE_CHECKING:
    from typing import TypedDict, Unpack

    type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

    class Options(TypedDict, total=False):
        depends_on: Iterable[TaskDef[Any]] | None
        retry: int
        retry_backoff_base_ms: float
        retry_max_backoff_ms: float
        timeout_s: float | None
        detached: bool
        when: Callable[..., object] | None
        validate: Callable[..., object] | None
        retry_until: Callable[[Any], object] | None
        inputs: Paths
        outputs: Paths
        version: object
        cache: bool
        allow_skipped: bool


registry: list[TaskDef[Any]] = []
"""The detached tasks that may join a flow by themselves, oldest first."""


class TaskDef[T]:
    """A function, with its place in a graph and the rules for running it. Calling it calls the function."""

    def __init__(
        self,
        name: str,
        fn: Callable[..., T],
        depends_on: Iterable[TaskDef[Any]] | None = None,
        *,
        retry: int = 0,
        retry_backoff_base_ms: float = 1000,
        retry_max_backoff_ms: float = 30000,
        timeout_s: float | None = None,
        detached: bool = False,
        when: Callable[..., object] | None = None,
        validate: Callable[..., object] | None = None,
        retry_until: Callable[[Any], object] | None = None,
        inputs: Paths = (),
        outputs: Paths = (),
        version: object = None,
        cache: bool = True,
        allow_skipped: bool = False,
    ) -> None:
        if depends_on is not None and (isinstance(depends_on, str) or not isinstance(depends_on, Iterable)):
            given = getattr(depends_on, "name", depends_on)
            raise ValueError(f"task {name!r}: depends_on takes a list of tasks. Write depends_on=[{given}].")
        self.name = name
        self.fn = fn
        self.depends_on = list(depends_on or ())
        self.retry = retry
        self.retry_backoff_base_ms = retry_backoff_base_ms
        self.retry_max_backoff_ms = retry_max_backoff_ms
        self.timeout_s = timeout_s
        self.detached = detached
        self.when = when
        self.validate = validate
        self.retry_until = retry_until
        self.inputs = _patterns(inputs)
        self.outputs = _patterns(outputs)
        self.version = version
        self.cache = cache
        self.allow_skipped = allow_skipped
        caller = sys._getframe(1)
        while caller.f_globals is globals() and caller.f_back:
            caller = caller.f_back
        self.__module__ = caller.f_globals.get("__name__", "")  # Its package is the user's own, even if installed.
        for layer in layers(fn):
            if code := getattr(layer, "__code__", None):
                texts.remember(code.co_filename)

    def __call__(self, *args: Any, **kwargs: Any) -> T:
        return self.fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<task {self.name}>"

    def _fingerprinted(self) -> object:
        """What counts when another task's code reaches this one."""
        return self.fn, self.when, self.validate, self.retry_until, self.version, self.depends_on


def _patterns(paths: Paths) -> tuple[str, ...]:
    if not paths:
        return ()
    return (os.fspath(paths),) if isinstance(paths, str | os.PathLike) else tuple(os.fspath(path) for path in paths)


@overload
def task[R](fn: Callable[..., R], *, name: str | None = None, **options: Unpack[Options]) -> TaskDef[R]: ...
@overload
def task[R](*, name: str | None = None, **options: Unpack[Options]) -> Callable[[Callable[..., R]], TaskDef[R]]: ...
def task(fn: Callable[..., Any] | None = None, *, name: str | None = None, **options: Unpack[Options]) -> Any:
    """Declare a task, as `@task`, `@task(...)` or `task(fn, ...)`.

    depends_on     Tasks whose values arrive as keyword arguments, each named after its task.
    when           Gets those values. If it gives a falsy one, the task is skipped, and so are its dependents.
    validate       Gets those values. If it raises or returns False, the task fails without an attempt.
    retry          Extra attempts. The delay doubles from `retry_backoff_base_ms` up to `retry_max_backoff_ms`.
    retry_until    Gets the task's value. If it gives a falsy one, that uses up a retry.
    timeout_s      An attempt that takes longer fails with TimeoutError.
    detached       Runs after the main graph. Its failure stops nothing.
    allow_skipped  Runs if any dependency succeeded and none failed. A skipped one arrives as None.
    inputs         Files, folders or globs that it reads. It runs again when they change.
    outputs        Those that it writes. It runs again when they are missing or changed.
    version        Any value. It runs again when that changes.
    cache          If False, it is never replayed.
    """
    if fn is None:
        return lambda fn: task(fn, name=name, **options)
    if not callable(fn):
        hint = f"name={fn!r}" if isinstance(fn, str) else "depends_on=[...]"
        raise ValueError(f"task() takes a function, not {fn!r}. Options go by keyword: @task({hint}).")
    if not name:
        name = next((layer.__name__ for layer in layers(fn) if hasattr(layer, "__name__")), type(fn).__name__)
    declared = TaskDef(name, fn, **options)
    if declared.detached:
        registry.append(declared)
    return declared


def clear_registry() -> None:
    """Forget the detached tasks declared so far, so that none of them joins a flow unless it is given as a terminal."""
    registry.clear()
