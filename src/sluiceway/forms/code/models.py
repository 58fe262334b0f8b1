"""`f.llm` and `f.agent`. What they stand on is slow to import, so only a flow that calls them pays for it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast, get_args

import msgspec

from sluiceway.forms.code.definition import Definition
from sluiceway.forms.code.execution import Execution
from sluiceway.forms.code.pending import Options, Pending
from sluiceway.forms.code.results import AgentResult
from sluiceway.forms.code.shapes import Shape
from sluiceway.kernel.errors import did_you_mean
from sluiceway.steps.agents.spec import Agent, Choice, Llm, Mode, Model, Thinking, resolve
from sluiceway.steps.workspace.policy import Permissions, Policy, Recovery
lazy from sluiceway.steps.agents.steps import agent_step, llm_step


class AgentOptions(Options, total=False):
    """`workspace` is the folder that it works in, and may end in `: readonly`. `resume` is a session to continue."""

    cli: str | None
    model: str | None
    workspace: str | os.PathLike[str]
    worktree: bool
    permissions: Mapping[str, Any]
    recovery_mode: Recovery
    mode: Mode
    thinking: Thinking | None
    fast: bool
    resume: str | None


class Models:
    def __init__(self, execution: Execution, definition: Definition) -> None:
        self._execution, self._site = execution, execution.site
        self._default = Choice(definition.cli, definition.model)

    def llm(self, prompt: str, output: object, cli: str | None, model: str | None, options: Options) -> Pending[Any]:
        shape = Shape(output)
        llm = Llm(self._model(cli, model), prompt, shape.schema)
        return self._execution.submit(
            "llm", lambda frame: llm_step(self._site, shape.guard(frame), llm), options, shape.build
        )

    def agent(self, label: str, task: str, output: object, options: AgentOptions) -> Pending[AgentResult[Any]]:
        for key in options.keys() - AgentOptions.__optional_keys__:
            raise TypeError(f"f.agent takes no `{key}`.{did_you_mean(key, ['task', *AgentOptions.__annotations__])}")
        shape = Shape(output)
        agent = Agent(
            self._model(options.get("cli"), options.get("model")),
            task,
            shape.schema,
            _policy(options),
            _one_of(options, "mode", Mode) or "workspace-write",
            _one_of(options, "thinking", Thinking),
            bool(options.get("fast")),
            options.get("resume"),
        )
        return self._execution.submit(
            label,
            lambda frame: agent_step(self._site, shape.guard(frame, "output"), agent),
            cast(Options, {key: value for key, value in options.items() if key in Options.__optional_keys__}),
            lambda value: AgentResult(**value | {"output": shape.build(value["output"])}),
        )

    def _model(self, cli: str | None, model: str | None) -> Model:
        return resolve(self._site, Choice(cli and os.fspath(cli), model), flow=self._default)


def _policy(options: AgentOptions) -> Policy:
    workspace = os.fspath(options.get("workspace") or ".")
    folder, _, access = workspace.rpartition(":")
    if access.strip() not in ("readonly", "readwrite"):
        folder, access = workspace, ""
    return Policy(
        Path(folder.strip()),
        _one_of(options, "recovery_mode", Recovery) or "reset",
        _permissions(options.get("permissions") or {}),
        read_only=access.strip() == "readonly",
        worktree=bool(options.get("worktree")),
    )


def _permissions(given: Mapping[str, Any]) -> Permissions:
    """The keys are those of a step file, or their snake_case spellings."""
    spellings = dict(zip(Permissions.__struct_fields__, Permissions.__struct_encode_fields__, strict=True))
    if not isinstance(given, Mapping):
        raise TypeError(f'`permissions` is a dict such as {{"file_globs": ["src/**"]}}, not {given!r:.80}.')
    for key in given.keys() - spellings.keys() - set(spellings.values()):
        raise ValueError(f"`permissions` has no `{key}`.{did_you_mean(str(key), spellings)}")
    try:
        return msgspec.convert({spellings.get(key, key): value for key, value in given.items()}, Permissions)
    except msgspec.ValidationError as error:
        raise ValueError(f"in `permissions`: {error}") from None


def _one_of(options: Mapping[str, object], key: str, choices: object) -> Any:
    if (value := options.get(key)) is not None and value not in get_args(choices):
        raise ValueError(f"`{key}` cannot be {value!r}.{did_you_mean(str(value), get_args(choices))}")
    return value
