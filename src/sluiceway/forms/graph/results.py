"""What became of each task."""

import enum
from collections.abc import Collection, Iterable
from typing import Any, ClassVar
lazy from dataclasses import make_dataclass


class StepState(enum.StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"

    __str__ = enum.Enum.__str__


class _Fields:
    """Lets `dataclasses.asdict` and its like take a class. That module is slow to import, so only its users pay."""

    def __get__(self, _: object, cls: Any) -> Any:
        hints = [(name, hint) for name, hint in cls.__init__.__annotations__.items() if name != "return"]
        cls.__dataclass_fields__ = vars(make_dataclass(cls.__name__, hints))["__dataclass_fields__"]
        return cls.__dataclass_fields__


class StepResult:
    """`error` is the exception itself. `step_key` is None without a journal. `reason` says why it was skipped."""

    __dataclass_fields__: ClassVar[Any] = _Fields()

    def __init__(
        self,
        name: str,
        state: StepState,
        value: Any = None,
        error: BaseException | None = None,
        duration_ms: float = 0.0,
        attempts: int = 0,
        step_key: str | None = None,
        cached: bool = False,
        reason: str = "",
    ) -> None:
        self.name = name
        self.state = state
        self.value = value
        self.error = error
        self.duration_ms = duration_ms
        self.attempts = attempts
        self.step_key = step_key
        self.cached = cached
        self.reason = reason

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StepResult) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"StepResult({', '.join(f'{field}={value!r}' for field, value in vars(self).items())})"


def explain(result: StepResult) -> str:
    """Why a task has no value, or that its value was replayed."""
    if result.error is not None:
        return f"{type(result.error).__name__}: {result.error}"
    return "replayed" if result.cached else result.reason


def table(results: Iterable[StepResult], detached: Collection[str]) -> str:
    rows = [("task", "state", "attempts", "time", "")]
    for result in results:
        name = f"{result.name} (detached)" if result.name in detached else result.name
        note = explain(result).partition("\n")[0]
        rows.append((name, result.state.value, str(result.attempts), f"{result.duration_ms:.0f}ms", note))
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{a:<{width}}  {b:<9}  {c:>8}  {d:>8}  {e}".rstrip() for a, b, c, d, e in rows)
