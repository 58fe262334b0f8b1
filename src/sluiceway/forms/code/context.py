"""`f`: all that a code flow can do."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, NoReturn, Unpack, cast, overload

from sluiceway.forms.code.definition import Definition
from sluiceway.forms.code.endings import declared
from sluiceway.forms.code.execution import Execution
from sluiceway.forms.code.fanout import Fanout
from sluiceway.forms.code.functions import function_step, label_of
from sluiceway.forms.code.models import AgentOptions, Models
from sluiceway.forms.code.pending import Duration, Options, Pending, count, seconds
from sluiceway.forms.code.results import AgentResult, CommandResult, Reply
from sluiceway.forms.python.signatures import signature
from sluiceway.kernel.step import Step
from sluiceway.steps.child import dispatch_step
from sluiceway.steps.frame import Frame
from sluiceway.steps.human import Human, human_step
from sluiceway.steps.sleep import sleep_step
lazy from sluiceway.forms.code import services
lazy from sluiceway.steps.shell import Shell, shell_step

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath]
Schema = Mapping[str, Any]


class Context:
    """Each call names a step, which runs when it is awaited. On resume, a finished step gives its recorded result."""

    def __init__(self, execution: Execution, definition: Definition) -> None:
        self._execution, self._site = execution, execution.site
        self._models = Models(execution, definition)

    @property
    def run_id(self) -> int:
        return self._site.run

    @overload
    def run(
        self, command: Command, *, on_nonzero: Literal["fail"] = ..., env: Mapping[str, str] | None = ...,
        stdin: str | bytes = ..., cwd: StrPath = ..., **options: Unpack[Options],
    ) -> Pending[str]: ...  # fmt: skip
    @overload
    def run(
        self, command: Command, *, on_nonzero: Literal["record"], env: Mapping[str, str] | None = ...,
        stdin: str | bytes = ..., cwd: StrPath = ..., **options: Unpack[Options],
    ) -> Pending[CommandResult]: ...  # fmt: skip
    def run(
        self, command: Command, *, on_nonzero: str = "fail", env: Mapping[str, str] | None = None,
        stdin: str | bytes = "", cwd: StrPath = ".", **options: Unpack[Options],
    ) -> Pending[Any]:  # fmt: skip
        """All of a command's stdout. A string goes to `sh`; a list runs with no shell, so any text is safe in it."""
        if on_nonzero not in ("fail", "record"):
            raise ValueError(f'`on_nonzero` is "fail" or "record", not {on_nonzero!r}.')
        if not isinstance(stdin, str | bytes):
            raise TypeError(f"`stdin` is text or bytes, not {type(stdin).__name__}.")
        argv = (
            [_word(part, "each part of a command") for part in command] if isinstance(command, list | tuple) else None
        )
        script = argv or _text(command, "a command")
        variables = {name: _word(value, f"`{name}` in `env`") for name, value in (env or {}).items()}
        shell = Shell(script, env=variables, stdin=stdin, cwd=os.fspath(cwd), record=on_nonzero == "record")
        convert = (lambda value: CommandResult(**value)) if shell.record else (lambda value: value["stdout"])
        return self._execution.submit("run", lambda frame: shell_step(self._site, frame, shell), options, convert)

    @overload
    def llm(
        self, prompt: str, *, output: None = ..., cli: str | None = ..., model: str | None = ...,
        **options: Unpack[Options],
    ) -> Pending[str]: ...  # fmt: skip
    @overload
    def llm[T](
        self, prompt: str, *, output: type[T], cli: str | None = ..., model: str | None = ...,
        **options: Unpack[Options],
    ) -> Pending[T]: ...  # fmt: skip
    @overload
    def llm(
        self, prompt: str, *, output: Schema, cli: str | None = ..., model: str | None = ...,
        **options: Unpack[Options],
    ) -> Pending[Any]: ...  # fmt: skip
    def llm(
        self, prompt: str, *, output: object = None, cli: str | None = None, model: str | None = None,
        **options: Unpack[Options],
    ) -> Pending[Any]:  # fmt: skip
        """A model's answer: its text, or a value that fits `output`, which is a JSON Schema or a type."""
        return self._models.llm(_text(prompt, "a prompt"), output, cli, model, options)

    @overload
    def agent(
        self, name: str, /, *, task: str, output: None = ..., **options: Unpack[AgentOptions]
    ) -> Pending[AgentResult[None]]: ...
    @overload
    def agent[T](
        self, name: str, /, *, task: str, output: type[T], **options: Unpack[AgentOptions]
    ) -> Pending[AgentResult[T]]: ...
    @overload
    def agent(
        self, name: str, /, *, task: str, output: Schema, **options: Unpack[AgentOptions]
    ) -> Pending[AgentResult[Any]]: ...
    def agent(
        self, label: str = "agent", /, *, task: str, output: object = None, **options: Unpack[AgentOptions]
    ) -> Pending[AgentResult[Any]]:
        """One turn of a coding agent. If a gate fails and attempts are left, the agent is told why and goes on."""
        return self._models.agent(label, _text(task, "an agent's task"), output, options)

    @overload
    def human(
        self, question: str, *, to: str | None = ..., choices: None = ..., details: Literal[False] = ...,
        **options: Unpack[Options],
    ) -> Pending[bool]: ...  # fmt: skip
    @overload
    def human(
        self, question: str, *, to: str | None = ..., choices: Sequence[str], details: Literal[False] = ...,
        **options: Unpack[Options],
    ) -> Pending[str]: ...  # fmt: skip
    @overload
    def human(
        self, question: str, *, to: str | None = ..., choices: Sequence[str] | None = ..., details: Literal[True],
        **options: Unpack[Options],
    ) -> Pending[Reply[bool | str]]: ...  # fmt: skip
    def human(
        self, question: str, *, to: str | None = None, choices: Sequence[str] | None = None, details: bool = False,
        **options: Unpack[Options],
    ) -> Pending[Any]:  # fmt: skip
        """Yes or no, or one of `choices`. `details` adds who answered, and their note. A `timeout` raises one."""
        if choices is not None and (isinstance(choices, str) or not choices):
            raise ValueError(f'`choices` is a list such as ["ship", "hold"], not {choices!r}.')
        offered = [_text(choice, "a choice") for choice in choices or ()]
        human = Human(_text(question, "a question"), to and _text(to, "`to`"), offered)
        human.vet()
        convert = (lambda value: Reply(**value)) if details else (lambda value: value["answer"])
        return self._execution.submit("human", lambda frame: human_step(self._site, frame, human), options, convert)

    def dispatch(
        self, flow: StrPath | Definition, input: Mapping[str, Any] | None = None, **options: Unpack[Options]
    ) -> Pending[Any]:
        """The value of a child run: of a catalog name, a path from this file, or a flow. It must succeed."""
        if not isinstance(input, Mapping | None):
            raise TypeError(f"a child's `input` is a dict of its arguments, not {type(input).__name__}.")
        if isinstance(flow, Definition):
            label, target = flow.name, flow.address(self._site.path)
        else:
            target = _text(_word(flow, "a child flow"), "a child flow")
            label = os.path.basename(target).partition(".")[0] or "dispatch"
        args = dict(input or {})
        return self._execution.submit(label, lambda frame: dispatch_step(self._site, frame, target, args), options)

    @overload
    def step[T](self, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> Pending[T]: ...
    @overload
    def step[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Pending[T]: ...
    def step(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Pending[Any]:
        """The recorded result of `fn(*args, **kwargs)`.

        `name`, `max_iterations` and `once` are the step's, and so is `timeout` unless `fn` takes one.
        """
        if not callable(fn):
            if isinstance(fn, Awaitable) and hasattr(fn, "close"):
                fn.close()
            raise TypeError("f.step takes the function and then its arguments: f.step(fn, x), not f.step(fn(x)).")
        build = partial(function_step, self._execution, fn, args, kwargs)
        return self._execution.submit(label_of(fn), build, _take_options(fn, kwargs) if kwargs else {})

    def map[Item, T](
        self, fn: Callable[[Item], Awaitable[T]], items: Iterable[Item], *, limit: int | None = None,
        name: str | None = None,
    ) -> Fanout[T]:  # fmt: skip
        """`await fn(item)` for each item, at most `limit` at once, with the results in order.

        When one fails, the steps that are running finish and no more start.
        """
        if not callable(fn) or isinstance(items, str):
            raise TypeError("f.map takes a function, and then a list of items.")
        width = None if limit is None else count(limit, "limit", 1)
        # A set's order differs from one process to the next.
        listed = sorted(items, key=repr) if isinstance(items, set | frozenset) else list(items)
        id = self._execution.name(self._execution.branch().scope, name or label_of(fn, "map"))
        return Fanout(self._execution, id, fn, listed, width)

    def sleep(self, duration: Duration | datetime, **options: Unpack[Options]) -> Pending[None]:
        """Wait for so long, or until a moment. It ends on time however often the run is killed and resumed."""
        wait: dict[str, Any] = (
            {"seconds": 0, "since": duration.timestamp()}
            if isinstance(duration, datetime)
            else {"seconds": seconds(duration, "duration")}
        )
        return self._execution.submit("sleep", lambda frame: sleep_step(self._site, frame, **wait), options)

    def now(self, **options: Unpack[Options]) -> Pending[datetime]:
        """The time, in UTC, at which the flow first came here."""

        def build(frame: Frame) -> Step:
            return frame.step(self._site, "now", lambda it: datetime.fromtimestamp(it.run.clock.now(), UTC), None)

        return self._execution.submit("now", build, options)

    def done(
        self,
        verdict: Literal["success", "declined", "step_failed", "needs_human"] = "success",
        detail: str = "",
        *,
        value: object = None,
    ) -> NoReturn:
        """End the flow here. Its `finally` blocks still run."""
        self._execution.branch()
        self._execution.end(declared(self._execution, verdict, str(detail or ""), value))

    @property
    def slack(self) -> services.Slack:
        return cast("services.Slack", self._service("Slack"))

    @property
    def github(self) -> services.GitHub:
        return cast("services.GitHub", self._service("GitHub"))

    @property
    def memory(self) -> services.Memory:
        return cast("services.Memory", self._service("Memory"))

    @property
    def mcp(self) -> services.Mcp:
        return cast("services.Mcp", self._service("Mcp"))

    def _service(self, name: str) -> object:
        return getattr(services, name)(self._execution)

    def _fingerprinted(self) -> None:
        """A function that holds `f` does not depend on how far the run has got."""


def _take_options(fn: Callable[..., object], kwargs: dict[str, Any]) -> Options:
    """Move the step's options out of the function's keywords."""
    takes = signature(fn).keywords
    ours: list[str] = [key for key in ("name", "max_iterations", "once") if key in kwargs]
    for key in ours:
        if key in (takes or ()):
            raise TypeError(
                f"`{key}` is an option of f.step and a parameter of {label_of(fn)} too. "
                f"To pass it to the function, write f.step(functools.partial({label_of(fn)}, {key}=...))."
            )
    if "timeout" in kwargs and takes is not None and "timeout" not in takes:
        ours.append("timeout")
    return cast(Options, {key: kwargs.pop(key) for key in ours})


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise TypeError(f"{what} is text that is not empty, not {value!r:.80}.")
    return value


def _word(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike | int | float):
        raise TypeError(f"{what} is text or a path, not {value!r:.80}.")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
