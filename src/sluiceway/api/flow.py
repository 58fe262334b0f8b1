"""The `@flow` decorator, and running a code flow from Python."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import update_wrapper
from typing import Any, Concatenate, NamedTuple, Unpack, overload

from sluiceway.forms.code.definition import Definition, Header, stop_if_loading
lazy from sluiceway.api.runs import Runs
lazy from sluiceway.forms.code.context import Context
lazy from sluiceway.kernel.records import RunVerdict
lazy from sluiceway.kernel.waiting import Question


class RunResult[T](NamedTuple):
    """`message` is what `flow run` would have said of anything but a success, and `questions` are the open ones."""

    id: int
    verdict: RunVerdict | None
    value: T | None
    exit_code: int
    message: str
    questions: Sequence[Question]

    @property
    def ok(self) -> bool:
        return self.verdict == "success"

    def __bool__(self) -> bool:
        return self.ok


class CodeFlow[**P, T](Definition):
    """A flow. Its runs are in the same store as those of the `flow` command, which can show, answer and resume them."""

    def __init__(self, fn: Callable[Concatenate[Context, P], Coroutine[Any, Any, T]], **header: Unpack[Header]) -> None:
        super().__init__(fn, **header)
        update_wrapper(self, fn)

    def __repr__(self) -> str:
        return f"<flow {self.name}>"

    def __call__(self, f: Context, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        """From another flow: do this one's steps as part of that run."""
        if not hasattr(f, "dispatch"):
            raise TypeError(f"to run this flow, call {self.entry}.run(...) or await {self.entry}.run_async(...).")
        return self.fn(f, *args, **kwargs)

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> RunResult[T]:
        """Run it here, until it ends or needs a person. Raises a Refusal for wrong arguments."""
        return _runs(self).start(args, kwargs)

    async def run_async(self, /, *args: P.args, **kwargs: P.kwargs) -> RunResult[T]:
        """As `run`, without blocking the event loop. Cancelling it interrupts the run, which can be resumed."""
        runs = _runs(self)
        return await runs.aside(lambda: runs.start(args, kwargs))

    def resume(
        self, run: int, *, redo: Sequence[str] = (), keep: Sequence[str] = (), set: Mapping[str, Any] | None = None
    ) -> RunResult[T]:
        """Carry a run on with the flow as it is now. The options are `flow resume`'s --from, --keep and --set."""
        return _runs(self).resume(run, redo, keep, set or {})

    async def resume_async(
        self, run: int, *, redo: Sequence[str] = (), keep: Sequence[str] = (), set: Mapping[str, Any] | None = None
    ) -> RunResult[T]:
        runs = _runs(self)
        return await runs.aside(lambda: runs.resume(run, redo, keep, set or {}))

    def answer(
        self, run: int, answer: bool | str, *, question: str | None = None, note: str = "", by: str | None = None
    ) -> None:
        """Record an answer, as `flow answer` does. `question` picks one of several."""
        _runs(self).answer(run, answer, question, note, by)


class Decorator:
    def __init__(self, header: Header) -> None:
        self._header = header

    def __call__[**P, T](self, fn: Callable[Concatenate[Context, P], Coroutine[Any, Any, T]], /) -> CodeFlow[P, T]:
        return CodeFlow(fn, **self._header)


@overload
def flow[**P, T](fn: Callable[Concatenate[Context, P], Coroutine[Any, Any, T]], /) -> CodeFlow[P, T]: ...
@overload
def flow(called: str = ..., /, **header: Unpack[Header]) -> Decorator: ...
def flow(first: Any = None, /, **header: Unpack[Header]) -> Any:
    """Make `async def name(f, ...)` a flow: `@flow`, or `@flow(cli="claude", budget="$5/run")`."""
    if first is None or isinstance(first, str):
        return Decorator({**header, "name": first} if first else header)
    return CodeFlow(first, **header)


def _runs(flow: Definition) -> Runs:
    """Defining a flow does not need the runner, and should not wait for it to be imported."""
    stop_if_loading()

    return Runs(flow)
