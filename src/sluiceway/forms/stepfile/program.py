"""A step file as a program. What runs or checks its steps is imported only then, so that validating is quick."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sluiceway.forms.documents import Document
from sluiceway.forms.program import Ending, Outline, Program, Source
from sluiceway.forms.stepfile.plan import Plan, read_plan
from sluiceway.forms.stepfile.spec import Trigger
from sluiceway.kernel.errors import Diagnostic
lazy from sluiceway.forms.stepfile.driver import drive
lazy from sluiceway.forms.stepfile.preflight import check, describe
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.steps.site import Site


def load(source: Source, document: Document) -> Program:
    return StepFileProgram(source, read_plan(document))


class StepFileProgram(Program):
    form = "stepfile"

    def __init__(self, source: Source, plan: Plan) -> None:
        self.source, self.plan = source, plan
        self.name = plan.header.name or source.path.stem.removesuffix(".flow")
        self.description = plan.header.description
        self.params, self.budget, self.warnings = plan.params, plan.budget, [*plan.warnings, *_cut_short(plan, source)]
        self.secrets = sorted({name for entry in plan.entries.values() for name in entry.spec.secrets})
        self.triggers: Sequence[Trigger] = plan.header.triggers

    def secret_line(self, name: str) -> int:
        entry = next(entry for entry in self.plan.entries.values() if name in entry.spec.secrets)
        return self.plan.document.line(*entry.route, "secrets", entry.spec.secrets.index(name))

    def check(self, site: Site) -> list[Diagnostic]:
        return check(self.plan, site)

    def describe(self, site: Site) -> dict[str, Any]:
        return describe(self.plan, site)

    def outline(self) -> Outline:
        entries = self.plan.entries.values()
        edges = [(need, entry.id, "") for entry in entries for need in entry.needs]
        return Outline({entry.id: entry.kind for entry in entries}, edges)

    def drive(self, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
        return drive(self.plan, run, site, args)


def _cut_short(plan: Plan, source: Source) -> Iterator[Diagnostic]:
    """`prompt: Fix issue #12` is valid YAML, and asks only to fix `issue`."""
    lines = source.text.split("\n")
    for entry in plan.entries.values() if re.search(r" #\w", source.text) else ():
        for key in entry.spec.texts:
            text, line = getattr(entry.spec, key), plan.document.line(*entry.route, key)
            if text and (lost := re.match(r" +(#\w.*)", lines[line - 1].partition(f"{key}: {text}")[2])):
                message = f"YAML takes `{lost[1]}` for a comment. If it is part of `{key}`, put the value in quotes."
                yield Diagnostic("text_cut_short", message, "warning", entry.id, str(source.path), line)
