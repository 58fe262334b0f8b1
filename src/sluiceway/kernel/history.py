"""A run's state, as the fold over its records. A live run and a replayed one go through the same fold."""

from collections.abc import Iterable, Sequence
from typing import Any

from sluiceway.kernel import records as r
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.values import Json


class AttemptLog:
    """One attempt. While `end` is None it is running or parked, or its runner died. `since` is when it last went on."""

    __slots__ = ("end", "notes", "parked", "since", "start")

    def __init__(self, start: r.Started) -> None:
        self.start, self.since = start, start.at
        self.notes: dict[str, Json] = {}
        self.parked = False
        self.end: r.Retried | r.Finished | None = None

    @property
    def cut_short(self) -> bool:
        """For an attempt that no runner holds: whether it stopped with its outcome unknown."""
        return not self.parked if self.end is None else self.end.reason in ("timeout", "crashed")


class StepLog:
    """All that is known of one step.

    `status` is pending, running, waiting, dropped, or that of `result`.
    `results` and `successes` count every result so far,
    and `order` is the latest one's place among all results of the run.
    """

    __slots__ = (
        "attempts", "directive", "id", "kind", "needs", "order", "result", "results", "reused", "status", "successes",
        "waiting",
    )  # fmt: skip

    def __init__(self, step: str, kind: str) -> None:
        self.id = step
        self.kind = kind
        self.status = "pending"
        self.needs: Sequence[str] = ()
        self.attempts: list[AttemptLog] = []
        self.result: r.Finished | None = None
        self.results = self.successes = self.order = 0
        self.reused = False
        self.directive: r.Directed | None = None
        self.waiting: r.Waiting | None = None

    @property
    def harmless(self) -> bool:
        """Whether the last attempt noted that it changes nothing, so that even a `once` step may run again."""
        return bool(self.attempts) and "harmless" in self.attempts[-1].notes

    def streak(self, key: str) -> list[AttemptLog]:
        """The attempts made under this key since the step last had a result."""
        first = len(self.attempts)
        while first and (last := self.attempts[first - 1]).start.key == key and type(last.end) is not r.Finished:
            first -= 1
        return self.attempts[first:]


class History:
    """The state of a run. Only `apply` changes it."""

    def __init__(self, records: Iterable[r.Record] = ()) -> None:
        self.steps: dict[str, StepLog] = {}
        self.by_key: dict[str, r.Finished] = {}
        self.began: r.Began | None = None
        self.planned: r.Planned | None = None
        self.ended: r.Ended | None = None
        self.endings: list[r.Ended] = []
        self.results = 0
        self.unread_results = 0
        """How many came before the `Chapter` at which reading began."""
        self.marks: dict[str, Json] = {}
        self.messages: list[r.Received] = []
        self.fresh_messages: list[r.Received] = []
        """Those taken since a runner last let go."""
        self.answers: dict[str | None, Json] = {}
        self.spent: list[r.Spent] = []
        self.uncharged_seconds = 0.0
        """What attempts have taken since a runner last let go. A child's time is on the child's own account."""
        self.throttled_until = 0.0
        self.latest: r.Record | None = None
        try:
            for record in records:
                self.apply(record)
        except (LookupError, TypeError, ValueError) as error:
            raise StoreError(f"the journal is damaged: its records do not fit together ({error!r})") from error

    def current(self) -> list[StepLog]:
        """The steps, less those that an edit has taken out of the flow."""
        if self.planned:
            return [self.steps[step] for step, _, _ in self.planned.steps]
        return [log for log in self.steps.values() if log.status != "dropped"]

    def unfinished_seconds(self, now: float) -> float:
        """What the attempts that this runner has not seen to an end have taken."""
        running = (log for log in list(self.steps.values()) if log.status == "running" and log.kind != "dispatch")
        return sum(max(0.0, now - log.attempts[-1].since) for log in running if log.attempts[-1].end is None)

    def chapter(self) -> r.Chapter:
        """All that a runner needs of this history, less its steps."""
        assert self.began
        settled = self.messages[: len(self.messages) - len(self.fresh_messages)][-1:]
        marks = [r.Marked(name, value, self.began.at) for name, value in self.marks.items()]
        records: list[r.Record] = [*settled, *self.endings[-1:], self.began, *marks, *self.fresh_messages]
        return r.Chapter([list(r.to_row(record)) for record in records], self.results, self.uncharged_seconds)

    def apply(self, record: r.Record) -> None:
        _FOLD[type(record)](self, record)
        self.latest = record

    def _step(self, step: str, kind: str) -> StepLog:
        if (log := self.steps.get(step)) is None:
            log = self.steps[step] = StepLog(step, kind)
        log.kind = kind
        return log

    def _began(self, record: r.Began) -> None:
        self.began, self.planned, self.ended = record, None, None
        for log in self.steps.values():
            log.waiting = None
            if log.status in ("running", "waiting"):
                log.status = "pending"

    def _planned(self, record: r.Planned) -> None:
        earlier = self.planned.steps if self.planned else ()
        self.planned = r.Planned(list({step[0]: step for step in (*earlier, *record.steps)}.values()))
        for step, kind, needs in record.steps:
            log = self._step(step, kind)
            log.needs, log.status, log.reused = needs, "pending", False

    def _directed(self, record: r.Directed) -> None:
        self._step(record.step, getattr(self.steps.get(record.step), "kind", "")).directive = record

    def _reused(self, record: r.Reused) -> None:
        for step in record.steps:
            log = self.steps[step]
            if log.result:
                log.status, log.reused, log.directive = log.result.status, True, None

    def _dropped(self, record: r.Dropped) -> None:
        for step in record.steps:
            self.steps[step].status, self.steps[step].waiting = "dropped", None

    def _started(self, record: r.Started) -> None:
        log = self._step(record.step, record.kind)
        if log.attempts and log.attempts[-1].parked and log.attempts[-1].start.attempt == record.attempt:
            log.attempts[-1].parked, log.attempts[-1].since = False, record.at
        else:
            log.attempts.append(AttemptLog(record))
        log.status, log.reused, log.needs = "running", False, record.needs or log.needs
        log.result = log.directive = log.waiting = None

    def _noted(self, record: r.Noted) -> None:
        self.steps[record.step].attempts[-1].notes[record.name] = record.value

    def _spent(self, record: r.Spent) -> None:
        self.spent.append(record)

    def _waiting(self, record: r.Waiting) -> None:
        log = self._step(record.step, record.kind)
        if log.status == "running" and log.attempts[-1].end is None:
            log.attempts[-1].parked = True
        log.status, log.waiting = "waiting", record

    def _retried(self, record: r.Retried) -> None:
        log = self.steps[record.step]
        log.attempts[-1].end = record
        self.uncharged_seconds += record.seconds if log.kind != "dispatch" else 0
        if record.draws_on == "later" and log.kind not in ("slack", "github", "mcp"):
            self.throttled_until = max(self.throttled_until, record.again)

    def _finished(self, record: r.Finished) -> None:
        log = self._step(record.step, record.kind)
        log.reused = log.status != "running" and record.status == "succeeded"
        if log.attempts and log.attempts[-1].end is None:
            log.attempts[-1].end = record
        log.status, log.result = record.status, record
        log.directive = log.waiting = None
        log.results += 1
        log.order = self.results = self.results + 1
        self.uncharged_seconds += record.seconds if log.kind != "dispatch" else 0
        if record.status == "succeeded":
            log.successes += 1
            self.by_key[record.key] = record

    def _received(self, record: r.Received) -> None:
        self.messages.append(record)
        self.fresh_messages.append(record)
        if record.kind == "answer":
            self.answers[record.topic] = record.body
        elif record.kind == "wake":
            self.throttled_until = 0.0

    def _marked(self, record: r.Marked) -> None:
        if record.name == "unthrottled":
            self.throttled_until = 0.0
        else:
            self.marks[record.name] = record.value

    def _ended(self, record: r.Ended) -> None:
        self.ended, self.fresh_messages, self.uncharged_seconds = record, [], 0.0
        self.endings.append(record)

    def _chapter(self, record: r.Chapter) -> None:
        if self.began is None:
            for row in record.rows:
                self.apply(r.from_row(row))
            self.results = self.unread_results = record.results
            self.uncharged_seconds = record.uncharged_seconds


_FOLD: dict[type, Any] = {cls: getattr(History, f"_{name}") for cls, name in r.NAMES.items() if cls is not r.Output}
