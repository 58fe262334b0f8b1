"""What a run looks like from outside: the documents that `show`, `list` and `export` give."""

import time
from collections.abc import Iterable
from typing import Any

from sluiceway.control.questions import OpenQuestion, open_questions
from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.records import NAMES, Ended, Phase, Record
from sluiceway.kernel.values import plain
from sluiceway.steps.results import Result
from sluiceway.store.runs import Store, Summary

Document = dict[str, Any]


def timestamp(moment: float | None) -> str | None:
    return None if moment is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def phase(store: Store, summary: Summary) -> Phase:
    """A foreground run whose runner died is suspended, since nothing will take it up until it is resumed."""
    if summary.phase != "working" or summary.background or store.owned(summary.id):
        return summary.phase
    now = store.get(summary.id) or summary  # Its runner may have let go since we looked.
    return "suspended" if now.phase == "working" else now.phase


def spending(tokens: int, dollars: float, unmetered: int) -> Document:
    """`dollars` covers the priced calls. With none of those and some that have no price, it is unknown."""
    return {"tokens": tokens, "dollars": round(dollars, 6) or (None if unmetered else 0), "unmetered": bool(unmetered)}


def glance(store: Store, summary: Summary) -> Document:
    """A row of `flow list`, made without reading the journal."""
    return {
        "id": summary.id,
        "flow": summary.flow,
        "form": summary.form,
        "state": summary.state,
        "phase": phase(store, summary),
        "verdict": summary.verdict,
        "ready_at": timestamp(summary.ready_at),
        "created_at": timestamp(summary.created),
        "updated_at": timestamp(summary.updated),
        "spent": spending(summary.tokens, summary.dollars, summary.unmetered),
        "parent": summary.parent,
        "background": summary.background,
    }


def list_runs(store: Store, flow: str | None = None, limit: int | None = None) -> list[Document]:
    """Newest first. Runs that are not over are always there, however old."""
    where, parameters = ("flow = ?", [flow]) if flow else ("1 = 1", [])
    live = "phase IN ('working', 'waiting', 'waiting_children', 'needs_help', 'suspended')"
    runs = {run.id: run for run in store.select(where, parameters, limit)}
    runs.update((run.id, run) for run in (store.select(f"{live} AND {where}", parameters) if limit else ()))
    return [glance(store, runs[run]) for run in sorted(runs, reverse=True)]


def show(store: Store, run: int, history: History | None = None) -> Document:
    summary = store.summary(run)
    history = history or store.history(run)
    now, ended, spend = phase(store, summary), history.ended, store.family_spend(run)
    logs = history.current()
    waiting = [log.waiting for log in logs if log.waiting] if not summary.over else []
    ready_at = summary.ready_at or min((wait.until for wait in waiting if wait.until), default=None)
    if now == "working" and waiting and not any(log.status == "running" for log in logs):
        now = "needs_help" if any(wait.question for wait in waiting) else "waiting" if ready_at else "waiting_children"
    document = {
        "id": run,
        "flow": summary.flow,
        "state": summary.state,
        "phase": now,
        "end_state": _end_state(summary, ended),
        "terminated_reason": now if summary.over else None,
        "ready_at": timestamp(ready_at),
        "scratchpad_path": str(store.scratchpad(run)),
        "args": plain(summary.args),
        "latest_event": _latest_event(summary, history),
    }
    if awaited := [other for wait in waiting for other in wait.runs]:
        document["waiting_on"] = _waiting_on(store, awaited)
    return document | {
        "verdict": summary.verdict,
        "value": plain(ended.value) if ended else None,
        "detail": ended.detail if ended else "",
        "steps": [_step(log, now == "working") for log in logs],
        "questions": list(map(_question, open_questions(store, summary, history))),
        "spent": spending(spend.tokens, spend.dollars, spend.unmetered),
        "budget": history.marks.get("budget"),
        "parent": summary.parent,
        "children": [child.id for child in store.children(run)],
        "form": summary.form,
        "path": summary.path,
        "cwd": summary.cwd,
        "background": summary.background,
        "created_at": timestamp(summary.created),
        "updated_at": timestamp(summary.updated),
        "conversation": history.marks.get("conversation"),
    }


def export(store: Store, run: int) -> Document:
    """Everything that the store holds about a run."""
    records = store.records(run)
    output = [part._asdict() for _, part in store.output(run)]
    return show(store, run, History(records)) | {"journal": list(map(_record, records)), "output": output}


def _record(record: Record) -> Document:
    return {"type": NAMES[type(record)], **record._asdict()}


def _question(asked: OpenQuestion) -> Document:
    name, _, text, to, choices = asked.question
    about = {"choices": choices, "run": asked.run, "until": timestamp(asked.until), "command": asked.command}
    return {"id": name, "text": text, "to": to, **about}


def step_status(log: StepLog, live: bool) -> str:
    """`live` says that the run has a runner."""
    cut = log.status == "pending" and log.attempts and log.attempts[-1].end is None and log.attempts[-1].cut_short
    return "interrupted" if cut or (log.status == "running" and not live) else log.status


def _step(log: StepLog, live: bool) -> Document:
    result = log.result if log.status not in ("pending", "waiting") else None
    judged = result or (log.attempts[-1].end if log.attempts else None)
    shown = Result(log.kind, plain(result.value)) if result and result.value is not None else None
    return {
        "id": log.id,
        "kind": log.kind,
        "status": step_status(log, live),
        "reason": result and (result.reason or ("success" if result.status == "succeeded" else None)),
        "attempts": len(log.attempts),
        "reused": log.reused,
        "output": shown and shown.output,
        "gates": [{"type": it[0], "passed": it[1], "detail": it[2]} for it in (judged.verdicts if judged else ())],
        "detail": judged.message if judged else "",
        "why": "" if log.reused else _why(log),
        "artifacts": shown.artifacts if shown else [],
        "needs": log.needs,
        "seconds": round(sum(attempt.end.seconds for attempt in log.attempts if attempt.end), 6),
    }


def _end_state(summary: Summary, ended: Ended | None) -> str | None:
    """A run that failed on its way has none. One whose end state has an exit code of its own has."""
    reached = summary.verdict in ("success", "declined") or (ended and ended.exit_code is not None)
    return summary.state if summary.phase == "finished" and reached else None


def _why(log: StepLog) -> str:
    """Why the step's latest attempts were made, when it had run before."""
    return next((attempt.start.why for attempt in reversed(log.attempts) if attempt.start.why), "")


def _latest_event(summary: Summary, history: History) -> Document | None:
    event = history.marks.get("event")
    if history.ended and (history.ended.verdict != "success" or not event) and history.ended.verdict:
        event = {"kind": history.ended.verdict, "detail": history.ended.detail}
    elif not event and history.latest:
        event = {"kind": NAMES[type(history.latest)], "detail": getattr(history.latest, "step", None) or ""}
    return event and {"at": timestamp(max(summary.updated, getattr(history.latest, "at", 0))), **event}


def _waiting_on(store: Store, awaited: Iterable[int]) -> Document:
    runs = {run: store.get(run) for run in awaited}
    return {
        "pending": [run for run, it in runs.items() if it and not it.over],
        "finished": [
            {
                "id": run,
                "end_state": it and _end_state(it, store.recent(run).ended if it.verdict == "step_failed" else None),
                "status": it.phase if it else "unknown",
            }
            for run, it in runs.items()
            if not it or it.over
        ],
    }
