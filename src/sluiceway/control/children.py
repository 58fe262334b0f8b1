"""Child runs. The parent's step drives its child on its own thread, and parks for as long as the child is parked."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NoReturn

from sluiceway.control.driving import INBOX_SECONDS, standing_order
from sluiceway.control.kept import kept_settings, kept_source
from sluiceway.control.locate import locate
from sluiceway.control.questions import child_of
from sluiceway.control.runner import Busy, Held, Launch, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.forms.program import Program, Source
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import OverBudget, Refusal, StepError
from sluiceway.kernel.history import History
from sluiceway.kernel.values import Unreadable, decode
from sluiceway.kernel.waiting import Parked, Wait
from sluiceway.steps.site import Settings, Site
lazy from sluiceway.control.approval import vet_dispatch
lazy from sluiceway.control.outcome import outcome

_SPENT = ("verification_failed", "child_stopped")
"""After these failures the same child could give nothing else, so the step's next attempt has a new one."""
_PATIENCE_SECONDS = 2.0
"""A child that waits for longer parks, so that it holds no thread and its parent is free to end."""
MAX_RECURSIVE_RUNS = 256
"""A flow that calls itself twice over would start tens of thousands of runs before it was too deep."""


def dispatch(runner: Runner, site: Site, attempt: Attempt, flow: str, args: Mapping[str, Any]) -> Any:
    """The child's value. Raises Parked while it waits, and a StepError if it ends in anything but success."""
    try:
        return _Child(runner, site, attempt, args).see_through(flow)
    except Refusal as refusal:
        lines = (str(diagnostic).partition("] ")[2] for diagnostic in refusal.diagnostics)
        raise StepError(refusal.diagnostics[0].kind, "\n".join(lines)) from None


class _Child:
    def __init__(self, runner: Runner, site: Site, attempt: Attempt, args: Mapping[str, Any]) -> None:
        self._runner, self._site, self._attempt, self._parent = runner, site, attempt, attempt.run
        self._store, self._args = runner.store, args
        self._program: Program | None = None
        self._pausing = False

    def see_through(self, flow: str) -> Any:
        attempt = self._attempt
        spent = sum(it.end.reason in _SPENT for it in attempt.log.attempts if it.end)
        edits = sum(before.start.key != after.start.key for before, after in pairwise(attempt.log.attempts))
        origin = digest("child", attempt.idempotency_key, spent + edits)  # An edit that is undone has a new child too.
        found = self._store.find(origin)
        child = found.id if found else self._create(flow, origin)
        if attempt.log.attempts[-1].notes.get("child") != child:
            self._retire_others(child)
            attempt.note("child", child)
        while True:
            try:
                with self._runner.hold(child) as held:
                    self._advance(held)
                break
            except Busy:  # Someone has resumed the child by itself.
                self._parent.cancelled.wait(INBOX_SECONDS)
                self._parent.check()
        if (order := standing_order(self._parent.history)) and order.kind == "stop":
            _stop(self._runner, child)
        self._parent.check()
        return self._result(held)

    def _create(self, flow: str, origin: str) -> int:
        site = self._site
        try:
            source = locate(flow, site.env, site.path.parent)
        except Refusal as refusal:
            try:
                source = locate(flow, site.env, site.cwd)
            except Refusal:
                raise refusal from None
        self._vet(source)
        program = self._load(source)
        self._limit_recursion(program)
        bound = program.bind(self._args, None)
        launch = Launch(program, bound, program.workdir(site.cwd, bound), self._settings(Settings()), site.run)
        self._runner.approve(program, launch.cwd, launch.settings)
        return self._runner.create(launch, origin=origin)

    def _limit_recursion(self, program: Program) -> None:
        parent = self._store.summary(self._site.run)
        same = (program.name, str(program.source.path))
        runs = [it.id for it in (parent, *self._store.ancestors(parent)) if (it.flow, it.path) == same][-1:]
        for run in runs:
            runs += (child.id for child in self._store.children(run))
            if len(runs) > MAX_RECURSIVE_RUNS:
                message = f"{program.name} calls itself, and has started {MAX_RECURSIVE_RUNS} runs. Does it ever stop?"
                raise Refusal.of("nesting_too_deep", message)

    def _vet(self, source: Source) -> None:
        """A run that a confined agent started may be about to load a file that the agent wrote."""
        if self._site.settings.ceiling:
            vet_dispatch(self._site, self._attempt, source, self._args)

    def _load(self, source: Source) -> Program:
        """A child has its parent's environment, so it keeps its parent's secrets too."""
        self._program = program = load(source)
        program.secrets = list(dict.fromkeys([*program.secrets, *sorted(self._site.secrets)]))
        return program

    def _settings(self, own: Settings) -> Settings:
        given = self._site.settings
        return own._replace(ceiling=given.ceiling, sandbox=given.sandbox, agent_capacity=given.agent_capacity)

    def _advance(self, held: Held) -> None:
        """Drive the child if there is any reason to. A resume of its parent reads its file afresh too."""
        summary, parent = held.summary, self._parent.history
        if summary.phase == "stopped" or summary.verdict in ("success", "declined"):
            return
        assert parent.began
        resumed = parent.began.settings["read"] > held.began.settings["read"]
        self._pass_on_wake(held)
        if not (resumed or self._due(held)):
            return
        source = kept_source(summary.path, held.began, self._site.env)
        if resumed and source.path.exists():
            kept, source = source, read_source(source.path, source.entry)
            if source != kept:
                self._vet(source)
        program = self._program or self._load(source)
        if resumed:
            self._runner.amend(held, program, self._settings(kept_settings(held.began)))
        patience = min(self._runner.patience, _PATIENCE_SECONDS)
        self._runner._replace(patience=patience, leaving=self._gives_way).drive(held, program, within=self._parent)

    def _gives_way(self) -> bool:
        """A child could go on for ever, so it parks for its parent's pause, even one that is then taken back."""
        self._pausing = self._pausing or self._parent.pausing
        return self._runner.leaving() or (self._pausing and not self._parent.cancelled.is_set())

    def _due(self, held: Held) -> bool:
        ended, previous = held.history.ended, self._attempt.previous
        if ended is None or ended.verdict in ("canceled", "budget_exceeded"):
            return True
        if ended.phase == "finished":  # Its failure is told first, and only then is it tried again.
            return bool(previous and previous.end and previous.end.at >= ended.at)
        timely = ended.ready_at is not None and ended.ready_at <= self._parent.clock.now()
        others = len(_awaited(held)) > 1
        return ended.phase != "suspended" and (timely or others or bool(held.journal.inbox(held.summary.received)))

    def _pass_on_wake(self, held: Held) -> None:
        if ended := held.history.ended:
            since = self._attempt.recall("parked at")
            woken = (it for it in self._parent.history.messages if it.kind == "wake")
            if since is not None and ended.ready_at is not None and any(it.number > since for it in woken):
                self._store.post(held.summary.id, "wake")

    def _result(self, held: Held) -> Any:
        ended = held.history.ended
        assert ended
        if ended.verdict == "success":
            return self._value(held, ended.value)
        if ended.phase in ("finished", "stopped"):
            self._fail(held.summary.id, held.history)
        self._attempt.note("parked at", self._parent.news)
        if ended.verdict == "needs_human" and ended.detail:
            self._runner.tell(f"run {held.summary.id} needs a person: {ended.detail}")
        person = ended.phase in ("needs_help", "suspended")
        raise Parked(Wait(ended.ready_at, runs=_awaited(held), person=person))

    def _value(self, held: Held, data: object) -> Any:
        try:
            return decode(data)
        except Unreadable:  # The child ended in another process, and its file has the value's classes.
            self._load(kept_source(held.summary.path, held.began, self._site.env))
            return decode(data)

    def _fail(self, child: int, history: History) -> NoReturn:
        assert history.ended
        verdict = history.ended.verdict
        for limit in self._parent.limits if verdict == "budget_exceeded" else ():
            if overrun := limit():
                raise OverBudget(f"child run {child} was cut off: {overrun}")
        for log in history.current():
            if log.status == "failed" and log.result and log.result.reason == "nesting_too_deep":
                raise StepError(log.result.reason, log.result.message)  # Said once, and not tried again at each level.
        told = (line for it in outcome(self._store, child, history).diagnostics for line in str(it).splitlines())
        message = "\n".join(line.strip() for line in told if not line.lstrip().startswith("retry:"))
        if verdict == "step_failed":
            raise StepError("child_failed", f"its child {message}", "attempt")
        reason = {"declined": "child_declined", "canceled": "child_stopped"}.get(verdict or "", "child_failed")
        raise StepError(reason, f"its child {message}")

    def _retire_others(self, child: int) -> None:
        """Stop the children that this step had before it was edited."""
        for other in {it.notes.get("child", child) for it in self._attempt.log.attempts} - {child}:
            _stop(self._runner, other)


def dismiss(runner: Runner, history: History) -> None:
    """A run is done: stop the children that it left waiting, as an edit, a lost race or `f.done` can."""
    for child in filter(None, map(child_of, history.steps.values())):
        _stop(runner, child)


def _stop(runner: Runner, run: int) -> None:
    if (summary := runner.store.get(run)) and not summary.over:
        runner.store.post(run, "stop")
        runner.settle(run)
        for child in runner.store.children(run):
            _stop(runner, child.id)


def _awaited(held: Held) -> list[int]:
    """The child, and the runs with runners of their own that it or its descendants wait for."""
    waits = (log.waiting for log in held.history.current() if log.waiting)
    return [held.summary.id, *(run for wait in waits for run in wait.runs[wait.kind == "dispatch" :])]
