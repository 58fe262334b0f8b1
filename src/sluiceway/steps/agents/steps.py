"""`llm` and `agent` steps, for every form."""

import shlex
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.budget import Budget
from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.kernel.step import Step
from sluiceway.kernel.values import Json, plain
from sluiceway.steps import bridge, schemas
from sluiceway.steps.agents import answers, prompts, sandbox
from sluiceway.steps.agents.adapter import Adapter, Turn, adapter_for, unmetered
from sluiceway.steps.agents.spec import Agent, Llm, Model, Schema
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import Check, JsonSchema, Judgement
from sluiceway.steps.results import as_text
from sluiceway.steps.site import Site
from sluiceway.steps.transcript import Transcript
from sluiceway.steps.workspace.guard import Guard

_slots: WeakValueDictionary[tuple[Path, int], threading.Semaphore] = WeakValueDictionary()
_slots_lock = threading.Lock()


def llm_step(site: Site, frame: Frame, llm: Llm) -> Step:
    frame, schema = _with_schema(frame, llm.output)

    def ask(attempt: Attempt) -> Json:
        adapter = _ready(site, llm)
        with _turn(site, frame, llm, attempt, schema) as turn:
            turn.prompt = prompts.compose(site, frame, attempt, llm.prompt, schema, continued=False, undone=False)
            turn.sandbox = sandbox.sealed(site)
            text = adapter.answer(turn)
        return text if schema is None else _parsed(attempt, text, schema, text)

    definition = [llm.model.cli, llm.model.name, llm.prompt]
    return frame.step(site, "llm", ask, definition, turn=lambda: _slot(site), metered=True, stoppable=True)


def agent_step(site: Site, frame: Frame, agent: Agent) -> Step:
    agent = bridge.within_ceiling(site, agent)
    frame, schema = _with_schema(frame, agent.output)
    policy = agent.policy._replace(read_only=agent.policy.read_only or agent.mode == "read-only")
    guard = Guard(site, policy, frame.id)

    def work(attempt: Attempt) -> Json:
        adapter = _ready(site, agent)
        site.scratchpad.parent.mkdir(parents=True, exist_ok=True)
        confined = _in_sandbox(site, agent)
        with (
            guard.attempt(attempt) as shift,
            bridge.opened(site, attempt, agent, shift.cwd, confined=confined) as link,
            _turn(site, frame, agent, attempt, schema) as turn,
        ):
            turn.cwd, turn.env = shift.cwd, {**turn.env, **link.env}
            if confined:
                cwd = shift.cwd.resolve()
                shift.hold_places()
                own = [site.scratchpad.parent, turn.temp, *link.writable]
                turn.sandbox = sandbox.confine(site, policy, cwd, own, [*shift.protected, *_parent_flows(site)])
                shift.confined(adapter.reach(turn.sandbox, cwd), adapter.barred(turn.sandbox, cwd))
            with sandbox.tidied(turn.sandbox.writable if turn.sandbox else (), make=True):
                text = _converse(site, frame, adapter, turn, undone=shift.fresh)
        output = None if schema is None else _parsed(attempt, text, schema, None)
        return {"summary": text, "output": output, "artifacts": list(shift.artifacts), "session": turn.session}

    @contextmanager
    def take_turn() -> Iterator[None]:
        # In this order, or agents that wait for a folder would use up the slots.
        with guard.turn(confined=_in_sandbox(site, agent)), _slot(site):
            yield

    allowed = policy.permissions
    may = [policy.read_only, allowed.access_preset, allowed.file_globs, allowed.network_allowlist]
    manner = {"unconfined": not agent.confined, "thinking": agent.thinking, "fast": agent.fast}
    definition: list[Json] = [agent.model.cli, agent.model.name, agent.prompt, str(policy.cwd), may]
    definition += [[name, value] for name, value in manner.items() if value]
    return frame._replace(gates=[*frame.gates, *guard.gates]).step(
        site, "agent", work, definition, agent.session,
        cwd=guard.cwd, turn=take_turn, stale=guard.stale, adopt=_adopt, metered=True, stoppable=True,
    )  # fmt: skip


def check(site: Site, steps: Mapping[str, Llm | Agent], budget: Budget | None = None) -> list[Diagnostic]:
    """What stands in the way of these steps on this machine, each said once. It spends nothing."""
    found: dict[Diagnostic, str] = {}
    logins: dict[Model, Diagnostic | None] = {}
    for step, spec in steps.items():
        adapter, model = adapter_for(site, spec.model), spec.model
        if (problem := next(adapter.problems(spec, _wants_sandbox(site, spec)), None)) is None:
            if model not in logins:
                logins[model] = next(adapter.login_problems(), None)
            problem = logins[model]
        for diagnostic in [problem] if problem else _warnings(site, adapter, spec, budget):
            found.setdefault(diagnostic, step)
    return [diagnostic._replace(step=step) for diagnostic, step in found.items()]


def open_command(site: Site, model: Model, session: str) -> str | None:
    """The shell command with which a person opens a conversation, if its CLI has one."""
    argv = adapter_for(site, model).opener(session)
    return shlex.join(argv) if argv else None


def _warnings(site: Site, adapter: Adapter, spec: Llm | Agent, budget: Budget | None) -> Iterator[Diagnostic]:
    if budget and budget.dollars is not None and not adapter.has_price(spec.model.name):
        yield Diagnostic("budget_unmetered", unmetered(spec.model.name or spec.model.cli), "warning")
    limits_hosts = isinstance(spec, Agent) and spec.policy.permissions.network_allowlist is not None
    if limits_hosts and not _in_sandbox(site, spec):
        message = f"{spec.model.cli} runs with no sandbox, so nothing holds it to `networkAllowlist`"
        yield Diagnostic("permissions_unenforced", message, "warning")


def _wants_sandbox(site: Site, spec: Llm | Agent) -> bool:
    return isinstance(spec, Agent) and spec.confined and site.settings.sandbox


def _in_sandbox(site: Site, spec: Llm | Agent) -> bool:
    return _wants_sandbox(site, spec) and adapter_for(site, spec.model).sandboxed


def _ready(site: Site, spec: Llm | Agent) -> Adapter:
    """A code flow's steps are not known until it runs, so every step makes sure for itself."""
    adapter = adapter_for(site, spec.model)
    for problem in adapter.problems(spec, _wants_sandbox(site, spec)):
        raise StepError(problem.kind, problem.message)
    return adapter


def _parent_flows(site: Site) -> list[Path]:
    return [Path(ancestor.path) for ancestor in site.store.ancestors(site.store.summary(site.run))]


def _slot(site: Site) -> threading.Semaphore:
    with _slots_lock:
        return _slots.setdefault((site.store.home, site.run), threading.Semaphore(site.settings.agent_capacity))


@contextmanager
def _turn(site: Site, frame: Frame, spec: Llm | Agent, attempt: Attempt, schema: Schema | None) -> Iterator[Turn]:
    with (
        tempfile.TemporaryDirectory(prefix="flow-", ignore_cleanup_errors=True) as folder,
        closing(Transcript(attempt, "stdout")) as transcript,
    ):
        env = sandbox.environment(site, site.environment(attempt), frame.secrets)
        withheld = sandbox.withheld(site, frame.secrets)
        turn = Turn(attempt, spec, "", schema, site.cwd, env, Path(folder), transcript, frame.secrets, withheld)
        turn.temp.mkdir()
        env |= {
            "RELAYFLOW_RUN_ID": str(site.run),
            "RELAYFLOW_STEP_ID": attempt.step.id,
            "RELAYFLOW_ATTEMPT": str(attempt.number),
            "RELAYFLOW_DATA_DIR": str(site.store.home),
            "TMPDIR": str(turn.temp),
        }
        yield turn


def _converse(site: Site, frame: Frame, adapter: Adapter, turn: Turn, *, undone: bool) -> str:
    """Go on in the last attempt's conversation if its work still stands, and otherwise begin the task afresh."""
    assert turn.agent

    def answer(session: str | None, continued: bool) -> str:
        task = turn.spec.prompt
        turn.prompt = prompts.compose(site, frame, turn.attempt, task, turn.schema, continued=continued, undone=undone)
        turn.session = session
        return adapter.answer(turn)

    before = prompts.failed_before(turn.attempt)
    if before and not undone and (session := before.notes.get("session")):
        try:
            return answer(session, True)
        except StepError as error:
            if error.reason != "session_lost":  # A CLI that is killed early has not saved its conversation yet.
                raise
    return answer(turn.agent.session, False)


def _with_schema(frame: Frame, output: Schema | None) -> tuple[Frame, Schema | None]:
    """The schema that the answer is to fit, and the frame with that as its first gate."""
    gates = [*([] if output is None else [JsonSchema(output)]), *frame.gates]
    gate = next((gate for gate in gates if isinstance(gate, JsonSchema)), None)
    # A schema of the envelope that stands for a text answer is nothing to ask of the model.
    if gate is None or (isinstance(gate.schema, dict) and "stdout_tail" in gate.schema.get("properties", ())):
        return frame._replace(gates=gates), None
    schema = gate.schema

    def judge(attempt: Attempt, value: Any) -> Judgement:
        if "unparsed" in attempt.facts:
            return False, f"the answer must be JSON, and {attempt.facts['unparsed']}"
        stored = plain(attempt.run.dump(value["output"] if attempt.step.kind == "agent" else value))
        problems = schemas.violations(schema, stored)
        return problems is None, problems or "the output fits the schema"

    first = Check(gate.type, gate.identity, judge)
    return frame._replace(gates=[first, *(other for other in gates if other is not gate)]), schema


def _parsed(attempt: Attempt, text: str, schema: Schema, otherwise: Json) -> Json:
    try:
        return answers.parse(text, schema)
    except ValueError as error:
        attempt.facts["unparsed"] = str(error)
        return otherwise


def _adopt(value: Any) -> dict[str, Any]:
    """A value set by hand is the agent's answer, unless it is spelt as a whole result."""
    blank: dict[str, Any] = {"summary": "", "output": None, "artifacts": [], "session": None}
    if isinstance(value, dict) and "summary" in value and value.keys() <= blank.keys():
        return blank | value
    if value is None:
        return blank
    return blank | {"summary": as_text(value), "output": None if isinstance(value, str) else value}
