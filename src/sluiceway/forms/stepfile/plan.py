"""Reads a step file into a plan: each step with its gates, and the steps that it needs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from sluiceway.forms.documents import MAX_FAULTS, Document
from sluiceway.forms.placeholders import read_params
from sluiceway.forms.program import Param
from sluiceway.forms.stepfile.entries import UNSUPPORTED, Entry, EntryReader
from sluiceway.forms.stepfile.spec import StepFile, Trigger
from sluiceway.forms.stepfile.spelling import respell
from sluiceway.forms.units import parse_budget
from sluiceway.kernel.budget import Budget
from sluiceway.kernel.cycles import find_cycle
from sluiceway.kernel.errors import Diagnostic, Refusal

_NOT_OURS = {
    "communication": "agents do not chat with each other here. Pass results from step to step with `input`.",
    "workspace": "there are no relayfile mounts here. Steps share the run's folder: limit an agent with `permissions`.",
    "tools": "there are no relayfile mounts to grant here. Limit an agent with `permissions`.",
    "plugins": "plugins do not run here. Reach their tools with an `mcp` step.",
}
EVENT_FIELD = re.compile(r"\{\{\s*(event\.type|payload(\.[^\s.{}]+)+)\s*\}\}")


class Plan(NamedTuple):
    """`document` is in the usual spelling, and `entries` are by id, in the file's order."""

    document: Document
    header: StepFile
    params: Sequence[Param]
    budget: Budget | None
    entries: Mapping[str, Entry]
    warnings: Sequence[Diagnostic]


def read_plan(document: Document) -> Plan:
    """Raises a Refusal with what is wrong, in the file's order."""
    if not isinstance(document.data, dict):
        raise document.refusal("this is no flow. A step file has `version` and `steps`: see `flow new`.")
    document = respell(document)
    for key in document.data:
        if key in _NOT_OURS:
            raise document.refusal(f"`{key}` is not supported: {_NOT_OURS[key]}", key, kind=UNSUPPORTED)
    header = document.convert(StepFile)
    params = read_params(document, "args")
    faults, budget, entries = _Faults(), None, dict[str, Entry]()
    with faults.gather():
        budget = _read_budget(document, header.budget)
    with faults.gather():
        _vet_triggers(document, header.triggers)
    reader = EntryReader(document, header, [param.name for param in params])
    for index in range(len(header.steps)):
        with faults.gather():
            entry = reader.read(index)
            entries[entry.id] = entry
    faults.refuse()
    _refuse_cycles(document, entries)
    unused = [
        document.diagnostic(message, "args", param.name, kind="unused_argument", severity="warning")
        for param in params
        if param.name not in reader.used and (message := f"no step uses {{{{{param.name}}}}}. Use it, or remove it.")
    ]
    return Plan(document, header, params, budget, entries, [*unused, *reader.warnings])


class _Faults(list[Diagnostic]):
    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.extend(refusal.diagnostics)
            if len(self) >= MAX_FAULTS:
                self.refuse()

    def refuse(self) -> None:
        if self:
            raise Refusal(*sorted(dict.fromkeys(self), key=lambda fault: fault.line or 0)) from None


def _read_budget(document: Document, written: Any) -> Budget | None:
    try:
        return None if written in (None, {}) else parse_budget(written)
    except ValueError as error:
        raise document.refusal(str(error), "budget", kind="budget_syntax_invalid") from None


def _vet_triggers(document: Document, triggers: Sequence[Trigger]) -> None:
    seen = set()
    for index, trigger in enumerate(triggers):
        if trigger.id in seen:
            raise document.refusal(f"two triggers have the id `{trigger.id}`. Rename one.", "triggers", index, "id")
        seen.add(trigger.id)
        if "{{" in EVENT_FIELD.sub("", trigger.dedupe_key_template or ""):
            message = "`dedupeKeyTemplate` can hold only {{event.type}} and paths such as {{payload.issue.id}}."
            raise document.refusal(message, "triggers", index, "dedupeKeyTemplate")


def _refuse_cycles(document: Document, entries: Mapping[str, Entry]) -> None:
    if all(entries[need].position < entry.position for entry in entries.values() for need in entry.needs):
        return
    if cycle := find_cycle({entry.id: list(entry.needs) for entry in entries.values()}):
        shown = " -> ".join(cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-10:]])
        message = f"these steps wait for each other in a cycle: {shown}. Remove one of the dependencies."
        raise document.refusal(message, *entries[cycle[0]].needs[cycle[1]])
