"""What a form says of an `llm` or `agent` step: who answers, what is asked, and what the agent may do."""

from pathlib import Path, PurePath
from typing import Any, Literal, NamedTuple

from sluiceway.kernel.errors import Refusal, did_you_mean
from sluiceway.steps.workspace.policy import Permissions, Policy
lazy from sluiceway.steps.site import Site

Mode = Literal["read-only", "workspace-write", "full-auto", "danger-full-access", "yolo"]
Thinking = Literal["none", "minimal", "low", "medium", "high", "xhigh"]
type Schema = dict[str, Any] | bool

_DEFAULT_MODELS = {"claude": "claude-opus-5"}


class Choice(NamedTuple):
    """The `cli` and `model` that a step, a named agent or a flow declares."""

    cli: str | None = None
    model: str | None = None


class Model(NamedTuple):
    """Who answers a step. A `name` of None leaves the model to the CLI.

    `cli` is as it was written. If it is a relative path it starts at `folder`, that of the file which declared it.
    """

    cli: str
    name: str | None = None
    source: str = "step"
    folder: Path = Path()


class Llm(NamedTuple):
    """One question. With an `output` schema the step's value is the parsed answer, and otherwise its text."""

    model: Model
    prompt: str
    output: Schema | None = None


class Agent(NamedTuple):
    """One turn of work. `session` is a conversation to continue.

    With `leaves_jobs`, what it starts in the background outlives a turn that ends well, unless a sandbox holds it.
    """

    model: Model
    prompt: str
    output: Schema | None = None
    policy: Policy = Policy()
    mode: Mode = "workspace-write"
    thinking: Thinking | None = None
    fast: bool = False
    session: str | None = None
    leaves_jobs: bool = False

    @property
    def confined(self) -> bool:
        """Whether it asks for a sandbox. Declared permissions hold in every mode."""
        return self.mode not in ("danger-full-access", "yolo") or self.policy.permissions != Permissions()


_UNSAID = Choice()


def resolve(
    site: Site, step: Choice, named: Choice = _UNSAID, flow: Choice = _UNSAID, *, fallback: str | None = None
) -> Model:
    """The first `cli` and `model` of the step, its named agent, its flow and `flows.json`. Raises a Refusal."""
    choices = {"step": step, "named": named, "flow": flow, "project": Choice(site.config.cli)}
    source, cli = next(((source, said.cli) for source, said in choices.items() if said.cli), ("default", fallback))
    if not cli:
        message = (
            "no `cli` says who answers. Set one, such as `claude` or `codex`, on the step, the flow or flows.json."
        )
        raise Refusal.of("cli_unresolved", message)
    # A flow's model goes with the flow's CLI, and would mean nothing to another that a step picks.
    inherited = flow.model if cli == (flow.cli or site.config.cli or fallback) else None
    name = step.model or named.model or inherited or _DEFAULT_MODELS.get(PurePath(cli).name)
    allowed = site.config.models
    if allowed is not None and name is not None and name not in allowed:
        message = f"`models` in {site.config_path} does not allow `{name}`.{did_you_mean(name, allowed)}"
        raise Refusal.of("model_unknown", message)
    declared_in = site.config_path if source == "project" and site.config_path else site.path
    return Model(cli, name, source, declared_in.parent)
