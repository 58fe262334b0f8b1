"""Which of a run's results are proof about its files, and what the journal holds to tell when that expires."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.records import Finished, Marked, Started
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import decode, encode

SHOWN = "diff shown"
"""Names the note of the two snapshots whose diff a question holds."""

_MARK = "workspace"
_FILE_GATES = ("subprocess_gate", "predicate", "transition")


class Expiry(NamedTuple):
    """Something held for `snapshot`, until the workspace was disturbed once more than `disturbances` times.

    Unless its step `repeats`, only the gates run again.
    """

    snapshot: str
    disturbances: int
    repeats: bool


class Ledger(NamedTuple):
    """The `first` and the latest `snapshot` of a run's workspace, and the last `moments` at which the run changed it.

    `disturbances` counts the times that it was changed while no runner held the run, lastly to `disturbed`.
    """

    first: str = ""
    snapshot: str = ""
    moments: Sequence[float] = ()
    disturbances: int = 0
    disturbed: str = ""
    expired: Mapping[str, Sequence[Any]] = frozendict()

    @staticmethod
    def of(history: History) -> Ledger:
        return Ledger(*decode(history.marks.get(_MARK, [])))

    def keep(self, run: Run) -> None:
        data = encode([*self[:-1], {key: list(expiry) for key, expiry in self.expired.items()}])
        if data != run.history.marks.get(_MARK):
            run.record(Marked(_MARK, data, run.clock.now()))

    def expiry(self, subject: Finished | Started) -> Expiry | None:
        return Expiry(*found) if (found := self.expired.get(identify(subject))) else None


def identify(subject: Finished | Started) -> str:
    """Names a result, or the attempt that holds an open question. A stamp would not do: it outlasts a second check."""
    return f"{subject.step} {subject.at}"


def open_questions(history: History) -> list[Started]:
    asking = (log.attempts[-1] for log in history.steps.values() if log.kind == "human" and log.attempts)
    return [attempt.start for attempt in asking if attempt.end is None]


def has_checks(history: History) -> bool:
    """Whether the run has, or waits for, any result that could expire."""
    for log in list(history.steps.values()):
        if log.attempts and log.kind in ("agent", "human"):
            return True
        if (result := log.result) and (_reads_files(result) or (log.kind == "shell" and _is_gated(result))):
            return True
    return False


def last_success(history: History) -> float:
    ends = (attempt.end for log in list(history.steps.values()) for attempt in log.attempts)
    return max((end.at for end in ends if end and not end.reason), default=0.0)


def judges(history: History, changed: float) -> list[tuple[Finished, bool]]:
    """The results that judged the files as the run last `changed` them, each with whether its whole step repeats.

    A step that changed nothing is a check as a whole. Of one that changed files, only the gates are.
    """
    logs = [log for log in history.current() if log.result and log.result.status == "succeeded"]
    first_agent = min((_began(log) for log in logs if log.kind == "agent"), default=float("inf"))
    asks = any(log.kind == "human" and log.attempts for log in history.current())
    found: dict[str, tuple[Finished, bool]] = {}
    for log in sorted(logs, key=lambda log: log.order):
        result, began = log.result, _began(log)
        assert result
        if log.kind == "human":
            repeats = result.at >= changed and decode(result.value)["answer"] is not False
        elif log.kind == "shell":
            repeats = began >= changed and (_is_gated(result) or asks or began > first_agent)
        else:
            repeats = began >= changed and bool(result.verdicts) and bool((result.facts or {}).get("reads"))
        if repeats or (result.at >= changed and _reads_files(result)):
            # Of a check that a loop makes again and again, only the last counts.
            found[f"{log.id.rpartition('#')[0] or log.id} {result.key.rpartition('.')[0]}"] = result, repeats
    return list(found.values())


def _began(log: StepLog) -> float:
    return float(((log.result and log.result.facts) or {}).get("began", 0))


def _is_gated(result: Finished) -> bool:
    return any(kind != "exit_code" for kind, _, _ in result.verdicts)


def _reads_files(result: Finished) -> bool:
    return any(kind in _FILE_GATES for kind, _, _ in result.verdicts)
