"""What every form makes of its source: a program that can be described, checked and driven."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
lazy import re

from sluiceway.kernel.errors import Diagnostic, Refusal, did_you_mean
from sluiceway.kernel.tuples import NamedTuple
lazy from sluiceway.kernel.budget import Budget
lazy from sluiceway.kernel.records import RunVerdict
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.steps.site import Site


class Source(NamedTuple):
    """A flow file and the `flows.json` that governs it. A run keeps both, so forms read `text` and never the disk.

    `entry` picks one flow of several in a Python file, as in `flow run file.py:entry`.
    """

    path: Path
    text: str
    entry: str | None = None
    config_path: Path | None = None
    config_text: str | None = None


class Param(NamedTuple):
    """An argument of a flow. `convert` takes a flag's text or a JSON value, and raises ValueError on a wrong one.

    A `switch` is a flag that needs no value.
    """

    name: str
    help: str = ""
    required: bool = True
    default: Any = None
    convert: Callable[[Any], Any] = lambda value: value
    switch: bool = False

    @property
    def flag(self) -> str:
        """`jobId` and `job_id` both give `--job-id`."""
        return "--" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", self.name).replace("_", "-").lower()


class Ending(NamedTuple):
    """How a flow ended. `exit_code` overrides the one that goes with the verdict.

    A failure that has neither a `kind` of its own nor a `step` is put down to every step that failed.
    """

    verdict: RunVerdict
    value: Any = None
    detail: str = ""
    exit_code: int | None = None
    kind: str = ""
    step: str | None = None


class Outline(NamedTuple):
    """A flow's shape, for drawing: each node's kind by its id, and edges as (from, to, label)."""

    nodes: Mapping[str, str]
    edges: Sequence[tuple[str, str, str]]


class Program:
    """Loading one raises a Refusal for whatever is wrong with the file alone.

    `secrets` names the variables that must exist and are masked. `warnings` are about the file alone.
    """

    form: str
    source: Source
    name: str
    description: str = ""
    params: Sequence[Param] = ()
    budget: Budget | None = None
    secrets: Sequence[str] = ()
    warnings: Sequence[Diagnostic] = ()

    def bind(self, given: Mapping[str, Any], state: str | None) -> dict[str, Any]:
        """The arguments of a new run, converted and with their defaults. `state` is where it is asked to start."""
        if state is not None:
            raise Refusal.of("invalid_invocation", f"unexpected `{state}`: only a state machine takes a start state.")
        params = {param.name: param for param in self.params}
        unknown = [
            Diagnostic("input_invalid", f"{self.name} has no argument `{name}`.{did_you_mean(name, params)}")
            for name in given.keys() - params
        ]
        missing = [
            Diagnostic("input_missing", f"{self.name} needs {param.flag}" + (f": {param.help}" if param.help else "."))
            for param in self.params
            if param.required and param.name not in given
        ]
        if unknown or missing:
            raise Refusal(*unknown, *missing)
        return {
            name: _convert(param, given[name]) if name in given else param.default for name, param in params.items()
        }

    def title(self, args: Mapping[str, Any]) -> str:
        """What a run with these arguments is listed as."""
        return self.name

    def workdir(self, cwd: Path, args: Mapping[str, Any]) -> Path:
        """Where a run that is started from `cwd` works."""
        return cwd

    def secret_line(self, name: str) -> int | None:
        """Where the file declares one of its `secrets`."""
        return None

    def validate(self) -> None:
        """Raise a Refusal for what only running the file's top level can find. `flow run` finds that as it goes."""

    def check(self, site: Site) -> list[Diagnostic]:
        """What stands in the way on this machine. It spends nothing."""
        return []

    def describe(self, site: Site) -> dict[str, Any]:
        """Further keys for `flow check --json`."""
        return {}

    def outline(self) -> Outline | None:
        """None if the shape is only known by running."""
        return None

    def drive(self, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
        """Replay the run and carry it on, until it ends or a `Halt` unwinds it. It is not on the main thread."""
        raise NotImplementedError


def _convert(param: Param, value: Any) -> Any:
    try:
        return param.convert(value)
    except ValueError as error:
        raise Refusal.of("input_invalid", f"argument `{param.name}` ({param.flag}): {error}") from None
