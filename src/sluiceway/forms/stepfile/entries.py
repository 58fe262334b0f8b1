"""Reads one step of a file. A step needs each step that it mentions, wherever it does so."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from sluiceway.forms.documents import Document, Key
from sluiceway.forms.placeholders import Script, names, script
from sluiceway.forms.stepfile import spec as keys
from sluiceway.forms.stepfile.spec import Binding, StepSpec
from sluiceway.forms.verification import gate_names, gate_routes, read_gate
from sluiceway.kernel.errors import Diagnostic, Refusal, did_you_mean
from sluiceway.steps import gates
from sluiceway.steps.results import as_text
lazy from sluiceway.steps.human import Human
lazy from sluiceway.steps.services.verbs import problems

UNSUPPORTED = "unsupported_feature"

type Route = tuple[Key, ...]

_OUTPUT = re.compile(r"steps\.(.+?)\.output((?:\.[^.\s]+)*)")
_PREFIXED = re.compile(r"(\{\{ *(?:args|inputs?)\.(\w+) *\}\})")
_TYPE_WITH = {
    "command": "deterministic",
    "prompt": "llm",
    "instruction": "agent",
    "question": "human",
    "flow": "dispatch",
}
_GATE_FOR: dict[type, str] = {
    gates.ExitCode: "deterministic",
    gates.StepsGreen: "deterministic",
    gates.ArtifactExists: "agent",
}
_UNSCANNED = {".git", "node_modules"}


class Call(NamedTuple):
    """What a helper step calls, or the flow and arguments of a dispatch. `args` may hold a `Binding` at any depth."""

    provider: str
    verb: str
    args: Any


class Entry(NamedTuple):
    """`needs` says where each needed step is first mentioned, and `outputs` what each placeholder stands for."""

    position: int
    spec: StepSpec
    needs: Mapping[str, Route]
    outputs: Mapping[str, Binding]
    gates: Sequence[gates.Gate]
    script: Script | None
    call: Call | None

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def kind(self) -> str:
        return self.call.provider.partition(":")[0] if self.call else self.spec.kind

    @property
    def route(self) -> Route:
        return "steps", self.position


class EntryReader:
    def __init__(self, document: Document, header: keys.StepFile, args: Collection[str]) -> None:
        self.document, self.header, self.args = document, header, frozenset(args)
        self.positions: dict[str, int] = {}
        for index in range(len(header.steps)):
            self.positions.setdefault(document.text("steps", index, "id") or "", index)
        self.positions.pop("", None)
        self.used: set[str] = set()
        self.warnings: list[Diagnostic] = []

    def read(self, position: int) -> Entry:
        """Raises a Refusal."""
        self.id, here = self.document.text("steps", position, "id"), ("steps", position)
        self.needs: dict[str, Route] = {}
        self.outputs: dict[str, Binding] = {}
        try:
            return self._entry(self.document.convert(self._type(here), *here), position, here)
        except Refusal as refusal:
            raise Refusal(*(fault._replace(step=self.id) for fault in refusal.diagnostics)) from None

    def _entry(self, spec: StepSpec, position: int, here: Route) -> Entry:
        if not (spec.id.isprintable() and spec.id.strip()):
            raise self.document.refusal("an `id` must be visible text on one line.", *here, "id")
        if (first := self.positions[spec.id]) != position:
            message = f"the step on line {self.document.line('steps', first)} has the id `{spec.id}` too. Rename one."
            raise self.document.refusal(message, *here, "id")
        for index, need in enumerate(spec.depends_on):
            self._need(need, (*here, "dependsOn", index))
        if isinstance(spec, keys.BoundSpec):
            for name, binding in (spec.input or {}).items():
                self._need(binding.step, (*here, "input", name, "step"))
        for key in spec.texts:
            if (text := getattr(spec, key)) is not None:
                self._text(text, (*here, key))
        if isinstance(spec, keys.WorkSpec) and spec.memory:
            self._text(spec.memory.query, (*here, "memory", "query"))
        command = self._script(spec.command, (*here, "command")) if isinstance(spec, keys.ShellSpec) else None
        self._vet(spec, here)
        return Entry(position, spec, self.needs, self.outputs, self._gates(spec, here), command, self._call(spec, here))

    def _type(self, here: Route) -> type[StepSpec]:
        written, refusal = self.document.at(*here), self.document.refusal
        if not isinstance(written, dict):
            raise refusal("a step is a mapping, such as {id: test, type: deterministic, command: make test}.", *here)
        if written.get("transport") == "relay":
            message = "`transport: relay` is not supported: agents are started directly. Remove it."
            raise refusal(message, *here, "transport", kind=UNSUPPORTED)
        if "type" in written:
            if (name := str(written["type"])) not in keys.TYPES:
                raise refusal(f"there is no step type `{name}`.{did_you_mean(name, keys.TYPES)}", *here, "type")
            return keys.TYPES[name]
        for key in written:
            if key in _TYPE_WITH:
                raise refusal(f"a step with `{key}` needs `type: {_TYPE_WITH[key]}`.", *here)
        if "run" in written:
            raise refusal("there is no `run`. Write `type: deterministic` and `command`.", *here, "run")
        for key, value in written.items():
            if key not in keys.HelperSpec.__struct_encode_fields__ and isinstance(value, dict):
                if did_you_mean(key, keys.HelperSpec.__struct_encode_fields__).startswith(" Did"):
                    break
                message = (
                    f"the `{key}` helper is not supported. Name its MCP server in flows.json, and use an `mcp` step."
                )
                raise refusal(message, *here, key, kind=UNSUPPORTED)
        return keys.HelperSpec

    def _vet(self, spec: StepSpec, here: Route) -> None:
        refusal = self.document.refusal
        if isinstance(spec, keys.ShellSpec | keys.AgentSpec) and spec.cwd:
            folder = PurePosixPath(spec.cwd)
            if folder.is_absolute() or ".." in folder.parts or spec.cwd.startswith("~"):
                raise refusal(
                    "`cwd` must be inside the run's folder, and relative to it, as in `packages/api`.", *here, "cwd"
                )
        if isinstance(spec, keys.AgentSpec) and spec.agent and spec.agent not in self.header.agents:
            raise refusal(
                f"`agents` has no `{spec.agent}`.{did_you_mean(spec.agent, self.header.agents)}", *here, "agent"
            )
        if isinstance(spec, keys.HumanSpec):
            try:
                Human(spec.question, spec.to, spec.choices).vet()
            except Refusal as fault:
                raise refusal(fault.diagnostics[0].message, *here, "choices") from None

    def _need(self, step: str, route: Route) -> None:
        if step not in self.positions:
            raise self.document.refusal(f"there is no step `{step}`.{did_you_mean(step, self.positions)}", *route)
        self.needs.setdefault(step, route)

    def _text(self, text: str, route: Route) -> None:
        if not text.strip() or "\0" in text:
            raise self.document.refusal(f"`{route[-1]}` must have text in it, and no NUL character.", *route)
        self._mention(names(text), route)
        for written, name in _PREFIXED.findall(text) if "{{" in text else ():
            if name in self.args:
                self._warn("placeholder_unfilled", f"{written} stays as it is. Write {{{{{name}}}}}.", route)

    def _mention(self, placeholders: Sequence[str], route: Route) -> None:
        for name in dict.fromkeys(placeholders):
            if name in self.args:
                self.used.add(name)
            elif found := _OUTPUT.fullmatch(name):
                self._need(found[1], route)
                path = (int(part) if re.fullmatch("0|[1-9][0-9]*", part) else part for part in found[2].split(".")[1:])
                self.outputs[name] = Binding(step=found[1], path=tuple(path))
            elif name.startswith("steps.") and (step := name.split(".")[1]) in self.positions:
                self._warn(
                    "placeholder_unfilled", f"{{{{{name}}}}} stays as it is. Did you mean `steps.{step}.output`?", route
                )
            elif name.startswith("steps."):
                message = f"{{{{{name}}}}} stays as it is. A step's output is `steps.ID.output`."
                self._warn("placeholder_unfilled", message, route)
            elif self.args and (guess := did_you_mean(name, self.args)).startswith(" Did"):
                self._warn(
                    "placeholder_unfilled", f"{{{{{name}}}}} is no argument, so it stays as it is.{guess}", route
                )

    def _script(self, command: str, route: Route) -> Script:
        try:
            return script(command, self._known()) if "{{" in command else Script(command)
        except ValueError as error:
            raise self.document.refusal(str(error), *route) from None

    def _known(self) -> frozenset[str]:
        return self.args.union(self.outputs)

    def _gates(self, spec: StepSpec, here: Route) -> list[gates.Gate]:
        routes = [] if spec.verification is None else gate_routes(self.document, *here, "verification")
        found = [self._gate(spec, route) for route in routes]
        if (schema := getattr(spec, "output", None)) is not None:
            if found:
                message = "give `output` or `verification`, not both. Move the schema into a json_schema gate."
                raise self.document.refusal(message, *here, "output")
            found, routes = [gates.JsonSchema(schema)], [(*here, "output")]
            try:
                found[0].vet()
            except Refusal as fault:
                raise self.document.refusal(fault.diagnostics[0].message, *routes[0]) from None
        for gate, route in zip(found, routes, strict=True):
            if gate.vacuous:
                self._warn("vacuous_gate", f"this {gate.type} gate passes any output. Tighten it, or remove it.", route)
        return found

    def _gate(self, spec: StepSpec, route: Route) -> gates.Gate:
        gate, refusal = read_gate(self.document, route), self.document.refusal
        if placeholders := gate_names(gate):
            self._mention(placeholders, route)
            read_gate(self.document, route, self._known())
        if (only := _GATE_FOR.get(type(gate))) and not isinstance(spec, keys.TYPES[only]):
            raise refusal(f"{gate.type} judges only steps of type {only}. Use a subprocess_gate here.", *route, "type")
        match gate:
            case gates.StepsGreen(ids=ids):
                for index, step in enumerate(ids):
                    self._need(step, (*route, "ids", index))
                    if self.document.at("steps", self.positions[step], "type") != "deterministic":
                        raise refusal(
                            f"`{step}` has no exit code. List only deterministic steps.", *route, "ids", index
                        )
            case gates.ReferencesInput(input_key=key) if key not in (bound := getattr(spec, "input", None) or {}):
                advice = did_you_mean(key, bound) or " Bind it there."
                raise refusal(f"the step's `input` has no `{key}`.{advice}", *route, "input_key")
            case gates.ArtifactExists(path=path):
                file = PurePosixPath(path)
                if file.is_absolute() or ".." in file.parts or not file.parts:
                    raise refusal("`path` must name a file in the step's folder, relative to it.", *route, "path")
                if _UNSCANNED.intersection(file.parts):
                    self._warn("gate_path_unscanned", f"{path} is never an artifact. Use a subprocess_gate.", route)
        return gate

    def _call(self, spec: StepSpec, here: Route) -> Call | None:
        if isinstance(spec, keys.DispatchSpec):
            return Call("dispatch", spec.flow, self._arguments(spec.input or {}, (*here, "input"), as_typed=True))
        if not isinstance(spec, keys.HelperSpec):
            return None

        given = [provider for provider in keys.PROVIDERS if getattr(spec, provider) is not None]
        if len(given) != 1:
            message = f"a step needs a `type` ({', '.join(keys.TYPES)}), or else one of {', '.join(keys.PROVIDERS)}."
            raise self.document.refusal(message, *here)
        provider, route = given[0], (*here, given[0])
        if provider == "mcp":
            route = self._only_key(route, "server")
            provider = f"mcp:{route[-1]}"
        route = self._only_key(route, "verb")
        written = {} if self.document.at(*route) is None else self.document.at(*route)
        call = Call(provider, str(route[-1]), self._arguments(written, route) if isinstance(written, dict) else written)
        if found := problems(*call, pending=self._pending):
            raise Refusal(*(self.document.diagnostic(message, *route, *inner) for inner, message in found))
        return call

    def _only_key(self, route: Route, what: str) -> Route:
        if len(written := self.document.at(*route)) != 1:
            raise self.document.refusal(f"`{route[-1]}` takes exactly one {what}. Give each call its own step.", *route)
        return *route, *written

    def _arguments(self, written: dict[str, Any], route: Route, as_typed: bool = False) -> dict[str, Any]:
        """With `as_typed`, a number that would lose its spelling, such as 1.10 or 007, is text."""
        found = {key: self._argument(value, (*route, key)) for key, value in written.items()}
        for key, value in found.items():
            if (
                as_typed
                and type(value) in (int, float)
                and (typed := self.document.text(*route, key)) != as_text(value)
            ):
                found[key] = typed
        return found

    def _argument(self, value: Any, route: Route) -> Any:
        if isinstance(value, str):
            self._mention(names(value), route)
        elif isinstance(value, list):
            return [self._argument(item, (*route, index)) for index, item in enumerate(value)]
        elif isinstance(value, dict) and isinstance(value.get("step"), str) and value.keys() <= {"step", "path"}:
            self._need(value["step"], (*route, "step"))
            return self.document.convert(Binding, *route)
        return self._arguments(value, route) if isinstance(value, dict) else value

    def _pending(self, value: Any) -> bool:
        """Whether an argument is known only when the step runs."""
        if isinstance(value, list):
            return any(map(self._pending, value))
        return isinstance(value, Binding) or (isinstance(value, str) and not self._known().isdisjoint(names(value)))

    def _warn(self, kind: str, message: str, route: Route) -> None:
        self.warnings.append(self.document.diagnostic(message, *route, kind=kind, severity="warning", step=self.id))
