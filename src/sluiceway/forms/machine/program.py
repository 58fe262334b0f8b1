"""A state machine's file as a program."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sluiceway.forms.documents import Document
from sluiceway.forms.machine.reading import Reader
from sluiceway.forms.placeholders import fill
from sluiceway.forms.program import Ending, Outline, Param, Program, Source
from sluiceway.forms.units import parse_budget
from sluiceway.kernel.errors import Diagnostic, Refusal, did_you_mean
lazy from sluiceway.forms.machine.visit import agent_for
lazy from sluiceway.forms.machine.walk import Walk
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.steps.agents.steps import check
lazy from sluiceway.steps.site import Site

PATH = Param("path", "The folder to work in", required=False, convert=str)


def load(source: Source, document: Document) -> MachineProgram:
    return MachineProgram(source, document)


class MachineProgram(Program):
    """`arguments` are the `params` that the file declares. `exits` has each end state's code, in V2 only."""

    form = "machine"

    def __init__(self, source: Source, document: Document) -> None:
        self._reader = reader = Reader(document)
        self._machine = machine = reader.machine
        header = machine.header
        self.source, self.warnings = source, reader.warnings
        self.name, self.description, self.secrets = header.name, header.description.strip(), header.secrets
        self.arguments = reader.params
        self.params = reader.params if any(p.flag == PATH.flag for p in reader.params) else [*reader.params, PATH]
        self.states, self.starts = list(machine.states), machine.starts
        self.end_states = [name for name, state in machine.states.items() if state.ends]
        self.exits = {name: code for name, state in machine.states.items() if (code := state.spec.exit) is not None}
        try:
            self.budget = None if header.budget is None else parse_budget(header.budget)
        except ValueError as error:
            raise document.refusal(str(error), "flow", "budget", kind="budget_syntax_invalid") from None

    def bind(self, given: Mapping[str, Any], state: str | None) -> dict[str, Any]:
        starts = self.starts
        if state is None and len(starts) > 1:
            message = f"{self.name} has several start states. Name one after the flow: {', '.join(starts)}."
            raise Refusal.of("invalid_invocation", message)
        if state is not None and state not in starts:
            raise Refusal.of("invalid_invocation", f"`{state}` is not a start state.{did_you_mean(state, starts)}")
        return self._bind(given)

    def title(self, args: Mapping[str, Any]) -> str:
        return fill(self.name, args)

    def workdir(self, cwd: Path, args: Mapping[str, Any]) -> Path:
        given = args.get(PATH.name) if PATH in self.params else None
        folder = (cwd / os.path.expanduser(given or fill(self._machine.header.path, {"path": ".", **args}))).resolve()
        if not folder.is_dir():
            message = f"{self.name} is to work in {folder}, which is not a folder. Make it, or give --path."
            raise Refusal.of("input_invalid", message)
        return folder

    def check(self, site: Site) -> list[Diagnostic]:
        if not (states := [state for state in self._machine.states.values() if state.needs_agent]):
            return []

        try:
            return check(site, {state.name: agent_for(self._machine, state, site) for state in states}, self.budget)
        except Refusal as refusal:
            line = self._reader.document.line("flow", "model")
            return [found._replace(file=str(self.source.path), line=line) for found in refusal.diagnostics]

    def outline(self) -> Outline:
        states = self._machine.states.values()
        return Outline(
            {state.name: "end" if state.ends and state.kind == "state" else state.kind for state in states},
            [(state.name, edge.target, edge.label) for state in states for edge in state.edges],
        )

    def drive(self, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
        try:  # The file may have been given other arguments since the run began.
            args = self._bind({param.name: args[param.name] for param in self.params if param.name in args})
        except Refusal as refusal:
            problems = " ".join(found.message for found in refusal.diagnostics)
            return Ending("needs_human", detail=f"the edited file does not fit the run's arguments: {problems}")
        values = {**args, PATH.name: str(site.cwd)} if PATH in self.params else args
        return Walk(self._machine, run, site, values).drive()

    def _bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        args = {name: value for name, value in super().bind(given, None).items() if value is not None}
        self._reader.vet_waits(args)
        return args
