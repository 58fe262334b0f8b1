"""A run's open questions, and their answers."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
lazy import getpass
lazy import shlex

from sluiceway.control.names import matching_steps
from sluiceway.kernel.errors import Refusal, did_you_mean
from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.values import decode, encode
from sluiceway.kernel.waiting import Answer, Question
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.control.driver import driver

_REPLAY_SECONDS = 5.0
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class OpenQuestion(NamedTuple):
    """`run` is the one that asks, which may be a child. `until` is when it stops waiting."""

    run: int
    question: Question
    until: float | None

    @property
    def command(self) -> str:
        """What to type to answer it."""
        choices = "|".join(map(shlex.quote, self.question.choices or ("yes", "no")))
        return f"flow answer {self.run} {shlex.quote(self.question.id)} {choices}"


def open_questions(store: Store, summary: Summary, history: History) -> list[OpenQuestion]:
    """The run's own, and those of the children that its steps are waiting on."""
    logs = [log for log in history.current() if log.status in ("running", "waiting")] if not summary.over else []
    answered = {message.topic for message in store.inbox(summary.id) if message.kind == "answer"} if logs else set()
    found = []
    for log in logs:
        if (wait := log.waiting) and wait.question and wait.question["ticket"] not in answered:
            found.append(OpenQuestion(summary.id, Question(**wait.question), wait.until))
        if child_of(log) and (child := store.get(child_of(log))):
            found += open_questions(store, child, store.history(child.id))
    return found


def find_question(store: Store, run: int, name: str | None) -> OpenQuestion:
    """The open question that a person means. With only one open, it need not be named."""
    history = store.history(run) if name is None else _once_asked_again(store, run, name)
    found = everything = open_questions(store, store.summary(run), history)
    if name is not None:
        ids = matching_steps(name, [it.question.id for it in everything])
        found = [it for it in everything if it.question.id in ids and it.run == run]
        found = found or [it for it in everything if it.question.id in ids]
    if len(found) == 1:
        return found[0]
    if found:
        commands = "; ".join(it.command for it in found[:10])
        raise Refusal.of("question_ambiguous", f"run {run} has {len(found)} open questions. Name one: {commands}")
    named = [history.steps[step] for step in matching_steps(name, list(history.steps))] if name else []
    if everything and not named:
        hint = did_you_mean(name or "", [it.question.id for it in everything])
        raise Refusal.of("question_unknown", f"run {run} has no open question `{name}`.{hint}")
    answers = {it.topic: Answer(**decode(it.body)) for it in store.inbox(run) if it.kind == "answer"}
    if named and (given := _given(named[0], answers)):
        raise Refusal.of("already_answered", f"{named[0].id} was {_told(given)}.")
    if answers and name is None:
        last = _told([*answers.values()][-1])
        raise Refusal.of("already_answered", f"run {run} has no open question. Its last one was {last}.")
    which = f" `{name}`" if name else ""
    raise Refusal.of("question_unknown", f"run {run} has no open question{which}. See `flow show {run}`.")


def _once_asked_again(store: Store, run: int, name: str) -> History:
    """A run that wakes closes its questions until its replay comes to them, and a person may be quicker than that."""
    deadline = time.monotonic() + _REPLAY_SECONDS
    while True:
        history = store.history(run)
        named = (history.steps[step] for step in matching_steps(name, list(history.steps)))
        closed = any(
            log.status in ("pending", "running") and log.attempts and not log.attempts[-1].end for log in named
        )
        if not (closed and store.owned(run) and time.monotonic() < deadline):
            return history
        time.sleep(0.05)


def _given(log: StepLog, answers: Mapping[str | None, Answer]) -> Answer | None:
    """The answer to a step's question, whether or not the run has taken it yet."""
    if log.waiting and log.waiting.question:
        return answers.get(log.waiting.question["ticket"])
    if log.kind == "human" and log.result and log.result.status == "succeeded":
        return Answer(log.result.value["answer"], log.result.value["by"])
    return None


def outermost(store: Store, summary: Summary) -> int:
    """The run to resume so that this one goes on: itself, or the top of those that dispatched it."""
    for parent in store.ancestors(summary):
        if parent.over or summary.id not in map(child_of, store.history(parent.id).current()):
            break
        summary = parent
    return summary.id


def child_of(log: StepLog) -> int:
    """The run that a dispatch step last started, or 0."""
    return log.attempts[-1].notes.get("child", 0) if log.kind == "dispatch" and log.attempts else 0


def read_answer(text: str, choices: Sequence[str]) -> bool | str:
    spellings: dict[str, bool | str] = {it.strip().casefold(): it for it in choices} if choices else {**_YES_OR_NO}
    if (value := spellings.get(text.strip().casefold())) is None:
        raise Refusal.of(
            "answer_invalid", f"`{text}` is no answer. Give one of: {', '.join(choices or ('yes', 'no'))}."
        )
    return value


def answer(store: Store, asked: OpenQuestion, text: str, *, by: str, note: str = "") -> Answer:
    """Record an answer, unless another came first. A background run wakes, and any other goes on when resumed."""
    given = Answer(read_answer(text, asked.question.choices), by, note)
    if asked.until is not None and asked.until <= time.time():
        raise Refusal.of("question_expired", f"the time to answer {asked.question.id} has passed.")
    summary = store.summary(asked.run)
    family = [summary, *store.ancestors(summary)]
    with store.db.transaction(sync=True):
        if not store.post(asked.run, "answer", encode(given._asdict()), topic=asked.question.ticket):
            first = next(message for message in store.inbox(asked.run) if message.topic == asked.question.ticket)
            raise Refusal.of("already_answered", f"{asked.question.id} was {_told(Answer(**decode(first.body)))}.")
        for ancestor in family[1:]:  # A parent that drives this run itself must hear of it too.
            store.post(ancestor.id, "child", asked.run)
    if background := next((run for run in family if run.background), None):
        driver(store).wake(background.id)
    return given


def spell(value: bool | str) -> str:
    return value if isinstance(value, str) else "yes" if value else "no"


def _told(answer: Answer) -> str:
    return f"already answered `{spell(answer.value)}`" + (f" by {answer.by}" if answer.by else "")


def actor() -> str:
    """Who is at the keyboard."""
    return os.environ.get("FLOW_ACTOR") or getpass.getuser()
