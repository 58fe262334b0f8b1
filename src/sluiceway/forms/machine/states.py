"""A state machine as it is run. Text still holds its placeholders."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sluiceway.forms.machine.schema import HeaderSpec, StateSpec
from sluiceway.forms.placeholders import Script, fill
from sluiceway.forms.units import parse_duration
from sluiceway.steps.gates import Gate, SubprocessGate

KEEP_WORKING, NEEDS_HELP, FINISH, WAIT_FOR_CHILD = "keep-working", "needs-help", "finish", "wait-for-child"


class Edge(NamedTuple):
    """`choice` is what an agent answers to take it: the target's name, numbered if an earlier edge has that."""

    choice: str
    target: str
    condition: str
    wait: str | None
    gates: Sequence[Gate]

    @property
    def label(self) -> str:
        parts = (self.condition, *(gate.type for gate in self.gates), self.wait and f"wait {self.wait}")
        return ", ".join(filter(None, parts))


class State(NamedTuple):
    name: str
    spec: StateSpec
    prompt: str
    command: Script | None
    gates: Sequence[Gate]
    edges: Sequence[Edge]

    @property
    def ends(self) -> bool:
        return bool(self.spec.end) or self.spec.exit is not None

    @property
    def needs_agent(self) -> bool:
        """Only an agent can follow a prompt, or judge an `if`."""
        return bool(self.prompt) or any(edge.condition for edge in self.edges)

    @property
    def kind(self) -> str:
        return "shell" if self.command else "agent" if self.needs_agent else "state"

    @property
    def idle(self) -> bool:
        """Whether it only ever hands on, at once and without limit."""
        if self.kind != "state" or not self.edges or self.spec.max_visits:
            return False
        return not (self.spec.wait or self.gates or self.edges[0].wait or self.edges[0].gates)

    def edge(self, choice: str) -> Edge | None:
        return next((edge for edge in self.edges if edge.choice == choice), None)

    def file_gates(self, choice: str) -> list[Gate]:
        """The gates on the way out by this edge whose verdicts can change with the workspace."""
        edge = self.edge(choice)
        return [gate for gate in (*self.gates, *(edge.gates if edge else ())) if isinstance(gate, SubprocessGate)]


class Machine(NamedTuple):
    """`version` is the dialect, 1 or 2."""

    version: int
    header: HeaderSpec
    states: Mapping[str, State]

    @property
    def starts(self) -> list[str]:
        return [name for name, state in self.states.items() if state.spec.start]

    def delay(self, edge: Edge | None, target: State, values: Mapping[str, str]) -> float:
        """Seconds to wait on the way into a state. In V1 an edge's wait replaces the state's, and in V2 they add up."""
        waits = [wait for wait in (edge.wait if edge else None, target.spec.wait) if wait is not None]
        return sum(parse_wait(fill(wait, values)) for wait in (waits[:1] if self.version == 1 else waits))


def parse_wait(text: str) -> float:
    """Raises ValueError."""
    seconds = parse_duration(text)
    if "." in text:
        raise ValueError(f"`{text}` has a fraction. Write a wait in whole units, such as 90s or 1h 30m.")
    return seconds
