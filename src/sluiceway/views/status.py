"""How a run or a step stands, in one word, with the sign and the tone that every view gives it."""

from typing import Literal, NamedTuple

from sluiceway.control.report import step_status
from sluiceway.kernel.history import StepLog

Tone = Literal["good", "bad", "busy", "urgent", "patient", "quiet"]


class Status(NamedTuple):
    """The sign says what the tone does, for those who see no colour."""

    word: str
    sign: str
    tone: Tone


SUCCEEDED = Status("succeeded", "✓", "good")
FAILED = Status("failed", "✗", "bad")
RUNNING = Status("running", "●", "busy")
NEEDS_YOU = Status("needs you", "?", "urgent")
WAITING = Status("waiting", "◔", "patient")
INTERRUPTED = Status("interrupted", "‖", "patient")
PENDING = Status("pending", "○", "quiet")
SKIPPED = Status("skipped", "»", "quiet")

IDLE_KINDS = ("human", "sleep", "children")
"""The kinds of step that only wait."""

_OF_STEPS = {status.word: status for status in (SUCCEEDED, FAILED, RUNNING, WAITING, INTERRUPTED, PENDING, SKIPPED)}
_OF_PHASES = {
    "working": RUNNING,
    "waiting": WAITING,
    "waiting_children": WAITING,
    "needs_help": NEEDS_YOU,
    "suspended": INTERRUPTED._replace(word="suspended"),
    "stopped": Status("stopped", "■", "quiet"),
}
_OF_VERDICTS = {
    "success": SUCCEEDED,
    "declined": SKIPPED._replace(word="declined"),
    "budget_exceeded": FAILED._replace(word="over budget"),
}


def of_run(phase: str, verdict: str | None) -> Status:
    return _OF_PHASES.get(phase) or _OF_VERDICTS.get(verdict or "", FAILED)


def of_step(log: StepLog, run: Status, *, live: bool) -> Status:
    """`live` says that the run has a runner."""
    if log.waiting and run.tone in ("good", "bad", "quiet"):
        return INTERRUPTED
    if log.waiting and log.waiting.question and run is NEEDS_YOU:
        return NEEDS_YOU
    return _OF_STEPS.get(step_status(log, live), PENDING)
