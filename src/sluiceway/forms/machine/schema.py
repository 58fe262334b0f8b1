"""What a state machine's file may hold."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from sluiceway.steps.agents.spec import Mode, Thinking

type Count = Annotated[int, Meta(ge=1)]
type Text = Annotated[str, Meta(min_length=1)]


class _Part(Struct, forbid_unknown_fields=True, frozen=True, rename="camel"):
    pass


class HeaderSpec(_Part, frozen=True):
    """The mapping under `flow`."""

    name: Text
    description: str = ""
    version: int | None = None
    path: str = "."
    args: Any = None
    cli: Text | None = None
    model: Text | None = None
    mode: Mode = "workspace-write"
    thinking: Thinking | None = None
    fast: bool = False
    secrets: list[Text] = []
    budget: Any = None
    max_visits: Count | None = None
    max_turns: Count = 20


class TransitionSpec(_Part, frozen=True):
    go: Text
    condition: str = field(default="", name="if")
    wait: str | None = None
    verification: Any = None


class StateSpec(_Part, frozen=True):
    """Any other top-level mapping."""

    start: bool = False
    end: bool | None = None
    exit: Annotated[int, Meta(ge=0, le=63)] | None = None
    prompt: str = ""
    run: Text | None = None
    wait: str | None = None
    transitions: list[TransitionSpec] = []
    verification: Any = None
    mode: Mode | None = None
    thinking: Thinking | None = None
    fast: bool | None = None
    max_visits: Count | None = None
    max_turns: Count | None = None
    max_iterations: Count | None = None
    timeout_ms: Count | None = None
