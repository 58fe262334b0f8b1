"""The shape of a flow or a run, and its text in Mermaid."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sluiceway.control.kept import kept_source
from sluiceway.forms.load import load
from sluiceway.forms.program import Outline, Program
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.history import StepLog
from sluiceway.views.status import PENDING, Status
from sluiceway.views.watch import Look
from sluiceway.views.wording import one_line

COLOURS = {
    "good": ("#e3f6ec", "#12794a"),
    "bad": ("#fdeaea", "#c22a2a"),
    "busy": ("#e6efff", "#1f5fd6"),
    "urgent": ("#fff3d6", "#9a5b00"),
    "patient": ("#f0eaff", "#6b46c1"),
    "quiet": ("#f6f7f9", "#667085"),
}
"""Each tone's fill and ink, where no style sheet says otherwise."""


class Node(NamedTuple):
    """`step` is the step that it stands for: of a state, the latest."""

    kind: str
    status: Status | None = None
    step: str | None = None

    @property
    def caption(self) -> str:
        return " · ".join(filter(None, [self.kind, self.status and self.status.word]))


class Graph(NamedTuple):
    """An edge is (from, to, label)."""

    title: str
    nodes: Mapping[str, Node]
    edges: Sequence[tuple[str, str, str]]


def of_flow(program: Program) -> Graph:
    if (outline := program.outline()) is None:
        message = "a code flow has no shape until it runs. Run it, and then draw the run: flow graph ID"
        raise Refusal.of("no_outline", message, file=str(program.source.path))
    return Graph(program.name, {name: Node(kind) for name, kind in outline.nodes.items()}, outline.edges)


def of_run(look: Look, logs: Sequence[StepLog] | None = None) -> Graph:
    """A state machine's states, or else the run's steps, or only `logs` of them. No code of the flow is run."""
    if outline := _states(look):
        latest = {log.id.rpartition("#")[0]: log for log in look.logs}
        nodes = {}
        for name, kind in outline.nodes.items():
            log = latest.get(name)
            status = look.status if name == look.summary.state else look.status_of(log) if log else PENDING
            nodes[name] = Node(kind, status, log.id if log else None)
        return Graph(look.summary.flow, nodes, outline.edges)
    logs = look.logs if logs is None else logs
    nodes = {log.id: Node(log.kind, look.status_of(log), log.id) for log in logs}
    return Graph(look.summary.flow, nodes, [(need, log.id, "") for log in logs for need in log.needs if need in nodes])


def _states(look: Look) -> Outline | None:
    if look.summary.form == "machine" and look.history.began:
        with suppress(Refusal):  # Its secrets stay sealed, and it may not parse without them.
            return load(kept_source(look.summary.path, look.history.began, {})).outline()
    return None


def mermaid(graph: Graph) -> str:
    ids = {name: f"n{number}" for number, name in enumerate(graph.nodes)}
    lines = ["flowchart LR"]
    for name, node in graph.nodes.items():
        label = f'"{_quoted(name)}<br>{_quoted(node.caption)}"'
        shape = f"([{label}])" if node.kind == "end" else f"({label})"
        lines.append(f"  {ids[name]}{shape}" + (f":::{node.status.tone}" if node.status else ""))
    for source, target, label in graph.edges:
        lines.append(f"  {ids[source]} -->" + (f'|"{_quoted(label)}"|' if one_line(label) else "") + f" {ids[target]}")
    tones = {node.status.tone for node in graph.nodes.values() if node.status}
    lines += [
        f"  classDef {tone} fill:{fill},stroke:{ink},color:{ink}"
        for tone, (fill, ink) in COLOURS.items()
        if tone in tones
    ]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Mermaid reads HTML, Markdown, icons, maths and even `direction` in a label, so what begins one is spelt out."""
    return re.sub(
        r"""["#$%&*:;<>@\\`|~\[\]]|\b_|_\b|(?<=direction) |^[-+]|(?<=^\d)[.)]""",
        lambda found: f"#{ord(found[0])};",
        one_line(text, 80),
    )
