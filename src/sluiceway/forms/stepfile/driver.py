"""Turns a plan's entries into the kernel's steps as they become ready, and tells how the run ended."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from sluiceway.forms.placeholders import fill
from sluiceway.forms.program import Ending
from sluiceway.forms.stepfile import spec as keys
from sluiceway.forms.stepfile.entries import Entry
from sluiceway.forms.stepfile.models import request
from sluiceway.forms.stepfile.plan import Plan
from sluiceway.forms.stepfile.preflight import folder_fault
from sluiceway.forms.stepfile.spec import Binding
from sluiceway.forms.verification import fill_gate
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Refusal, StepError
from sluiceway.kernel.records import Planned
from sluiceway.kernel.run import Run
from sluiceway.kernel.scheduler import Node, schedule
from sluiceway.kernel.step import Lineage, Outcome, Retry, Step
from sluiceway.kernel.values import Json, plain
from sluiceway.steps.agents.spec import Llm
from sluiceway.steps.frame import Frame
from sluiceway.steps.results import Result
from sluiceway.steps.shell import Shell, shell_step
from sluiceway.steps.site import Site
lazy from sluiceway.steps.agents.steps import agent_step, llm_step
lazy from sluiceway.steps.child import dispatch_step
lazy from sluiceway.steps.human import Human, human_step
lazy from sluiceway.steps.services.step import Recaller, service_step

WIDTH = 64
"""How many steps run at once. Each takes a thread and a few file descriptors."""


def drive(plan: Plan, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
    """The flow's value is the output of the last step in the file."""
    added = [param for param in plan.params if param.name not in args]  # By an edit, since the run began.
    if lacking := next((param for param in added if param.required), None):
        advice = f"Give it a default and resume, or run the flow with {lacking.flag} and `--reuse-from {site.run}`"
        raise Refusal.of("input_missing", f"the run began without the argument `{lacking.name}`. {advice}.")
    builder = _Builder(plan, site, {param.name: args.get(param.name, param.default) for param in plan.params})
    entries, outcomes = list(plan.entries.values()), builder.outcomes
    run.record(Planned([(entry.id, entry.kind, list(entry.needs)) for entry in entries]))
    nodes = [Node(entry.id, list(entry.needs), partial(builder.build, entry)) for entry in entries]
    schedule(run, nodes, outcomes, width=WIDTH, fail_fast=True)
    if failed := next((outcome.record for outcome in outcomes.values() if outcome.status == "failed"), None):
        return Ending("step_failed", detail=f"step {failed.step} failed: {failed.message}")
    if reason := next(filter(None, map(builder.declined, outcomes)), None):
        return Ending("declined", detail=reason)
    return Ending("success", None if run.dry else builder.output(Binding(step=entries[-1].id)))


class _Builder:
    def __init__(self, plan: Plan, site: Site, args: Mapping[str, Any]) -> None:
        self.plan, self.site, self.args = plan, site, args
        self.outcomes: dict[str, Outcome] = {}
        self.skipped: dict[str, str] = {}
        self.surfaces: dict[str, threading.Lock] = {}

    def declined(self, step: str) -> str | None:
        """Why nothing may follow a step that has not failed."""
        outcome = self.outcomes[step]
        if outcome.ok and outcome.record.kind == "human" and outcome.value["answer"] is False:
            return f"the answer to {step} was no"
        return self.skipped.get(step)

    def output(self, binding: Binding) -> Json:
        """What a placeholder stands for. With no path that is a command's stdout, or an agent's or person's answer."""
        result = self._result(binding.step)
        if binding.path:
            return self._bind(binding)
        if result.kind == "agent" and result.value["output"] is not None:
            return result.output
        if result.kind in ("shell", "agent"):
            return result.text
        return result.value["answer"] if result.kind == "human" else result.value

    def build(self, entry: Entry, outcomes: Mapping[str, Outcome]) -> Step:
        needs = list(entry.needs)
        after = Lineage.join(outcomes[need].lineage for need in needs)
        if reason := next(filter(None, map(self.declined, needs)), None):
            self.skipped[entry.id] = reason
            return Step(entry.id, entry.kind, lambda _: None, after=after, needs=needs, condition=lambda: reason)
        try:
            values = {**self.args, **{name: self.output(binding) for name, binding in entry.outputs.items()}}
            step = self._step(entry, self._frame(entry, after, values), values)
        except StepError as error:
            # An effect that was made before must not be forgotten because the step now fails.
            once = entry.spec.once or isinstance(entry.spec, keys.HelperSpec)
            return Step(entry.id, entry.kind, partial(_fail, error), after=after, needs=needs, once=once)
        return step._replace(retry=_retry(entry.spec.retry, step.retry)) if entry.spec.retry else step

    def _frame(self, entry: Entry, after: Lineage, values: Mapping[str, Json]) -> Frame:
        spec = entry.spec
        limits = [limit / 1000 for limit in (spec.timeout_ms, getattr(spec, "lease_ms", None)) if limit]
        bound = entry.call.args if entry.call and entry.kind == "dispatch" else getattr(spec, "input", None)
        return Frame(
            spec.id,
            after,
            list(entry.needs),
            [fill_gate(gate, values) for gate in entry.gates],
            spec.max_iterations,
            spec.transport_retries,
            min(limits, default=None),
            spec.once,
            spec.secrets,
            self._resolve(dict(sorted(bound.items())), values) if bound else None,
            self._memory(spec, values),
        )

    def _step(self, entry: Entry, frame: Frame, values: Mapping[str, Json]) -> Step:
        site, spec = self.site, entry.spec
        cwd = fill(getattr(spec, "cwd", None) or ".", values)
        if cwd != "." and (fault := folder_fault(site.cwd, cwd)):
            raise StepError("worker_error", fault)
        if isinstance(spec, keys.ShellSpec):
            assert entry.script
            shell = Shell(
                entry.script.command, entry.script.values(values), cwd=cwd, record=spec.on_non_zero == "record"
            )
            return shell_step(site, frame, shell)
        if isinstance(spec, keys.ModelSpec):
            return self._model_step(spec, frame, values)
        if isinstance(spec, keys.HumanSpec):
            return human_step(
                site, frame, Human(fill(spec.question, values), spec.to and fill(spec.to, values), spec.choices)
            )
        if isinstance(spec, keys.DispatchSpec):
            return dispatch_step(site, frame, fill(spec.flow, values), frame.bound or {})

        assert entry.call
        provider, verb, args = entry.call
        return service_step(site, frame, provider, verb, self._resolve(args, values), envelope=entry.kind != "mcp")

    def _model_step(self, spec: keys.ModelSpec, frame: Frame, values: Mapping[str, Json]) -> Step:
        asked = request(self.site, self.plan.header, spec, values)
        if isinstance(asked, Llm):
            return llm_step(self.site, frame, asked)
        assert isinstance(spec, keys.AgentSpec)
        step, written = agent_step(self.site, frame, asked), spec.surfaces
        names = {
            *(f"workspace {each.surface}" for each in written.workspace),
            *(f"stream {each.stream}" for each in written.streams),
            *(f"external {path}" for path in written.external),
        }
        # Always in one order, and before the workspace's turn, so that no two steps can wait for each other.
        locks = [self.surfaces.setdefault(name, threading.Lock()) for name in sorted(names)]
        return step._replace(turn=partial(_take_turns, locks, step.turn)) if locks else step

    def _memory(self, spec: keys.StepSpec, values: Mapping[str, Json]) -> Recaller | None:
        if not (isinstance(spec, keys.WorkSpec) and (memory := spec.memory)):
            return None

        agent = (getattr(spec, "agent", None) or spec.id) if memory.scope == "agent" else None
        return Recaller(self.site, fill(memory.query, values), agent=agent, max_tokens=memory.budget.max_tokens_in)

    def _resolve(self, written: Any, values: Mapping[str, Json]) -> Any:
        """A placeholder gives text, and a binding gives a value of any type."""
        if isinstance(written, dict):
            return {key: self._resolve(item, values) for key, item in written.items()}
        if isinstance(written, list):
            return [self._resolve(item, values) for item in written]
        if isinstance(written, Binding):
            return self._bind(written)
        return fill(written, values) if isinstance(written, str) else written

    def _bind(self, binding: Binding) -> Json:
        try:
            return self._result(binding.step).at(binding.path)
        except LookupError as missing:
            raise StepError("worker_error", f"it needs a value from step {binding.step}, but {missing}") from None

    def _result(self, step: str) -> Result:
        outcome = self.outcomes[step]
        return Result(outcome.record.kind, plain(outcome.data))


def _fail(error: StepError, attempt: Attempt) -> None:
    raise error


def _retry(backoff: keys.Backoff, retry: Retry) -> Retry:
    return retry._replace(
        transport=retry.transport if backoff.max_transport_retries is None else backoff.max_transport_retries,
        delay=backoff.initial_backoff_ms / 1000,
        max_delay=backoff.max_backoff_ms / 1000,
        factor=backoff.multiplier,
        jitter=backoff.jitter_percent / 100,
    )


@contextmanager
def _take_turns(
    locks: Sequence[threading.Lock], turn: Callable[[], AbstractContextManager[object]] | None
) -> Iterator[None]:
    with ExitStack() as held:
        for lock in locks:
            held.enter_context(lock)
        if turn:
            held.enter_context(turn())
        yield
