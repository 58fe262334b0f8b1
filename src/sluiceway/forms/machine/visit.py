"""The kernel steps that a visit to a state is made of."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sluiceway.forms.machine import briefing
from sluiceway.forms.machine.position import Position
from sluiceway.forms.machine.states import FINISH, Edge, Machine, State
from sluiceway.forms.verification import fill_gate
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.records import Finished
from sluiceway.kernel.step import Lineage, Step
from sluiceway.steps.agents.spec import Agent, Choice, resolve
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import Case, Check, ExitCode, Gate, Judgement
from sluiceway.steps.results import Result
from sluiceway.steps.shell import Shell, shell_step
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.policy import Policy
lazy from sluiceway.steps.agents.steps import agent_step

AGENT_ATTEMPTS = 5
"""How often a turn may give a bad answer or fail a gate, unless its state has `maxIterations`."""


def agent_for(machine: Machine, state: State, site: Site) -> Agent:
    """Who takes this state's turns, as yet without a prompt. Raises a Refusal."""
    header, spec = machine.header, state.spec
    model = resolve(site, Choice(), flow=Choice(header.cli, header.model), fallback="codex")
    return Agent(
        model,
        "",
        briefing.answer_schema(state, machine.version),
        Policy(recovery="inspect"),  # The conversation remembers the edits of a turn that was cut short, so they stay.
        spec.mode or header.mode,
        spec.thinking or header.thinking or ("xhigh" if model.cli == "codex" else None),
        header.fast if spec.fast is None else spec.fast,
        leaves_jobs=True,  # One state may start a job, for a later one to look at.
    )


class Visit(NamedTuple):
    """`values` fill the placeholders."""

    machine: Machine
    site: Site
    values: Mapping[str, str]
    state: State
    at: Position

    def frame(self, step: str) -> Frame:
        return Frame(step, Lineage(self.at.stamp), [self.at.last] if self.at.last else ())

    def command(self) -> Step:
        """The step of a state with no prompt. Unless an agent is to choose, its `facts` hold the edge that it took."""
        state = self.state
        checks: list[Gate | Check] = [*self._filled(state.gates)]
        if state.edges and not state.needs_agent:
            routes = [[edge.choice, [gate.identity for gate in self._filled(edge.gates)]] for edge in state.edges]
            checks.append(Check("transition", routes, self._route))
        frame = self._work(checks, 1)._replace(bound=self.values)
        if state.needs_agent:  # It runs before each turn, as a person or a child has been at work since the last.
            frame = frame._replace(id=f"{self.at.step_id}/run")
        if state.command is None:
            return frame.step(self.site, "state", lambda _: "", None)
        # An exit code above 0 is a failure, unless the transitions are there to judge it.
        judged = any(edge.condition or edge.gates for edge in state.edges) and ExitCode() not in state.gates
        shell = Shell(state.command.command, state.command.values(self.values), record=judged)
        return shell_step(self.site, frame, shell)

    def turn(self, task: str, result: Mapping[str, Any] | None) -> Step:
        """One turn of the agent, which works and chooses. `result` is that of the state's command, if it has one."""
        state, at = self.state, self.at
        owners: list[tuple[str | None, Sequence[Gate]]] = [] if result else [(None, state.gates)]
        owners += [(edge.choice, edge.gates) for edge in state.edges]
        checks = [Check("answer", None, self._judge_answer)] + [
            Check(gate.type, [choice, gate.identity], partial(self._judge_exit, choice, gate, result))
            for choice, theirs in owners
            for gate in self._filled(theirs)
        ]
        prompt = briefing.prompt(self.site, state, self.values, first=not at.session, news=at.news, task=task)
        agent = agent_for(self.machine, state, self.site)._replace(prompt=prompt, session=at.session)
        return agent_step(self.site, self._work(checks, AGENT_ATTEMPTS), agent)

    def recheck(self, gates: Sequence[Gate], judged: Finished, number: int) -> Step:
        """Has gates judge an earlier result again, now that the workspace has been changed."""

        def judge(gate: Gate, attempt: Attempt, _: Any) -> Judgement:
            return gate.verdict(self._case(attempt, judged.kind, attempt.run.load(judged.value)))

        checks = [Check(gate.type, gate.identity, partial(judge, gate)) for gate in self._filled(gates)]
        frame = self.frame(f"{self.at.visit_id}/recheck{number}")._replace(gates=checks)
        return frame.step(self.site, "state", lambda _: "", None)

    def _work(self, checks: Sequence[Gate | Check], attempts: int) -> Frame:
        spec = self.state.spec
        return self.frame(self.at.step_id)._replace(
            gates=checks,
            attempts=spec.max_iterations or attempts,
            timeout=spec.timeout_ms / 1000 if spec.timeout_ms else None,
            secrets=self.machine.header.secrets,
        )

    def _route(self, attempt: Attempt, value: Any) -> Judgement:
        """Take the first edge whose gates pass."""
        case = self._case(attempt, attempt.step.kind, value)
        closed: list[str] = []
        for edge in self.state.edges:
            passed, evidence = self._opens(edge, case)
            if passed:
                attempt.facts.update(choice=edge.choice, reason=evidence or "; ".join(closed))
                return True, "; ".join([*closed, f"took {edge.choice}"])
            closed.append(f"not {edge.choice}: {evidence}")
        return False, "no transition's gates passed: " + "; ".join(closed)

    def _opens(self, edge: Edge, case: Case) -> Judgement:
        evidence = []
        for gate in self._filled(edge.gates):
            passed, detail = gate.verdict(case)
            if not passed:
                return False, detail
            evidence.append(detail)
        return True, "; ".join(evidence)

    def _judge_answer(self, attempt: Attempt, value: Any) -> Judgement | None:
        objection = briefing.objection(briefing.decision(self.state, value["output"]), self.machine.version)
        return (False, objection) if objection else None

    def _judge_exit(
        self, edge: str | None, gate: Gate, result: Mapping[str, Any] | None, attempt: Attempt, value: Any
    ) -> Judgement | None:
        """A gate applies when the agent takes its edge or, if it is the state's own, leaves by any way."""
        choice = briefing.decision(self.state, value["output"]).choice
        if choice != edge and (edge is not None or not (choice == FINISH or self.state.edge(choice))):
            return None
        if result:
            return gate.verdict(self._case(attempt, "shell", result))
        whole_visit = {**value, "artifacts": sorted({*self.at.artifacts, *value["artifacts"]})}
        return gate.verdict(self._case(attempt, "agent", whole_visit))

    def _case(self, attempt: Attempt, kind: str, value: Any) -> Case:
        stored = attempt.run.load(attempt.run.dump(value))  # With secrets masked.
        return Case(self.site, attempt, Result(kind, stored), self.site.cwd, self.values)

    def _filled(self, gates: Sequence[Gate]) -> list[Gate]:
        return [fill_gate(gate, self.values) for gate in gates]
