"""One pass over a graph: tasks become kernel steps, and the kernel's outcomes become results."""

import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from sluiceway.forms.graph import keys
from sluiceway.forms.graph.progress import say
from sluiceway.forms.graph.results import StepResult, StepState
from sluiceway.forms.graph.wiring import Graph, Task
from sluiceway.forms.python.signatures import signature
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.records import Finished
from sluiceway.kernel.run import Run
from sluiceway.kernel.scheduler import Node, schedule
from sluiceway.kernel.step import Outcome, Retry, Step, Verdict
from sluiceway.kernel.tuples import Struct
from sluiceway.kernel.values import Unreadable, Unstorable
lazy from sluiceway.forms.graph import files
lazy from sluiceway.forms.graph.awaiting import EventLoop

type Watch = Callable[[Attempt], AbstractContextManager[object]]

KIND = "task"
_STATES = {state.value: state for state in StepState}


class Settled(Struct):
    """A task that has its result. `token` stands for its key and value in the keys of its dependents."""

    result: StepResult
    outcome: Outcome
    token: str
    blocked: bool = False
    """It failed, or was skipped because something before it did."""
    planted: bool = False


class _GateRaised(StepError):
    """Carries the error of a `retry_until` past the attempt loop, which would retry it."""


class Execution:
    """Without `keyed` there is no journal: nothing is fingerprinted, and values are passed as they are.

    A task's step id is its name after `prefix`. With a `journal_path`, it may take any step's result that has its
    key, and that file is never among its inputs or outputs.
    `watch` is held around each call of a body. `on_result` hears of each result before any dependent starts.
    """

    def __init__(
        self,
        graph: Graph,
        run: Run,
        kept: Mapping[str, Settled],
        *,
        keyed: bool,
        journal_path: str | None = None,
        prefix: str = "",
        watch: Watch | None = None,
        on_result: Callable[[Finished], None] | None = None,
    ) -> None:
        self.graph, self.run, self.prefix = graph, run, prefix
        self.settled = dict(kept)
        self._outcomes = {prefix + name: settled.outcome for name, settled in kept.items()}
        self._definitions = keys.Definitions(graph.values(), run.history, prefix) if keyed else None
        self._watch, self._on_result = watch, on_result
        self._journal_path = journal_path
        self._loop: EventLoop | None = None
        self._lock = threading.Lock()

    def plant(self, result: StepResult) -> None:
        """Let a value that the user set stand for a task. It is not journaled, since the task never gave it."""
        try:
            data = self.run.dump(result.value)
            key = digest("planted", data) if self._definitions else "planted"
        except Unstorable:
            data, key = None, ""
        record = Finished(self.prefix + result.name, KIND, "succeeded", key, next(self.run.stamps), 0, value=data)
        outcome = self._outcomes[record.step] = Outcome(record, result.value)
        self.settled[result.name] = Settled(result, outcome, key or record.stamp, planted=True)

    def drive(self, width: int, fail_fast: bool) -> None:
        """Run the main graph, and then the detached tasks."""
        try:
            schedule(self.run, self._nodes(detached=False), self._outcomes, width=width, fail_fast=fail_fast)
            if nodes := self._nodes(detached=True):
                schedule(self.run, nodes, self._outcomes, width=width, fail_fast=False)
        finally:
            if self._loop:
                self._loop.close()
            for name in self.graph:
                if name not in self.settled and self.prefix + name in self._outcomes:
                    self._settle(name)

    def forecast(self) -> dict[str, str]:
        """In a dry run: the tasks that would run, and why."""
        nodes = self._nodes(detached=False) + self._nodes(detached=True)
        schedule(self.run, nodes, self._outcomes, width=1, fail_fast=False)
        return {
            node.id: self.run.forecast[node.id] or "it has not run" for node in nodes if node.id in self.run.forecast
        }

    def _nodes(self, *, detached: bool) -> list[Node]:
        prefix, build = self.prefix, self._build
        return [
            Node(prefix + name, [prefix + need.name for need in task.depends_on], partial(build, task))
            for name, task in self.graph.items()
            if bool(task.detached) is detached and name not in self.settled
        ]

    def _build(self, task: Task, _: object) -> Step:
        name, definitions = task.name, self._definitions
        needs: dict[str, Settled] = {}
        all_succeeded = True
        for need in task.depends_on:
            needs[need.name] = settled = self.settled.get(need.name) or self._settle(need.name)
            all_succeeded &= settled.outcome.ok
        step = Step(self.prefix + name, KIND, partial(self._act, task, needs))
        step.definition = definitions.of[name] if definitions else ""
        if not all_succeeded and (reason := _held_back(task, needs)):
            return step._replace(inputs="held back", condition=partial(str, reason))
        step.lenient, step.timeout = True, task.timeout_s
        if self._watch:
            step.action = partial(_watched, self._watch, step.action)
        if task.when is not None:
            step.condition = partial(self._when, task.when, needs)
        if task.validate is not None:
            step.contract = partial(self._validate, task.validate, name, needs)
        if task.retry:
            step.retry = Retry(task.retry + 1, 0, task.retry_backoff_base_ms / 1000, task.retry_max_backoff_ms / 1000)
        if task.retry_until:
            step.gates = [partial(self._until, task.retry_until)]
        if task.outputs:
            step.gates = [*step.gates, partial(self._wrote, task)]
        if definitions:
            tokens = [(need, needs[need].token) for need in sorted(needs)]
            step.inputs = keys.inputs_of(task, tokens, self._journal_path)
            step.portable = bool(self._journal_path) and name not in definitions.shared
            if task.outputs or not task.cache or name in definitions.opaque or definitions.imports[name]:
                step.stale = partial(self._stale, task, definitions)
        return step

    def _values(self, needs: Mapping[str, Settled]) -> dict[str, Any]:
        """The dependencies' values. With a journal, each call gets copies of its own."""
        values = {}
        for name, need in needs.items():
            outcome = need.outcome
            values[name] = self.run.load(outcome.data) if self._definitions and outcome.stored else need.result.value
        return values

    def _act(self, task: Task, needs: Mapping[str, Settled], attempt: Attempt) -> Any:
        values = self._values(needs)
        return self._await(attempt.call(lambda: task.fn(**values)), task.timeout_s)

    def _await(self, value: Any, timeout: float | None = None) -> Any:
        cls: type = type(value)
        if not _is_awaitable(cls):
            return value
        with self._lock:
            if self._loop is None:
                self._loop = EventLoop()
        return self._loop.wait(value, timeout)

    def _ask(self, gate: Callable[..., object], needs: Mapping[str, Settled]) -> Any:
        if (wanted := signature(gate).keywords) is not None:
            needs = {name: need for name, need in needs.items() if name in wanted}
        return self._await(gate(**self._values(needs)))

    def _when(self, when: Callable[..., object], needs: Mapping[str, Settled]) -> str | None:
        return None if self._ask(when, needs) else "its when= is false"

    def _validate(self, validate: Callable[..., object], name: str, needs: Mapping[str, Settled]) -> None:
        verdict = self._ask(validate, needs)
        if type(verdict).__name__ in ("bool", "bool_") and not verdict:  # NumPy has a False of its own.
            raise ValueError(f"the validate= of task {name!r} returned False")

    def _until(self, accept: Callable[[Any], object], _: Attempt, value: Any) -> Verdict:
        try:
            passed = bool(self._await(accept(value)))
        except Exception as error:
            raise _GateRaised("error", f"retry_until raised {type(error).__name__}: {error}") from error
        return Verdict("retry_until", passed, "" if passed else "the value was not accepted")

    def _wrote(self, task: Task, attempt: Attempt, _: Any) -> Verdict:
        if absent := files.absent(task.outputs):
            return Verdict("outputs", False, f"the task did not write {', '.join(absent)}")
        if self._definitions:
            attempt.facts.update(files.survey(task.outputs, self._journal_path))
        return Verdict("outputs", True)

    def _stale(self, task: Task, definitions: keys.Definitions, result: Finished, _: bool) -> str | None:
        if task.name in definitions.opaque or not task.cache:
            return definitions.opaque.get(task.name, "it has cache=False")
        self._load_classes(result, definitions.imports[task.name])
        if not task.outputs:
            return None

        return files.change(self.run.load(result.facts) or {}, task.outputs)

    def _load_classes(self, result: Finished, modules: Sequence[str]) -> None:
        """A value's class may be in a module that only its task imports. The task's code names it, not the journal."""
        for module in modules:
            if module not in sys.modules:
                with suppress(Unreadable):
                    self.run.load(result.value)
                    return
                with suppress(Exception):  # It is optional, or the task will say what is wrong when it runs.
                    import_module(module)

    def _settle(self, name: str) -> Settled:
        outcome = self._outcomes[self.prefix + name]
        record, token, key = outcome.record, "", None
        result = StepResult(name, _STATES[record.status], outcome.value)
        result.attempts = outcome.attempts
        log = self.run.history.steps[record.step]
        if outcome.reused:
            result.cached = True
        elif outcome.attempts > 1:
            result.duration_ms = 1000 * (record.at - log.attempts[-outcome.attempts].start.at)
        else:
            result.duration_ms = 1000 * record.seconds
        blocked = False
        if record.status == "failed":
            result.error, blocked = _own_error(outcome.error), True
        elif record.status == "skipped":
            result.reason = record.message
            blocked = any(self.settled[need.name].blocked for need in self.graph[name].depends_on)
        if self._definitions:
            key = record.key or log.attempts[-1].start.key
            result.step_key = keys.public(key) if not key.endswith("held back.") else None
            if not outcome.stored:
                token = record.stamp  # Unique, so nothing is replayed on the strength of a value we cannot compare.
                say(f"warning  {name}: {record.message}. It and its dependents will run again next time.")
            elif record.status == "succeeded":
                token = digest("result", key, record.value, record.facts)
            if self._on_result:
                self._on_result(record)
        settled = self.settled[name] = Settled(result, outcome, token, blocked)
        return settled


@lru_cache(maxsize=256)
def _is_awaitable(cls: type) -> bool:
    return issubclass(cls, Awaitable)


def _watched(watch: Watch, action: Callable[[Attempt], Any], attempt: Attempt) -> Any:
    with watch(attempt):
        return action(attempt)


def _held_back(task: Task, needs: Mapping[str, Settled]) -> str | None:
    """Why a task must be skipped, given that not all of its dependencies succeeded."""
    unmet = {name: need for name, need in needs.items() if need.result.state is not StepState.SUCCEEDED}
    name = next((name for name, need in unmet.items() if need.blocked), None)
    if name is None and task.allow_skipped and len(unmet) < len(needs):
        return None
    name = name or next(iter(unmet))
    return f"{name} {'failed' if unmet[name].result.state is StepState.FAILED else 'was skipped'}"


def _own_error(error: BaseException | None) -> BaseException | None:
    """The exception that a task's author expects, in place of the kernel's."""
    if isinstance(error, _GateRaised):
        return error.__cause__
    if isinstance(error, StepError) and error.reason == "verification_failed":
        return RuntimeError(str(error))
    return error
