"""Follows runs as they go: what each is doing, what it has spent, and which need a person.

A look reads only what the journal has gained since the last one. A `Watch` is for one thread at a time.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from sluiceway.control import report, schedules
from sluiceway.control.questions import OpenQuestion, open_questions
from sluiceway.kernel.budget import Budget
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.records import Retried, Waiting
from sluiceway.store.runs import Store, Summary
from sluiceway.views import status
from sluiceway.views.status import Status
from sluiceway.views.wording import cost, dollars, duration, gist, one_line, opening, plural

MOST_FOLLOWED = 50
"""Of the runs that are at work, and of those that need a person, a board reads the journals of this many."""

_DAY = 86400
_READING_SECONDS = 0.15


class Activity(NamedTuple):
    """A step that is under way. `note` is its last line of output, or what it waits for."""

    step: str
    status: Status
    seconds: float
    attempt: str
    note: str
    child: int | None


class Meter(NamedTuple):
    """Spend against one limit of a budget."""

    text: str
    share: float


class Glance:
    """A run, as its summary row has it."""

    def __init__(self, store: Store, summary: Summary) -> None:
        self.store, self.summary, self.id, self.now = store, summary, summary.id, time.time()
        self.phase = report.phase(store, summary)
        self.questions: list[OpenQuestion] = []
        self.failure = ""
        """Why it failed, if its journal has been read for that."""

    @property
    def abandoned(self) -> bool:
        """Whether its runner died with nothing to replace it."""
        return (self.summary.phase, self.phase) == ("working", "suspended")

    @property
    def status(self) -> Status:
        return status.NEEDS_YOU if self.questions else status.of_run(self.phase, self.summary.verdict)

    @property
    def seconds(self) -> float:
        resting = self.summary.over or self.phase == "suspended"
        return (self.summary.updated if resting else self.now) - self.summary.created

    @cached_property
    def spent(self) -> report.Document:
        spend = self.store.family_spend(self.id)
        return report.spending(spend.tokens, spend.dollars, spend.unmetered)

    @property
    def price(self) -> str:
        """The shortest account of the cost that is still true."""
        if self.spent["dollars"] is None:
            return "unmetered"
        return dollars(self.spent["dollars"]) + "+" * self.spent["unmetered"] if cost(self.spent) else ""

    @property
    def headline(self) -> str:
        summary = self.summary
        waits = {"waiting_children": "waits for other runs", "needs_help": "waits for a person"}.get(self.phase)
        wakes = f"wakes in {duration(summary.ready_at - self.now)}" if summary.ready_at else ""
        died = f"its runner died: flow resume {self.id}" * self.abandoned
        return " · ".join(filter(None, [summary.state, self.failure, died, waits, wakes]))

    def meters(self) -> list[Meter]:
        return []

    def activities(self) -> Iterator[Activity]:
        return iter(())


class Look(Glance):
    """A run, with its journal read. `asked` is each step's latest question, answered or not."""

    def __init__(self, store: Store, summary: Summary, history: History, asked: Mapping[str, str]) -> None:
        super().__init__(store, summary)
        self.history, self.logs, self.asked = history, history.current(), asked
        self.questions = open_questions(store, summary, history)
        self.failure = _failure(history) if self.status.tone == "bad" else ""

    @property
    def seconds(self) -> float:
        last_heard = getattr(self.history.latest, "at", 0) - self.summary.created
        return max(super().seconds, last_heard if self.abandoned else 0)

    def status_of(self, log: StepLog) -> Status:
        return status.of_step(log, self.status, live=self.phase == "working")

    @property
    def headline(self) -> str:
        if self.questions:
            return opening(self.questions[0].question.text)
        if self.phase == "needs_help":
            plea = one_line(self.history.ended.detail) if self.history.ended else ""
            return plea or f"ready to go on: flow resume {self.id}"
        return super().headline

    @property
    def progress(self) -> str:
        done = sum(log.status in ("succeeded", "skipped") for log in self.logs)
        return f"{done:,} of {plural(len(self.logs), 'step')}" if self.history.planned else plural(done, "step")

    def meters(self) -> list[Meter]:
        if not (noted := self.history.marks.get("budget")):
            return []
        budget, store = Budget(**noted), self.store
        midnight = self.now // _DAY * _DAY
        spend = store.flow_spend(self.summary.flow, midnight) if budget.daily else store.family_spend(self.id)
        count, unpriced = "{:,}".format, " and some unmetered" * bool(spend.unmetered)
        return [
            Meter(f"{spell(used)} of {spell(limit)}{' a day' * budget.daily}{unit}", min(used / (limit or 1), 1))
            for used, limit, spell, unit in (
                (spend.dollars, budget.dollars, dollars, unpriced),
                (spend.tokens, budget.tokens, count, " tokens"),
                (spend.tokens_in, budget.tokens_in, count, " input tokens"),
                (spend.tokens_out, budget.tokens_out, count, " output tokens"),
                (spend.seconds + self.history.uncharged_seconds, budget.seconds, duration, " of work"),
            )
            if limit is not None
        ]

    def activities(self) -> Iterator[Activity]:
        if self.summary.over or self.phase == "suspended":
            return iter(())
        return map(self.activity, (log for log in self.logs if log.status in ("running", "waiting")))

    def activity(self, log: StepLog) -> Activity:
        last = log.attempts[-1] if log.attempts else None
        since = last.start.at if last else log.waiting.at if log.waiting else self.now
        streak = log.streak(last.start.key) if last else []
        attempt = f"attempt {len(streak)}" * (len(streak) > 1)
        if attempt and (before := streak[-2].end) and (gates := [it[0] for it in before.verdicts if not it[1]]):
            attempt += f", {gates[0]} failed"
        child = last.notes.get("child") if last else None
        return Activity(log.id, self.status_of(log), self.now - since, attempt, self._note(log), child)

    def _note(self, log: StepLog) -> str:
        wait, last = log.waiting, log.attempts[-1] if log.attempts else None
        if wait and wait.question:
            is_open = any(it.question.ticket == wait.question["ticket"] for it in self.questions)
            return opening(wait.question["text"]) if is_open else "answered"
        if last and type(last.end) is Retried:
            return f"again in {duration(last.end.again - self.now)}: {gist(last.end.message)}"
        if wait and wait.runs:
            return f"waits for run{'s' * (len(wait.runs) > 1)} {one_line(' '.join(map(str, wait.runs)))}"
        if wait:
            return f"wakes in {duration(wait.until - self.now)}" if wait.until else "waits"
        for part in self.store.last_output(self.id, log.id, last.start.attempt) if last else ():
            if line := next(filter(None, map(one_line, reversed(part.text[-4000:].splitlines()))), ""):
                return f"gate: {line}" if part.stream == "gate" else line
        return ""


def _failure(history: History) -> str:
    if not (ended := history.ended):
        return ""
    for log in history.current() if ended.verdict == "step_failed" and (ended.step or not ended.kind) else ():
        if log.status == "failed" and log.result and ended.step in (None, log.id):
            return f"{one_line(log.id)}: {gist(log.result.message)}"
    return gist(ended.detail)


class Board(NamedTuple):
    """`older` is where the next page of runs that are over begins. `notices` tell of schedules that started no run."""

    needing: list[Glance]
    going: list[Glance]
    over: list[Glance]
    older: int | None
    notices: Sequence[str] = ()

    @classmethod
    def of(cls, runs: list[Glance], older: int | None = None) -> Board:
        """A child whose question its parent passes on is not listed a second time."""
        live = [run for run in runs if not run.summary.over]
        relayed = {asked.run for run in live for asked in run.questions if asked.run != run.id}
        needing = [run for run in live if run.status is status.NEEDS_YOU and run.id not in relayed]
        going = [run for run in live if run.status is not status.NEEDS_YOU]
        return cls(needing, going, [run for run in runs if run.summary.over], older)


@dataclass
class _Reading:
    history: History
    asked: dict[str, str]
    start: int = 0


class Watch:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._reading = lru_cache(4 * MOST_FOLLOWED)(lambda uid: _Reading(History(), {}))
        self._failure = lru_cache(4096)(lambda run, _updated: _failure(store.recent(run)))

    def look(self, run: int) -> Look:
        return self._look(self.store.summary(run))

    def _look(self, summary: Summary) -> Look:
        reading = self._reading(summary.uid)
        records, reading.start = self.store.records_from(summary.id, reading.start)
        for record in records:
            reading.history.apply(record)
            if type(record) is Waiting and record.question:
                reading.asked[record.step] = record.question["text"]
        return Look(self.store, summary, reading.history, reading.asked)

    def glances(self, summaries: Iterable[Summary]) -> Iterator[Glance]:
        """With the reasons of those that failed. If their journals are long, some get theirs at a later look."""
        deadline = time.thread_time() + _READING_SECONDS
        for summary in summaries:
            glance = Glance(self.store, summary)
            if glance.status.tone == "bad" and time.thread_time() < deadline:
                with suppress(StoreError):
                    glance.failure = self._failure(summary.id, summary.updated)
            yield glance

    def board(self, flow: str | None = None, *, since: float = 0, before: int | None = None, limit: int = 50) -> Board:
        """All runs that are not over, and `limit` of those that have ended `since` a moment, with ids `before` one."""
        store, ours = self.store, "flow = coalesce(?, flow)"
        runs: dict[int, Glance] = {}  # By id, as a run can change its phase while we read.
        for phase in ("needs_help", "working", "waiting_children", "waiting", "suspended"):
            for place, run in enumerate(store.select(f"phase = ? AND {ours}", (phase, flow))):
                runs[run.id] = Glance(store, run)
                if phase in ("needs_help", "working") and place < MOST_FOLLOWED:
                    with suppress(StoreError):  # One damaged journal must not hide the other runs.
                        runs[run.id] = self._look(run)
        where = f"phase IN ('finished', 'stopped') AND {ours} AND updated >= ? AND id < ?"
        over = store.select(where, (flow, since, before or 2**31 - 1), limit + 1)
        runs |= {run.id: run for run in self.glances(over[:limit])}
        board = Board.of(list(runs.values()), over[limit - 1].id if len(over) > limit else None)
        ours_too = [it for it in schedules.every(store) if flow in (None, it.job.flow)]
        return board._replace(notices=schedules.notices(ours_too))
