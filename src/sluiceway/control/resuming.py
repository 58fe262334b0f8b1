"""Resuming: the flow file is read afresh, which is how a fix reaches a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sluiceway.control.kept import kept_settings, kept_source
from sluiceway.control.names import find_step
from sluiceway.control.runner import Held, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.forms.program import Program
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.history import History
from sluiceway.kernel.records import Directed
from sluiceway.store.runs import Summary
lazy from sluiceway.control import surroundings
lazy from sluiceway.control.approval import require, vet_edit
lazy from sluiceway.control.driver import driver
lazy from sluiceway.control.workspace import undo_tampering


class Changes(NamedTuple):
    """Steps to `redo` with all that follows them, steps whose results to `keep` or to `set`, and new `settings`.

    `approve` is the code of an edit that an agent could have made.
    """

    redo: Sequence[str] = ()
    keep: Sequence[str] = ()
    set: Mapping[str, Any] = {}
    settings: Mapping[str, Any] = {}
    approve: str | None = None


class Forecast(NamedTuple):
    """What a resume would do with a step: `reuse` it or `run` it."""

    id: str
    action: str
    why: str


def prepare(
    runner: Runner, held: Held, changes: Changes, program: Program | None = None
) -> tuple[Program, list[Diagnostic]]:
    """Record a resume, so that whoever drives the run next carries it out. Gives the program, and warnings."""
    summary = held.summary
    if summary.phase == "stopped" and not changes.redo:
        advice = (
            f"flow move {summary.id} STATE" if summary.form == "machine" else f"flow resume {summary.id} --from STEP"
        )
        raise Refusal.of("run_stopped", f"run {summary.id} was stopped. To take it up again: {advice}")
    if any(log.kind == "agent" and log.attempts and not log.attempts[-1].end for log in held.history.steps.values()):
        for undone in undo_tampering(runner.store, summary, held.history):
            runner.tell(undone)
    program, notes = (program, []) if program else _reload(runner, summary, held.history, changes.approve)
    directives = _directives(summary, held.history, program, changes)
    settings = kept_settings(held.began)._replace(**changes.settings)
    warnings = runner.approve(program, Path(summary.cwd), settings)
    if changes.set:
        runner.rehearse(summary, program, directives)  # A step may refuse the value.
    runner.amend(held, program, settings, directives)
    return program, notes + warnings


def resume_in_background(runner: Runner, run: int, changes: Changes) -> list[Diagnostic]:
    """Record a resume and hand the run to the driver. Gives the warnings."""
    with runner.hold(run) as held:
        env = surroundings.at_resume(runner.store, held.summary, runner.env)
        program, warnings = prepare(runner._replace(env=env, submits=runner.store.shared), held, changes)
        surroundings.add(runner.store, held.summary, env, program.secrets)
    driver(runner.store).start(run, runner.env)
    return warnings


def forecast(runner: Runner, run: int, changes: Changes) -> list[Forecast]:
    summary, history = runner.store.summary(run), runner.store.history(run)
    program, _ = _reload(runner, summary, history, changes.approve)
    rehearsal = runner.rehearse(summary, program, _directives(summary, history, program, changes))
    steps = [log.id for log in rehearsal.history.current() if log.reused or log.id in rehearsal.forecast]
    return [
        Forecast(step, "run", rehearsal.forecast[step] or "it has not run yet")
        if step in rehearsal.forecast
        else Forecast(step, "reuse", "")
        for step in dict.fromkeys([*steps, *rehearsal.forecast])
    ]


def _reload(
    runner: Runner, summary: Summary, history: History, approve: str | None
) -> tuple[Program, list[Diagnostic]]:
    assert history.began
    if kept_settings(history.began).approval:
        require(runner.store, summary.id)
    source, notes = kept_source(summary.path, history.began, runner.env), []
    if source.path.exists():
        kept, source = source, read_source(source.path, source.entry)
        if source != kept:
            vet_edit(runner.store, summary, kept, source, runner.env, approve)
    else:
        notes = [
            Diagnostic("flow_file_gone", "it is gone, so the run's own copy is used.", "warning", file=summary.path)
        ]
    program = load(source)
    if program.form != summary.form:
        message = f"it is no longer the kind of flow that run {summary.id} began with. Start a new run."
        raise Refusal.of("invalid_spec", message, file=summary.path)
    return program, notes


def _directives(summary: Summary, history: History, program: Program, changes: Changes) -> list[Directed]:
    asked = [
        *(Directed(step, "redo") for step in changes.redo),
        *(Directed(step, "keep") for step in changes.keep),
        *(Directed(step, "set", value) for step, value in changes.set.items()),
    ]
    if not asked:
        return []
    if summary.form == "machine":
        message = f"a state machine goes on from where it is. To go elsewhere: flow move {summary.id} STATE"
        raise Refusal.of("invalid_invocation", message)
    outline = program.outline()
    known = list(outline.nodes if outline else (log.id for log in history.current()))
    directives = {(step := find_step(it.step, known, summary.id)): it._replace(step=step) for it in asked}
    if len(directives) < len(asked):
        raise Refusal.of("invalid_invocation", "name a step in only one of --from, --keep and --set.")
    for step, directive in directives.items():
        result = history.steps[step].result if step in history.steps else None
        if directive.action == "keep" and not (result and result.status == "succeeded"):
            raise Refusal.of("invalid_invocation", f"step {step} has no result to keep. Give it one with --set.")
    return list(directives.values())
