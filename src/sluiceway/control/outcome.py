"""How a run came out, for whoever ran it or waited for it: an exit code, and what to do next."""

import shlex
from typing import NamedTuple

from sluiceway.control.kept import kept_settings
from sluiceway.control.questions import OpenQuestion, open_questions
from sluiceway.control.report import Document, spending, timestamp
from sluiceway.kernel.errors import Diagnostic
from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.records import Ended
from sluiceway.kernel.values import plain
from sluiceway.steps.results import tail
from sluiceway.store.runs import Store

_EXIT_CODES = {"success": 0, "declined": 0, "step_failed": 1, "canceled": 1, "budget_exceeded": 1}
_STATUS = {0: "completed", 1: "failed", 3: "parked"}
PARKED = 3


class Outcome(NamedTuple):
    """`document` is what `--json` gives, with `diagnostics` in it."""

    exit_code: int
    diagnostics: list[Diagnostic]
    questions: list[OpenQuestion]
    document: Document


def outcome(store: Store, run: int, history: History | None = None) -> Outcome:
    summary = store.summary(run)
    history = history or store.history(run)
    assert history.began
    ended = history.ended or Ended(0, summary.phase, None)
    code = _EXIT_CODES.get(ended.verdict or "", PARKED)
    logs, spend = history.current(), store.family_spend(run)
    questions = open_questions(store, summary, history)
    failed = [
        log
        for log in (logs if ended.verdict == "step_failed" else ())
        if log.status == "failed" and (log.id == ended.step if ended.step else not ended.kind)
    ]
    if failed:
        diagnostics = [_failure(run, log, ended.detail if ended.step else "") for log in failed]
    elif questions and ended.verdict == "needs_human":
        diagnostics = [_question(run, asked, summary.background) for asked in questions]
    else:
        diagnostics = _others(run, ended)
    document: Document = {
        "ok": code == 0,
        "path": summary.path,
        "runId": run,
        "status": _STATUS[code],
        "completionReason": ended.verdict,
        "completedSteps": sum(log.status == "succeeded" for log in logs) + history.unread_results,
        "value": plain(ended.value),
        "state": summary.state,
        "spent": spending(spend.tokens, spend.dollars, spend.unmetered),
        "reran": {log.id: why for log in logs if (why := _why(log, history.began.at))},
        "diagnostics": [
            diagnostic.as_json() | (_evidence(history.steps[diagnostic.step]) if diagnostic.step and failed else {})
            for diagnostic in diagnostics
        ],
    }
    if ended.detail:
        document["completionDetail"] = ended.detail
    if parked := next((log for log in logs if log.waiting and code == PARKED), None):
        document["parkedStep"] = {"id": parked.id, "type": parked.kind}
    if questions:
        first = questions[0].question
        document["humanWait"] = {"waitId": first.id, "question": first.text, "to": first.to}
        document["next"] = questions[0].command
    if (donor := kept_settings(history.began).donor) is not None:
        executed = sum(bool(log.attempts) for log in logs)
        reused = sum(log.reused and not log.attempts for log in logs)
        document["reuse"] = {"fromRunId": donor, "reusedSteps": reused, "executedSteps": executed}
    return Outcome(code if ended.exit_code is None else ended.exit_code, diagnostics, questions, document)


def _why(log: StepLog, since: float) -> str:
    return next((it.start.why for it in reversed(log.attempts) if it.start.at >= since and it.start.why), "")


def _failure(run: int, log: StepLog, detail: str) -> Diagnostic:
    assert log.result
    tries = 0
    for attempt in reversed(log.attempts):
        if tries and type(attempt.end) is type(log.result):
            break
        tries += 1
    place = f"run {run}, step {log.id}" + (f", attempt {tries} of {tries}" if tries > 1 else "")
    lines = [*log.result.message.splitlines(), *detail.splitlines(), f"output:  flow logs {run} {shlex.quote(log.id)}"]
    message = "\n  ".join([place, *lines, f"retry:   flow resume {run}"])
    return Diagnostic(log.result.reason, message, "failure", log.id)


def _evidence(log: StepLog) -> Document:
    assert log.result
    found = {"stepType": log.kind, "completionReason": log.result.reason, "attempt": len(log.attempts)}
    if log.kind == "shell" and (value := log.result.value):
        found |= {
            "exitCode": value["exit_code"],
            "stdoutTail": tail(value["stdout"]),
            "stderrTail": tail(value["stderr"]),
        }
    return found | {"detail": log.result.message}


def _question(run: int, asked: OpenQuestion, background: bool) -> Diagnostic:
    to = f" {asked.question.to}" if asked.question.to else ""
    lines = [f"run {asked.run}, step {asked.question.id}, asks{to}:", *asked.question.text.splitlines()]
    lines += [f"answer:  {asked.command}", *([] if background else [f"then:    flow resume {run}"])]
    return Diagnostic("run_parked", "\n  ".join(lines), "parked", asked.question.id)


def _others(run: int, ended: Ended) -> list[Diagnostic]:
    def message(what: str, advice: str = "") -> str:
        return "\n  ".join([f"run {run}{what}", *ended.detail.splitlines(), *filter(None, [advice])])

    resume = f"go on:   flow resume {run}"
    match ended.verdict:
        case "success":
            return []
        case "declined":
            return [Diagnostic("run_declined", message(""), "declined")]
        case "step_failed":
            retry = "" if ended.exit_code else f"retry:   flow resume {run}"
            return [Diagnostic(ended.kind or "step_failed", message("", retry), "failure")]
        case "budget_exceeded":
            more = " --budget '$N/run'" if ended.kind == "budget_exceeded" else ""
            return [Diagnostic(ended.kind, message("", resume + more), "failure")]
        case "canceled":
            stopped = ended.phase == "stopped"
            return [Diagnostic("canceled", message(" was stopped") if stopped else message("", resume), "failure")]
    what = {
        "needs_help": " needs a person",
        "suspended": " is paused",
        "waiting": f" waits until {timestamp(ended.ready_at)}",
        "waiting_children": " waits for other runs",
    }
    return [Diagnostic("run_parked", message(what.get(ended.phase, " has not ended"), resume), "parked")]
