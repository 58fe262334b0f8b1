"""Carries a run from state to state. Each pass performs one kernel step and marks the position that follows it."""

from collections.abc import Mapping
from typing import Any

from sluiceway.forms.machine import briefing
from sluiceway.forms.machine.children import children_step
from sluiceway.forms.machine.position import MARK, Position, Proof
from sluiceway.forms.machine.states import FINISH, NEEDS_HELP, WAIT_FOR_CHILD, Edge, Machine, State
from sluiceway.forms.machine.visit import Visit, agent_for
from sluiceway.forms.program import Ending
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import did_you_mean
from sluiceway.kernel.loop import perform
from sluiceway.kernel.records import Dropped, Received
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step
from sluiceway.kernel.waiting import Parked, Waitlist
from sluiceway.steps.site import Site
from sluiceway.steps.sleep import sleep_step
lazy from sluiceway.steps.agents.steps import open_command

CHAPTER_VISITS = 100
"""A runner that takes up a run reads the steps of at most this many visits."""


class Walk:
    def __init__(self, machine: Machine, run: Run, site: Site, values: Mapping[str, str]) -> None:
        self.machine, self.run, self.site, self.values = machine, run, site, values
        self.at = Position.of(run.history)
        self._stamp = self.at.stamp

    def drive(self) -> Ending:
        if not self.at.visit:
            self._enter(self.site.settings.state or self.machine.starts[0], None, "started", "")
        move = next((message for message in reversed(self.run.history.messages) if message.kind == "move"), None)
        if move and move.number > self.at.moved:
            self._move(move)
        self._announce("state", self.at.state)
        ending = None
        while True:
            self._announce(MARK, self.at.stored())
            if ending:
                return ending
            ending = self._advance()

    def _move(self, order: Received) -> None:
        waits = (log for log in self.run.history.current() if log.kind in ("sleep", "children") and not log.result)
        if abandoned := [log.id for log in waits]:
            self.run.record(Dropped(abandoned))
        self.at = self.at._replace(moved=order.number, session=self._session())
        self._enter(self.run.load(order.body)["state"], None, "moved", "it was moved here by hand")

    def _advance(self) -> Ending | None:
        at, states = self.at, self.machine.states
        if (state := states.get(at.state)) is None:
            problem = f"the flow has no state `{at.state}` now.{did_you_mean(at.state, states)}"
            return Ending("needs_human", detail=f"{problem} Put it back, or use `flow move {self.site.run} STATE`.")
        if at.plea and not any(ended.step == at.step_id for ended in self.run.history.endings):
            # Until this ending is on record nobody has been asked, so whoever drives the run is not answering.
            return Ending("needs_human", detail=at.plea, step=at.step_id)
        if at.done and state.ends:
            return self._ending(state)
        if overrun := self._overrun(state):
            return Ending("budget_exceeded", detail=f"{overrun}. Raise it in the file.", kind="max_visits")
        visit = Visit(self.machine, self.site, self.values, state, at)
        if at.wait:
            self._perform(sleep_step(self.site, visit.frame(f"{at.visit_id}/wait"), at.wait))
            self.at = self.at._replace(wait=0.0)
        elif at.children:
            outcome = self._perform(children_step(self.site, visit.frame(f"{at.step_id}/children"), at.children))
            self.at = self.at._replace(children=(), awaited=at.children, news=briefing.after_wait(outcome.value))
        elif at.proof and self.site.watch and (lapse := self.site.watch.lapsed(Proof(*at.proof).checked)):
            self._recheck(visit, Proof(*at.proof), lapse)
        elif state.needs_agent and not state.command:
            return self._turn(visit, None)
        else:
            return self._command(visit)
        return None

    def _recheck(self, visit: Visit, proof: Proof, lapse: int) -> None:
        """Somebody changed the workspace while the run was parked. Unless the gates still pass, go back before them."""
        guarded, judged = self.machine.states.get(proof.state), self.run.history.steps[proof.judged].result
        assert judged
        step = visit.recheck(guarded.file_gates(proof.choice) if guarded else (), judged, lapse)
        if (outcome := self._perform(step)).ok:
            self.at = self.at._replace(proof=list(proof._replace(checked=step.id)))
        else:
            self._enter(proof.state, None, "expired", outcome.record.message.partition("\n")[0])
            self.at = self.at._replace(news=f"{briefing.EXPIRED} {outcome.record.message}")

    def _command(self, visit: Visit) -> Ending | None:
        outcome = self._perform(visit.command())
        if not outcome.ok:
            return Ending("step_failed", step=outcome.record.step)
        if visit.state.needs_agent:
            return self._turn(visit._replace(at=self.at), outcome.value)
        self.at = self.at._replace(turn=self.at.turn + 1)
        if visit.state.ends:
            self._finish(self.at.reason)
        else:
            facts = self.run.load(outcome.record.facts)
            self._leave(visit.state, facts["choice"], facts["reason"])
        return None

    def _turn(self, visit: Visit, result: Mapping[str, Any] | None) -> Ending | None:
        state, before = visit.state, self.at
        task = briefing.task(state, self.values, result)
        told = digest("task", task)
        outcome = self._perform(visit.turn("" if before.session and told == before.told else task, result))
        session = outcome.value["session"] if outcome.ok else self._session()
        if session and session != before.session:
            self._publish(state, session)
        self.at = self.at._replace(session=session)
        if not outcome.ok and outcome.record.reason not in ("verification_failed", "session_lost"):
            return Ending("step_failed", step=outcome.record.step)
        artifacts = sorted({*before.artifacts, *(outcome.value or {}).get("artifacts", ())})
        self.at = self.at._replace(turn=before.turn + 1, told=told, news="", plea="", artifacts=artifacts)
        if outcome.ok:
            self._obey(state, briefing.decision(state, outcome.value["output"]))
        elif outcome.record.reason == "session_lost" and before.session:
            self.at = self.at._replace(session=None, news=f"{briefing.CONVERSATION_LOST}\n\n{before.news}".strip())
        else:
            self._plead(f"the agent could not leave `{state.name}`: {outcome.record.message}")
        return None

    def _obey(self, state: State, decided: briefing.Decision) -> None:
        choice, reason, children = decided
        if state.edge(choice):
            self._leave(state, choice, reason)
        elif choice == FINISH:
            self._finish(reason)
        elif choice == NEEDS_HELP:
            self._plead(f"the agent needs help in `{state.name}`: {reason or 'it gave no reason'}")
        else:
            children = children if choice == WAIT_FOR_CHILD else []
            stalls = 0 if set(children) - set(self.at.awaited) else self.at.stalls + 1
            self.at = self.at._replace(children=children, stalls=stalls, news=briefing.CONTINUE)
            if children:  # The state has acted on its proof, and to go back now would do that work twice.
                self.at = self.at._replace(proof=())
            self._event(choice.replace("-", "_"), reason)
            if stalls >= (limit := state.spec.max_turns or self.machine.header.max_turns):
                self._plead(f"the agent has had {limit} turns in `{state.name}`, its `maxTurns`, and has not left it")

    def _leave(self, state: State, choice: str, reason: str) -> None:
        edge = state.edge(choice)
        assert edge
        step, proof = self.at.last, self.at.proof if state.kind == "state" else ()
        if state.file_gates(choice) and edge.target != state.name:
            proof = list(
                Proof(state.name, choice, f"{step}/run" if state.command and state.needs_agent else step, step)
            )
        self._enter(edge.target, edge, "transition", reason)
        self.at = self.at._replace(proof=proof)
        if self.at.visit % CHAPTER_VISITS == 0:
            self._turn_page()

    def _turn_page(self) -> None:
        """The new chapter repeats the results that the position still refers to."""
        self._announce(MARK, self.at.stored())
        self.run.turn_page()
        for step in dict.fromkeys(self.at.proof[2:]):
            if (log := self.run.history.steps.get(step)) and log.result:
                self.run.record(log.result._replace(seconds=0.0))

    def _enter(self, name: str, edge: Edge | None, event: str, reason: str) -> None:
        state = self.machine.states.get(name)
        wait = self.machine.delay(edge, state, self.values) if state else 0.0
        path = f"{self.at.state} -> {name}" if self.at.visit else name
        self.at = self.at.enter(name, self._stamp, wait, reason, counted=bool(state and state.spec.max_visits))
        self._event(event, f"{path}: {reason}" if reason else path)
        self._announce("state", name)

    def _finish(self, reason: str) -> None:
        self.at = self.at._replace(done=True, reason=reason)
        self._event("finished", f"{self.at.state}: {reason}" if reason else self.at.state)

    def _plead(self, plea: str) -> None:
        """After the resume, V1 gives the state's whole task again, and V2 asks for the choice alone."""
        told = "" if self.machine.version == 1 else self.at.told
        self.at = self.at._replace(plea=plea, stalls=0, told=told, news=briefing.RESUMED)
        self._event("needs_help", plea)

    def _ending(self, state: State) -> Ending:
        value, code = {"end_state": state.name, "reason": self.at.reason}, state.spec.exit
        if code:
            return Ending("step_failed", value, f"it ended in `{state.name}`, which exits {code}", code, "exit_state")
        return Ending("success", value, exit_code=code)

    def _overrun(self, state: State) -> str | None:
        whole, own = self.machine.header.max_visits, state.spec.max_visits
        if own and self.at.visits.get(state.name, 0) > own:
            return f"`{state.name}` was not entered again: it has had the {own:,} visits that its `maxVisits` allows"
        if whole and self.at.visit > whole and not state.ends:
            return f"`{state.name}` was not entered: the run has made the {whole:,} visits that `maxVisits` allows"
        return None

    def _perform(self, step: Step) -> Outcome:
        """Take the step, through any waits that are too short to park the run for."""
        while True:
            try:
                outcome = perform(self.run, step)
            except Parked as parked:
                if self.run.dry:
                    raise
                waitlist: Waitlist[Step] = Waitlist(self.run)
                waitlist.add(step, parked)
                waitlist.linger()
            else:
                if outcome.ok:
                    self.at, self._stamp = self.at._replace(last=step.id), outcome.lineage.stamp
                return outcome

    def _session(self) -> str | None:
        """The conversation, counting one that the unfinished step began."""
        log = self.run.history.steps.get(self.at.step_id)
        noted = (attempt.notes.get("session") for attempt in reversed(log.attempts if log else ()))
        return next(filter(None, noted), self.at.session)

    def _publish(self, state: State, session: str) -> None:
        self._announce(
            "conversation", open_command(self.site, agent_for(self.machine, state, self.site).model, session)
        )

    def _announce(self, name: str, value: object) -> None:
        if self.run.marked(name) != value:
            self.run.mark(name, value)

    def _event(self, kind: str, detail: str) -> None:
        self.run.mark("event", {"kind": kind, "detail": detail})
