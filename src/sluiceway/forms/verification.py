"""A `verification` key: reading its gates, and filling their placeholders."""

import re
import shlex
from collections.abc import Container, Mapping

from msgspec.structs import replace

from sluiceway.forms.documents import Document, Key
from sluiceway.forms.placeholders import fill, names, script
from sluiceway.forms.units import Milliseconds
from sluiceway.kernel.errors import Refusal, did_you_mean
from sluiceway.kernel.values import Json
from sluiceway.steps.gates import (
    GATES,
    ArtifactExists,
    Case,
    Gate,
    Judgement,
    OutputContains,
    RegexMatch,
    SubprocessGate,
)
from sluiceway.steps.results import as_text, readable

_FILLED = {SubprocessGate: "command", OutputContains: "value", RegexMatch: "pattern", ArtifactExists: "path"}
_MAX_SHOWN = 200


def gate_routes(document: Document, *route: Key) -> list[tuple[Key, ...]]:
    """Where each gate is, given where `verification` is. That may be absent, one gate or a list."""
    written = document.at(*route)
    if isinstance(written, list):
        return [(*route, index) for index in range(len(written))]
    return [] if written is None else [route]


def read_gates(document: Document, *route: Key, known: Container[str] = ()) -> list[Gate]:
    """The gates there, vetted. `known` has the names that `fill_gate` will be given. Raises a Refusal."""
    return [read_gate(document, place, known) for place in gate_routes(document, *route)]


def read_gate(document: Document, route: tuple[Key, ...], known: Container[str] = ()) -> Gate:
    written = document.at(*route)
    if not isinstance(written, dict) or "type" not in written:
        message = "a gate is a mapping with a `type`, such as {type: subprocess_gate, command: make test}."
        raise document.refusal(message, *route)
    if (kind := str(written["type"])) not in GATES:
        message = f"there is no gate of type `{kind}`.{did_you_mean(kind, GATES)}"
        raise document.refusal(message, *route, "type", kind="unknown_gate_kind")
    gate = document.convert(GATES[kind], *route)
    if isinstance(gate, SubprocessGate):
        document.convert(Milliseconds | None, *route, "timeoutMs")
    try:
        fill_gate(gate, {name: "x" for name in gate_names(gate) if name in known}).vet()
    except Refusal as refusal:
        fault = refusal.diagnostics[0]
        key = _FILLED.get(type(gate)) or next((key for key in ("schema", "min", "max") if key in written), "type")
        raise document.refusal(fault.message.rstrip(".") + ".", *route, key, kind=fault.kind) from None
    except ValueError as error:
        raise document.refusal(str(error), *route, "command") from None
    return gate


def gate_names(gate: Gate) -> list[str]:
    """The placeholders in a gate."""
    return names(getattr(gate, _FILLED[type(gate)])) if type(gate) in _FILLED else []


def fill_gate(gate: Gate, values: Mapping[str, Json]) -> Gate:
    """A value is text wherever it goes: a variable in a command, and escaped in a pattern."""
    used = {name: as_text(values[name]) for name in gate_names(gate) if name in values}
    if not used:
        return gate
    if isinstance(gate, SubprocessGate):
        safe = script(gate.command, used)
        return _FilledCommand(safe.command, gate.from_output, gate.timeout_ms, safe.values(used))
    if isinstance(gate, OutputContains) and not fill(gate.value, used):
        return _EmptyValue(gate.value)
    if isinstance(gate, RegexMatch):
        used = {name: f"(?:{re.escape(text)})" for name, text in used.items()}
    field = _FILLED[type(gate)]
    return replace(gate, **{field: fill(getattr(gate, field), used)})


class _EmptyValue(OutputContains, tag="output_contains"):
    """Any text contains nothing, so a value that came out empty would prove nothing."""

    def judge(self, case: Case) -> Judgement:
        return False, f"{self.value} is empty, so there is nothing to look for"


class _FilledCommand(SubprocessGate, tag="subprocess_gate"):
    """Its evidence sets the variables too, so that a person or an agent can run the command as it is quoted."""

    values: dict[str, str] = {}  # noqa: RUF012

    def judge(self, case: Case) -> Judgement:
        passed, evidence = super().judge(case)
        short = (f"{name}={shlex.quote(text)}; " for name, text in self.values.items() if len(text) <= _MAX_SHOWN)
        return passed, evidence.replace(self.command, readable("".join(short)) + self.command, 1)

    @property
    def variables(self) -> Mapping[str, str]:
        return self.values

    @property
    def identity(self) -> Json:
        return [super().identity, self.values]
