"""What `validate` and `check` share: each flow is judged, whatever became of the others."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sluiceway.cli import console
from sluiceway.control.locate import locate
from sluiceway.forms.load import load
from sluiceway.forms.program import Program
from sluiceway.kernel.errors import Diagnostic, Refusal

type Findings = tuple[Sequence[Diagnostic], dict[str, Any]]
"""Diagnostics, and further keys for the JSON."""


def inspect(flows: Sequence[str], as_json: bool, praise: str, examine: Callable[[Program], Findings]) -> int:
    documents = []
    for flow in flows:
        try:
            with console.reserved():
                program = load(locate(flow, os.environ, Path.cwd()))
                program.validate()
                diagnostics, more = examine(program)
            more = {"name": program.name, "form": program.form, **more}
        except Refusal as refusal:
            diagnostics, more = refusal.diagnostics, {}
        ok = all(diagnostic.severity == "warning" for diagnostic in diagnostics)
        documents.append({"ok": ok, "path": flow, **more, "diagnostics": [it.as_json() for it in diagnostics]})
        console.warn(*diagnostics)
        if ok and not as_json:
            console.say(praise if len(flows) == 1 else f"{flow}: {praise}")
    ok = all(document["ok"] for document in documents)
    if as_json:
        everything = [diagnostic for document in documents for diagnostic in document["diagnostics"]]
        console.emit(documents[0] if len(flows) == 1 else {"ok": ok, "flows": documents, "diagnostics": everything})
    return 0 if ok else 2
