"""Turns a document into a machine, and finds all that is wrong with it, each fault on its line."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sluiceway.forms.documents import Document, Key
from sluiceway.forms.machine.schema import HeaderSpec, StateSpec, TransitionSpec
from sluiceway.forms.machine.states import (
    FINISH,
    KEEP_WORKING,
    NEEDS_HELP,
    WAIT_FOR_CHILD,
    Edge,
    Machine,
    State,
    parse_wait,
)
from sluiceway.forms.placeholders import fill, names, read_params, script
from sluiceway.forms.verification import gate_names, read_gates
from sluiceway.kernel.errors import Diagnostic, Refusal, did_you_mean
from sluiceway.steps import gates
lazy from sluiceway.kernel.cycles import find_cycle

Route = tuple[Key, ...]

_CHOICES = {name.replace("-", dash) for name in (KEEP_WORKING, NEEDS_HELP, WAIT_FOR_CHILD) for dash in "-_"}
_RESERVED = {1: {*_CHOICES, "stopped", "interaction"}, 2: {*_CHOICES, FINISH}}
_ENDING = {1: "`end: true`", 2: "`exit: 0`"}


class Reader:
    """Making one raises a Refusal with every fault of the file."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.warnings: list[Diagnostic] = []
        self._faults: list[Diagnostic] = []
        self._used: set[str] = set()
        self._open_waits: list[tuple[str, Route]] = []
        header, specs = self._shapes()
        self._version = self._dialect(header, specs)
        self.params = read_params(document, "flow", "args")
        self._known = dict.fromkeys([*(param.name for param in self.params), "path"])
        for key in ("name", "description", "path"):
            self._text(getattr(header, key), "flow", key)
        states = {name: self._state(name, spec, specs) for name, spec in specs.items()}
        self.machine = Machine(self._version, header, states)
        self._vet_args()
        self._vet_paths()
        self._vet_loops()
        self._refuse()

    def vet_waits(self, values: Mapping[str, str]) -> None:
        """Raise a Refusal if these arguments make a wait that is no duration."""
        for wait, route in self._open_waits:
            try:
                parse_wait(fill(wait, values))
            except ValueError as error:
                raise self.document.refusal(f"the wait `{wait}`: {error}", *route, kind="input_invalid") from None

    def _shapes(self) -> tuple[HeaderSpec, dict[str, StateSpec]]:
        document = self.document
        if not isinstance(document.data, dict) or "flow" not in document.data:
            raise document.refusal("a state machine begins with a header, such as `flow: {name: my-flow}`. Add one.")
        with self._at():
            header = document.convert(HeaderSpec, "flow")
        specs = {}
        for name in document.data:
            if name in HeaderSpec.__struct_encode_fields__ and not isinstance(document.at(name), dict):
                self._fault(f"`{name}` belongs in the header. Indent it under `flow:`.", name)
            elif name != "flow":
                with self._at():
                    specs[name] = document.convert(StateSpec, name)
        if len(document.data) == 1:
            self._fault("there are no states. Each top-level key after `flow` is one.", "flow")
        self._refuse()
        return header, specs

    def _dialect(self, header: HeaderSpec, specs: Mapping[str, StateSpec]) -> int:
        exits = any(spec.exit is not None for spec in specs.values())
        version = 2 if self.document.path.suffix == ".flow" or (header.version == 2 and exits) else 1
        if header.version not in (None, version):
            if version == 2:
                self._fault("a .flow file's `version` is 2. Save a version 1 machine as .yaml.", "flow", "version")
            else:
                self._warn("unknown_version", f"version {header.version} is read as version 1.", "flow", "version")
        return version

    def _state(self, name: str, spec: StateSpec, specs: Mapping[str, StateSpec]) -> State:
        command = None
        if spec.run:
            self._used.update(names(spec.run))  # Any other `{{...}}` is the command's own, as in a Go template.
            with self._at(name, "run"):
                command = script(spec.run, self._known)
        edges: list[Edge] = []
        for index, transition in enumerate(spec.transitions):
            edges.append(self._edge(transition, edges, specs, name, "transitions", index))
        self._wait(spec.wait, name, "wait")
        prompt = self._text(spec.prompt, name, "prompt")
        state = State(name, spec, prompt, command, self._gates(name, "verification"), edges)
        self._vet_state(state)
        self._vet_gates(state)
        return state

    def _edge(self, spec: TransitionSpec, earlier: list[Edge], specs: Mapping[str, StateSpec], *route: Key) -> Edge:
        if spec.go not in specs:
            self._fault(f"there is no state `{spec.go}`.{did_you_mean(spec.go, specs)}", *route, "go")
        if earlier and not earlier[-1].condition and not earlier[-1].gates:
            message = "a transition with no `if` is taken when no other is, so it comes last. Move it, or add an `if`."
            self._fault(message, *route[:-1], len(earlier) - 1)
        choice, count = spec.go, 1
        while any(edge.choice == choice for edge in earlier) or (count > 1 and choice in specs):
            count += 1
            choice = f"{spec.go}:{count}"
        self._wait(spec.wait, *route, "wait")
        condition = self._text(spec.condition, *route, "if")
        return Edge(choice, spec.go, condition, spec.wait, self._gates(*route, "verification"))

    def _vet_state(self, state: State) -> None:
        name, spec, ending = state.name, state.spec, _ENDING[self._version]
        if name in _RESERVED[self._version] or not name.strip():
            self._fault(f"`{name}` cannot name a state: the runner has its own use for it. Rename it.", name)
        if self._version == 1 and spec.exit is not None:
            self._fault("`exit` belongs to version 2. Write `end: true`, or save the file as .flow.", name, "exit")
        if self._version == 2 and spec.end is not None:
            self._fault("`end` belongs to version 1. Write `exit: 0`, or another code up to 63.", name, "end")
        if state.ends and state.edges:
            self._fault(f"`{name}` ends the flow, so it has no `transitions`. Remove one or the other.", name)
        if not state.ends and not state.edges:
            self._fault(f"`{name}` leads nowhere. Give it `transitions`, or {ending}.", name)
        if state.prompt and spec.run:
            self._fault(f"`{name}` has a `prompt` and a `run`. Make them two states.", name, "run")
        if self._version == 2 and not (state.ends or state.prompt or spec.run):
            self._fault(f"`{name}` needs a `prompt` or a `run`, as it does not end the flow.", name)

    def _vet_gates(self, state: State) -> None:
        places: dict[Route, Sequence[gates.Gate]] = {(): state.gates}
        places.update((("transitions", index), edge.gates) for index, edge in enumerate(state.edges))
        for place, found in places.items():
            for problem in filter(None, (self._misfit(gate, state) for gate in found)):
                self._fault(problem, state.name, *place, "verification")

    def _misfit(self, gate: gates.Gate, state: State) -> str | None:
        match gate:
            case gates.ExitCode() if state.kind != "shell":
                return "an exit_code gate judges a `run` state. To run a check here, use a subprocess_gate."
            case gates.ArtifactExists() if state.kind != "agent":
                return "an artifact_exists gate judges an agent's work. Use a subprocess_gate, such as `test -f FILE`."
            case gates.StepsGreen():
                return "a steps_green gate is for step files. Give the `run` state an exit_code gate instead."
            case gates.ReferencesInput(input_key=key) if key not in self._known:
                return f"`input_key` names an argument, and there is no `{key}`.{did_you_mean(key, self._known)}"
            case gates.ReferencesInput(input_key=key):
                self._used.add(key)
        return None

    def _vet_args(self) -> None:
        for param in self.params:
            route = ("flow", "args", param.name)
            if self._version == 2 and not isinstance(self.document.at(*route), dict | None):
                self._fault(f"in version 2 an argument is a mapping. Write `{param.name}: {{default: ...}}`.", *route)
            if param.flag == "--help":
                self._fault("--help is built in. Give this argument another name.", *route)
            elif param.name == "path":
                self._warn("path_argument", "this argument takes the place of the built-in --path.", *route)
            elif param.name not in self._used:
                self._warn("unused_argument", f"no {{{{{param.name}}}}} uses this argument.", *route)

    def _vet_paths(self) -> None:
        states, starts = self.machine.states, self.machine.starts
        if not starts:
            return self._fault("no state has `start: true`. Add it to the first one.", next(iter(states)))
        if self._version == 2 and len(starts) > 1:
            self._fault(f"version 2 has one start state, and `{starts[0]}` is one already.", starts[1], "start")
        reached, ahead = set(starts), list(starts)
        while ahead:
            found = {edge.target for edge in states[ahead.pop()].edges if edge.target in states} - reached
            reached |= found
            ahead += found
        for name in states:
            if name not in reached:
                self._warn("unreachable_state", f"no path leads from a start state to `{name}`.", name)
        if self._version == 2 and not self._faults and not any(states[name].ends for name in reached):
            self._fault("no path leads from here to a state with `exit`. Add one.", starts[0])
        return None

    def _vet_loops(self) -> None:
        """States that only hand on to each other would fill the journal as fast as the disk allows."""
        onward = {name: [state.edges[0].target] for name, state in self.machine.states.items() if state.idle}
        if onward and not self.machine.header.max_visits and (loop := find_cycle(onward)):
            message = f"{' -> '.join(loop)} goes round for ever and does nothing. Add a `wait` or a `prompt`."
            self._warn("idle_loop", message, loop[0])

    def _gates(self, *route: Key) -> list[gates.Gate]:
        found: list[gates.Gate] = []
        with self._at(*route):
            found = read_gates(self.document, *route, known=self._known)
        self._used.update(name for gate in found for name in gate_names(gate))
        return found

    def _wait(self, wait: str | None, *route: Key) -> None:
        if wait is not None and names(wait):
            self._open_waits.append((self._text(wait, *route), route))
        elif wait is not None:
            with self._at(*route):
                parse_wait(wait)

    def _text(self, text: str, *route: Key) -> str:
        for name in dict.fromkeys(filter(str.isidentifier, names(text))):
            self._used.add(name)
            if name not in self._known:
                guess = did_you_mean(name, (param.name for param in self.params))
                self._fault(f"{{{{{name}}}}} is not declared under `flow.args`.{guess or ' Add it there.'}", *route)
            elif name == "path" and all(param.name != name for param in self.params):
                self._warn("path_argument", "{{path}} is not declared, so it stands for the run's folder.", *route)
        return text.strip()

    @contextmanager
    def _at(self, *route: Key) -> Iterator[None]:
        """Note a fault in the block, and go on to look for more."""
        try:
            yield
        except Refusal as refusal:
            self._faults += refusal.diagnostics
        except ValueError as error:
            self._fault(str(error), *route)

    def _fault(self, message: str, *route: Key) -> None:
        self._faults.append(self.document.diagnostic(message, *route))

    def _warn(self, kind: str, message: str, *route: Key) -> None:
        self.warnings.append(self.document.diagnostic(message, *route, kind=kind, severity="warning"))

    def _refuse(self) -> None:
        if self._faults:
            raise Refusal(*sorted(self._faults, key=lambda fault: fault.line or 0))
