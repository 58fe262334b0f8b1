"""What a call on `f` gives: work that has its name already, and starts when it is awaited."""

from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol, Self, TypedDict

from sluiceway.forms.code.branches import Past, Place
from sluiceway.forms.code.failures import failure
from sluiceway.forms.code.functions import callable_gate
from sluiceway.forms.code.results import CommandResult
from sluiceway.forms.units import MAX_SECONDS, parse_duration
from sluiceway.kernel.errors import did_you_mean
from sluiceway.kernel.step import Outcome, Step
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import Check, ExitCode, Gate, parse_gate
from sluiceway.steps.site import Site
lazy from sluiceway.forms.code.execution import Execution

type Duration = str | float | timedelta
"""Such as `"90s"` or `"1h 30m"`. A number is seconds."""


class Options(TypedDict, total=False):
    """What every step takes. `max_iterations` counts attempts, and `transport_retries` those more after a crash."""

    name: str
    max_iterations: int
    transport_retries: int
    once: bool
    timeout: Duration | None
    secrets: Sequence[str]


def same(value: Any) -> Any:
    return value


class Submit(Protocol):
    site: Site

    def submit[T](
        self, label: str, build: Callable[[Frame], Step], options: Options, convert: Callable[[Any], T] = same
    ) -> Pending[T]:
        """Name a step. `build` makes it when it is awaited, and `convert` turns its value into what the flow gets."""


class Work[T](Coroutine[Any, Any, T]):
    """It is a coroutine, so asyncio takes it wherever it takes one. If it is never awaited, the flow fails."""

    _driver: Generator[Any, None, T] | None = None
    _used = True

    def __init__(self, execution: Execution, id: str) -> None:
        self.id = id
        self._execution = execution
        self._place = execution.unawaited[id] = Place.of_caller(3)
        self._used = False

    def __repr__(self) -> str:
        return f"<step {self.id}, which must be awaited>"

    def __del__(self) -> None:
        if not self._used:
            self._execution.forgotten = self._execution.forgotten or self.id

    def use(self) -> None:
        self._used = True
        self._execution.unawaited.pop(self.id, None)

    def send(self, value: None, /) -> Any:
        return self._drive().send(value)

    def throw(self, *error: Any) -> Any:
        return self._drive().throw(*error)

    def close(self) -> None:
        self._drive().close()

    def _drive(self) -> Generator[Any, None, T]:
        if self._driver is None:
            self.use()
            self._driver = self.__await__()
        return self._driver


class Pending[T](Work[T]):
    """A step. Awaiting it again gives the same result."""

    _outcome: Any = None
    """None, then a future, or the outcome itself if it was at hand."""

    def __init__(
        self, execution: Execution, id: str, frame: Frame, build: Callable[[Frame], Step], convert: Callable[[Any], T]
    ) -> None:
        Work.__init__(self, execution, id)
        self._frame, self._build, self._convert = frame, build, convert

    def gate(self, gate: Gate | Mapping[str, Any] | Callable[[T], object], why: str = "") -> Self:
        """Make the step prove its work. A callable is given the step's result, and `why` says what it wants.

        It passes by returning something true, and may return `(passed, evidence)` or raise to say what is wrong.
        """
        try:
            if self._used:
                raise RuntimeError(f"step {self.id} has started, so it is too late to give it a gate.")
            self._frame = self._frame._replace(gates=(*self._frame.gates, self._read(gate, why)))
        except Exception:
            self.use()
            raise
        return self

    def _read(self, gate: object, why: str) -> Gate | Check:
        if isinstance(gate, Gate):
            return gate
        if isinstance(gate, Mapping):
            return parse_gate(gate)
        if callable(gate):
            return callable_gate(self._execution, gate, why, self._convert)
        advice = f" To run a command, write .gate(gates.command({gate!r}))." if isinstance(gate, str) else ""
        raise TypeError(f"a gate is one of `gates`, a dict or a function, not {type(gate).__name__}.{advice}")

    def __await__(self) -> Generator[Any, None, T]:
        execution = self._execution
        self.use()
        while (branch := execution.admit()) is None:
            yield from execution.loop.create_future()
        if first := self._outcome is None:
            self._outcome = execution.start(self._step(branch.past()))
        outcome: Outcome = self._outcome if type(self._outcome) is Outcome else (yield from self._outcome)
        if first:
            branch.advance(Past(outcome.lineage, (self.id,)))
        else:
            branch.join(Past(outcome.lineage, (self.id,)))
        if outcome.ok:
            return self._convert(outcome.value)
        raise failure(execution.run, outcome.record, self._evidence(outcome), self._place)

    def _step(self, past: Past) -> Step:
        step = self._build(tuple.__new__(Frame, (self.id, past.lineage, past.needs, *self._frame[3:])))
        if self._frame.gates and step.kind != "shell" and ExitCode() in self._frame.gates:
            raise TypeError(f"step {self.id} runs no command, so it can have no exit_code gate.")
        return step

    def _evidence(self, outcome: Outcome) -> Any:
        value = self._execution.run.load(outcome.data)
        return CommandResult(**value) if value and outcome.record.kind == "shell" else value


PLAIN = Frame("", replays_failure=True)


def frame_of(options: Options, secrets: frozenset[str]) -> Frame:
    """All of a frame but its place in the flow. Raises TypeError or ValueError. `secrets` are the flow's."""
    if options.keys() <= {"name"}:
        return PLAIN
    for key in options.keys() - Options.__optional_keys__:
        raise TypeError(f"a step takes no `{key}`.{did_you_mean(key, sorted(Options.__optional_keys__))}")
    granted = options.get("secrets", ())
    granted = [granted] if isinstance(granted, str) else list(granted)
    for name in set(granted) - secrets:
        raise ValueError(f"the flow has no secret `{name}`. Declare it: @flow(secrets=[{name!r}]).")
    timeout = None if options.get("timeout") is None else seconds(options["timeout"], "timeout")
    if timeout is not None and timeout <= 0:
        raise ValueError("`timeout` must be more than 0.")
    return PLAIN._replace(
        attempts=count(options.get("max_iterations", 1), "max_iterations", 1),
        transport=count(options.get("transport_retries", 1), "transport_retries", 0),
        timeout=timeout,
        once=bool(options.get("once")),
        secrets=granted,
    )


def count(value: object, name: str, least: int) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"`{name}` must be a whole number, {least} or more, not {value!r}.")
    return value


def seconds(duration: object, name: str) -> float:
    if isinstance(duration, str):
        return parse_duration(duration)
    amount = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(amount, bool) or not isinstance(amount, int | float) or not abs(amount) <= MAX_SECONDS:
        raise ValueError(f'`{name}` is a number of seconds, a timedelta or text such as "10m", not {duration!r}.')
    return float(amount)
