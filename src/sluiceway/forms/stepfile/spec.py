"""The keys of a step file. The reader and the JSON Schema for editors are both made from these types."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from sluiceway.forms.units import MAX_SECONDS, Milliseconds
from sluiceway.steps.agents.spec import Mode, Thinking
from sluiceway.steps.workspace.policy import Permissions, Recovery

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
Schema = dict[str, Any] | bool


class Keys(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class Binding(Keys):
    """The output of `step`, or the part of it that `path` leads to."""

    step: Text
    path: tuple[str | Count, ...] = ()


class MemoryBudget(Keys):
    """`maxTokensIn` bounds the notes that are shown. Recall calls no model, so the other limits are always met."""

    max_tokens_in: Count | None = None
    max_tokens_out: Count | None = None
    max_dollars: str | float | None = None


class Memory(Keys):
    """Shows the step the notes that best match `query`: the flow's, or this agent's."""

    scope: Literal["script", "agent"]
    query: Text
    budget: MemoryBudget = field(default_factory=MemoryBudget)


class Requirements(Keys):
    """Hints for placing a step in a cloud. They change nothing here."""

    execution: Literal["batch", "interactive"] | None = None
    workspace: bool | None = None
    network: bool | None = None
    expected_duration_ms: Count | None = None
    preference: Literal["cost", "latency", "reliability", "balanced"] | None = None


class Backoff(Keys):
    """The delay between attempts."""

    initial_backoff_ms: Annotated[int, Meta(ge=0, le=MAX_SECONDS * 1000)] = 100
    max_backoff_ms: Annotated[int, Meta(ge=0, le=MAX_SECONDS * 1000)] = 60_000
    multiplier: Annotated[float, Meta(ge=1, le=1000)] = 2
    jitter_percent: Annotated[float, Meta(ge=0, le=100)] = 20
    max_transport_retries: Count | None = None


class Surface(Keys):
    surface: Text


class Stream(Keys):
    stream: Text


class Surfaces(Keys):
    """What the agent writes. Steps that share any of these take turns."""

    workspace: tuple[Surface, ...] = ()
    streams: tuple[Stream, ...] = ()
    external: tuple[Text, ...] = ()


class StepSpec(Keys, kw_only=True):
    kind: ClassVar[str]
    """What the journal calls it."""
    texts: ClassVar[tuple[str, ...]] = ()
    """The keys in which placeholders are filled."""

    id: Annotated[str, Meta(min_length=1, max_length=200)]
    depends_on: tuple[Text, ...] = ()
    verification: Any = None
    max_iterations: Annotated[int, Meta(ge=1)] = 1
    transport_retries: Count = 1
    retry: Backoff | None = None
    timeout_ms: Milliseconds | None = None
    once: bool = False
    secrets: tuple[Annotated[str, Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*$")], ...] = ()
    requirements: Requirements | None = None


class BoundSpec(StepSpec, kw_only=True):
    input: dict[str, Binding] | None = None


class WorkSpec(BoundSpec, kw_only=True, tag_field="type"):
    memory: Memory | None = None


class ShellSpec(WorkSpec, kw_only=True, tag="deterministic"):
    """Runs `command` with sh. With `onNonZero: record`, an exit code above 0 is a result and no failure."""

    kind = "shell"
    texts = ("command", "cwd")

    command: Text
    cwd: Text | None = None
    on_non_zero: Literal["fail", "record"] = "fail"
    lease_ms: Annotated[int, Meta(gt=0, le=900_000)] | None = field(default=None, name="lease_ms")


class ModelSpec(WorkSpec, kw_only=True):
    cli: Text | None = None
    model: Text | None = None
    output: Schema | None = None


class LlmSpec(ModelSpec, kw_only=True, tag="llm"):
    """Asks a model one question. `output` is a JSON Schema for the answer."""

    kind = "llm"
    texts = ("prompt",)

    prompt: Text


class AgentSpec(ModelSpec, kw_only=True, tag="agent"):
    """Has a coding agent do `instruction` in the workspace. `output` is a JSON Schema for its answer."""

    kind = "agent"
    texts = ("instruction", "cwd", "resume")

    instruction: Text
    agent: Text | None = None
    cwd: Text | None = None
    resume: Text | None = None
    transport: Literal["direct"] = "direct"
    recovery_mode: Recovery = "reset"
    surfaces: Surfaces = field(default_factory=Surfaces)
    permissions: Permissions = Permissions()
    mode: Mode | None = None
    thinking: Thinking | None = None
    fast: bool = False
    worktree: bool = False


class HumanSpec(BoundSpec, kw_only=True, tag_field="type", tag="human"):
    """Parks until a person answers. With no `choices` the answer is yes or no, and no skips all that follows."""

    kind = "human"
    texts = ("question", "to")

    question: Text
    to: Text | None = None
    choices: tuple[str, ...] = ()


class DispatchSpec(StepSpec, kw_only=True, tag_field="type", tag="dispatch"):
    """Runs another flow, by catalog name or path. `input` holds its arguments: values or bindings."""

    kind = "dispatch"
    texts = ("flow",)

    flow: Text
    input: dict[str, Any] | None = None


class HelperSpec(BoundSpec, kw_only=True):
    """Has no `type`, and calls one verb of one provider. An argument is a value or a binding."""

    slack: dict[str, Any] | None = None
    github: dict[str, Any] | None = None
    memory: dict[str, Any] | None = None
    mcp: dict[str, dict[str, Any]] | None = None
    output: Schema | None = None


TYPES: dict[str, type[StepSpec]] = {
    str(spec.__struct_config__.tag): spec for spec in (ShellSpec, LlmSpec, AgentSpec, HumanSpec, DispatchSpec)
}
PROVIDERS = ("slack", "github", "memory", "mcp")


class NamedAgent(Keys):
    """A `cli` and `model` that agent steps share by name."""

    cli: Text
    model: Text


class Trigger(Keys):
    """Starts the flow on an event of `eventType` whose payload holds `pattern`."""

    id: Text
    executor: Text
    event_type: Text | None = None
    pattern: dict[str, Any] | None = None
    dedupe_key_template: Text | None = None
    stale_after_ms: Milliseconds | None = None


class StepFile(Keys, kw_only=True):
    """A Sluiceway step file. Steps start as soon as those that they depend on have passed."""

    editor_schema: str | None = field(default=None, name="$schema")
    version: Literal["0.1.0"]
    name: Text | None = None
    description: str = ""
    args: Any = None
    cli: Text | None = None
    model: Text | None = None
    mode: Mode = "workspace-write"
    agents: dict[str, NamedAgent] = field(default_factory=dict)
    budget: Any = None
    triggers: tuple[Trigger, ...] = ()
    steps: Annotated[list[Any], Meta(min_length=1)]
