"""A code flow as a program."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from sluiceway.forms.code.definition import Definition, definitions, pick
from sluiceway.forms.program import Ending, Program, Source
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.values import decode, encode
lazy from sluiceway.forms.code.context import Context
lazy from sluiceway.forms.code.endings import conclude
lazy from sluiceway.forms.code.execution import Execution
lazy from sluiceway.forms.code.preflight import obstacles
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.steps.site import Site


class _Flows(list[Definition]):
    """A list that can be held weakly."""


# While a file's flows are in use it is not run again, or parent and children would each have their own classes.
_in_use: WeakValueDictionary[tuple[Path, str], _Flows] = WeakValueDictionary()
_lock = threading.RLock()


def load(source: Source) -> Program:
    with _lock:
        flows = _in_use.get((source.path, source.text))
        if flows is None:
            flows = _Flows(definitions(source))
            if source.entry is None or len(flows) > 1:
                _in_use[source.path, source.text] = flows
    return CodeProgram(pick(flows, source), source, flows)


class CodeProgram(Program):
    form = "code"

    def __init__(self, definition: Definition, source: Source, siblings: object = None) -> None:
        """`siblings` is only held, to keep the file's flows in use."""
        self._definition, self._siblings = definition, siblings
        self.source = source
        self.name, self.description = definition.name, definition.description
        self.params, self.budget, self.secrets = definition.params, definition.budget, definition.secrets

    def check(self, site: Site) -> list[Diagnostic]:
        return obstacles(site, self._definition)

    def drive(self, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
        # An edit may have added or removed a parameter since the run began.
        for param in self.params:
            if param.required and param.name not in args:
                message = f"run {site.run} began before {self.name} needed `{param.name}`. Give it a default."
                raise Refusal.of("input_missing", message, file=str(self.source.path))
        kept = encode({param.name: args[param.name] for param in self.params if param.name in args})
        while True:
            execution = Execution(run, site, self._definition.fn)
            body = self._definition.fn(Context(execution, self._definition), **decode(kept))
            if (ending := conclude(execution, body)) is not None:
                return ending
