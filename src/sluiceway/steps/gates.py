"""Gates: the proof that a step did its work. Every form uses these, spelt as step files spell them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
lazy import re2

from sluiceway.kernel.errors import Refusal, StepTimeout, did_you_mean
from sluiceway.kernel.tuples import NamedTuple
from sluiceway.kernel.values import Json
from sluiceway.steps.results import Result, Route, as_text, brief, readable, tail
lazy from sluiceway.kernel.attempt import Attempt
lazy from sluiceway.steps import schemas
lazy from sluiceway.steps.script import run_script
lazy from sluiceway.steps.site import Site

COMMAND_TIMEOUT = 600.0
MAX_PATTERN = 8192

type Judgement = tuple[bool, str]
"""Whether the gate passed, and its evidence."""


class Case(NamedTuple):
    """What a gate is to judge. `bound` is the step's `input`."""

    site: Site
    attempt: Attempt
    result: Result
    cwd: Path
    bound: Mapping[str, Json]

    def text(self, route: Route | None) -> str:
        return as_text(self.result.at(route)) if route else self.result.text


class Gate(Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    """A named gate."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def identity(self) -> Json:
        """What goes into the step's definition."""
        return msgspec.to_builtins(self, order="sorted")

    @property
    def vacuous(self) -> bool:
        """Whether it passes whatever the step does."""
        return False

    def vet(self) -> None:
        """Raise a Refusal if the gate cannot work."""

    def judge(self, case: Case) -> Judgement:
        """May raise LookupError for a path that is not in the output, which fails the gate."""
        raise NotImplementedError

    def verdict(self, case: Case) -> Judgement:
        try:
            return self.judge(case)
        except LookupError as missing:
            return False, str(missing)


class ExitCode(Gate, tag="exit_code"):
    """The command exits 0. Shell steps always have this gate."""

    expect: Literal[0] = 0

    def judge(self, case: Case) -> Judgement:
        code = case.result.value["exit_code"]
        return code == 0, _report(code, case.result.value["stdout"], case.result.value["stderr"])


class OutputContains(Gate, tag="output_contains"):
    """The text contains `value`."""

    value: str

    @property
    def vacuous(self) -> bool:
        return not self.value

    def judge(self, case: Case) -> Judgement:
        return _search(self.value in case.result.text, brief(self.value), case.result.text)


class JsonSchema(Gate, tag="json_schema"):
    """The whole output fits `schema`. For a shell step that is `exit_code`, `stdout_tail` and `stderr_tail`."""

    schema: dict[str, Any] | bool

    @property
    def vacuous(self) -> bool:
        return schemas.is_vacuous(self.schema)

    def vet(self) -> None:
        try:
            schemas.vet(self.schema)
        except ValueError as error:
            raise Refusal.of("invalid_spec", f"this is not a valid JSON Schema: {error}") from None

    def judge(self, case: Case) -> Judgement:
        problems = schemas.violations(self.schema, case.result.output)
        return problems is None, problems or "the output fits the schema"


class RegexMatch(Gate, tag="regex_match"):
    """The RE2 `pattern` is found in the text. `flags` are any of i, m and s."""

    pattern: str
    flags: str = ""
    in_output_at: list[str | int] | None = None

    def vet(self) -> None:
        self._compile()

    def judge(self, case: Case) -> Judgement:
        text = case.text(self.in_output_at)
        return _search(self._compile().search(readable(text)) is not None, f"/{self.pattern}/{self.flags}", text)

    def _compile(self) -> Any:
        if len(self.pattern) > MAX_PATTERN:
            raise Refusal.of("gate_pattern_invalid", f"a pattern may have at most {MAX_PATTERN} characters")
        if set(self.flags) - set("ims"):
            raise Refusal.of("gate_pattern_invalid", f"`flags` may hold only i, m and s, not {brief(self.flags)}")
        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(readable(f"(?{self.flags}){self.pattern}" if self.flags else self.pattern), options)
        except re2.error as error:
            problem = error.args[0].decode(errors="replace")
            message = f"/{self.pattern}/ is not valid RE2, which has no lookaround or backreferences: {problem}"
            raise Refusal.of("gate_pattern_invalid", message) from None


class WordCountBounds(Gate, tag="word_count_bounds"):
    """The text has from `min` to `max` words."""

    min: int | None = None
    max: int | None = None

    @property
    def vacuous(self) -> bool:
        return not self.min and self.max is None

    def vet(self) -> None:
        if (self.min or 0) < 0 or (self.max is not None and self.max < (self.min or 0)):
            raise Refusal.of("gate_bound_invalid", "word counts need 0 <= min <= max")

    def judge(self, case: Case) -> Judgement:
        words, least = re.subn(r"\S+", "", case.result.text)[1], self.min or 0
        wanted = f"at least {least}" if self.max is None else f"{least} to {self.max}"
        return least <= words and (self.max is None or words <= self.max), f"{words} words, and {wanted} are wanted"


class ReferencesInput(Gate, tag="references_input"):
    """The text contains the value of the step's input `input_key`."""

    input_key: str
    in_output_at: list[str | int] | None = None

    def judge(self, case: Case) -> Judgement:
        wanted, text = case.bound.get(self.input_key), case.text(self.in_output_at)
        if not isinstance(wanted, str) or not wanted:
            return False, f"input `{self.input_key}` must be text that is not empty, and is {brief(wanted)}"
        return _search(wanted in text, f"input `{self.input_key}`, {brief(wanted)},", text)


class SubprocessGate(Gate, tag="subprocess_gate"):
    """`command` exits 0. It has the text in $INPUT, and in the file that $INPUT_FILE names."""

    command: str
    from_output: list[str | int] | None = None
    timeout_ms: Annotated[int, Meta(gt=0)] | None = msgspec.field(default=None, name="timeoutMs")

    @property
    def identity(self) -> Json:
        return [self.type, self.command, self.from_output]

    @property
    def variables(self) -> Mapping[str, str]:
        """Further values that the command refers to."""
        return {}

    def vet(self) -> None:
        if not self.command.strip():
            raise Refusal.of("gate_command_missing", "a subprocess_gate needs a `command`")

    def judge(self, case: Case) -> Judgement:
        text = case.text(self.from_output)
        try:
            code, stdout, stderr = run_script(
                case.attempt,
                self.command,
                cwd=case.cwd,
                env=case.site.environment(case.attempt),
                values={**self.variables, "INPUT": text.replace("\0", "")},
                files={"INPUT_FILE": text},
                timeout=self.timeout_ms / 1000 if self.timeout_ms else COMMAND_TIMEOUT,
                streams=("gate", "gate"),
            )
        except StepTimeout as timeout:
            return False, f"`{self.command}` {timeout}"
        mask = case.attempt.run.mask
        return code == 0, f"`{self.command}` {_report(code, mask(stdout), mask(stderr))}"


class ArtifactExists(Gate, tag="artifact_exists"):
    """The agent created or changed the file at `path`."""

    path: str

    def judge(self, case: Case) -> Judgement:
        artifacts = case.result.artifacts
        if str(PurePosixPath(self.path)) in artifacts:
            return True, f"{self.path} was written"
        written = f"only {brief(artifacts)}" if artifacts else "no file"
        return False, f"{self.path} was not created or changed; the step wrote {written}"


class StepsGreen(Gate, tag="steps_green"):
    """Each of the shell steps `ids` recorded exit 0."""

    ids: Annotated[list[str], Meta(min_length=1)]

    def judge(self, case: Case) -> Judgement:
        red = []
        for step in self.ids:
            log = case.attempt.run.history.steps.get(step)
            if log is None or log.kind != "shell" or log.result is None or log.result.value is None:
                red.append(f"{step} has recorded no exit code")
            elif code := log.result.value["exit_code"]:
                red.append(f"{step} exited {code} (a resume runs it again only with `--from {step}`)")
        return not red, ", ".join(red) or f"{', '.join(self.ids)} exited 0"


type AnyGate = (
    ExitCode
    | OutputContains
    | JsonSchema
    | RegexMatch
    | WordCountBounds
    | ReferencesInput
    | SubprocessGate
    | ArtifactExists
    | StepsGreen
)
GATES: dict[str, type[Gate]] = {cls.__struct_config__.tag: cls for cls in AnyGate.__value__.__args__}


class Check(NamedTuple):
    """A gate written in Python. `judge` is given the step's value as its action returned it, and may abstain."""

    type: str
    identity: Json
    judge: Callable[[Attempt, Any], Judgement | None]


def parse_gate(data: Mapping[str, Any]) -> Gate:
    """The gate that a mapping describes. Raises a Refusal."""
    if (cls := GATES.get(kind := str(data.get("type")))) is None:
        raise Refusal.of("unknown_gate_kind", f"there is no gate of type `{kind}`.{did_you_mean(kind, GATES)}")
    keys = ("type", *cls.__struct_encode_fields__)
    for key in data.keys() - keys:
        raise Refusal.of("invalid_spec", f"a {kind} gate has no `{key}`.{did_you_mean(str(key), keys)}")
    try:
        gate = msgspec.convert(data, cls)
    except msgspec.ValidationError as error:
        raise Refusal.of("invalid_spec", f"in a {kind} gate: {error}") from None
    gate.vet()
    return gate


def _search(found: bool, wanted: str, text: str) -> Judgement:
    if found:
        return True, f"found {wanted.rstrip(',')}"
    end = text if len(text) <= 500 else f"...{text[-500:]}"  # With its last newline, which `$` does not pass over.
    return False, f"{wanted} is not in the output, which is {brief(end, 3100)}"


def _report(code: int, stdout: str, stderr: str) -> str:
    how = f"exited {code}" if code >= 0 else "was ended by a signal"
    return f"{how}: {evidence}" if code and (evidence := tail(stdout, stderr)) else how
