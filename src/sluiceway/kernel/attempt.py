"""What a step's action sees: one attempt, and its ways to remember, spend, ask and wait."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Retryable, StepTimeout
from sluiceway.kernel.history import AttemptLog, StepLog
from sluiceway.kernel.records import Noted, Retried, Spent
from sluiceway.kernel.waiting import Answer, Parked, Question, Wait
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.kernel.step import Step


class Attempt:
    """`number` counts a step's attempts over the whole run, resumes included."""

    __slots__ = ("began", "facts", "number", "run", "stamp", "step")

    def __init__(self, run: Run, step: Step, number: int) -> None:
        self.run = run
        self.step = step
        self.number = number
        self.began = time.monotonic()
        self.facts: dict[str, object] = {}
        """Kept with the step's result, for its `stale` check."""
        self.stamp = ""
        """An attempt that only confirms an earlier result sets this to its stamp, so that what follows it stands."""

    @property
    def log(self) -> StepLog:
        return self.run.history.steps[self.step.id]

    @property
    def previous(self) -> AttemptLog | None:
        """The attempt before this one, even if the step has been edited since."""
        return self.log.attempts[self.number - 2] if self.number > 1 else None

    @property
    def feedback(self) -> str | None:
        """What the gates said of the last attempt that they judged, if they failed it and the step is unchanged."""
        for earlier in reversed(self.log.attempts[: self.number - 1]):
            end = earlier.end
            if earlier.start.key != self.step.key or (end and not end.reason):
                break
            if end and end.reason == "verification_failed":
                return end.message
        return None

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at one result, across crashes."""
        return digest("effect", self.run.uid, self.step.id, self.step.key, self.log.successes)

    def note(self, name: str, value: object, *, sync: bool = False) -> None:
        """Record a fact about this attempt before going on."""
        self.run.record(Noted(self.step.id, name, self.run.dump(value)), sync=sync)
        self.run.flush()

    def recall(self, name: str) -> Any:
        """The latest note of this name from any attempt at the same result, or None."""
        for attempt in reversed(self.log.streak(self.step.key)):
            if name in attempt.notes:
                return self.run.load(attempt.notes[name])
        return None

    def remember[T](self, name: str, make: Callable[[], T]) -> T:
        """What `make` gave the first time, however often the step is parked or cut short."""
        if (known := self.recall(name)) is None:
            self.note(name, known := make(), sync=True)
        return known  # type: ignore[no-any-return]

    def spend(self, tokens_in: int, tokens_out: int, dollars: float | None, model: str | None = None) -> None:
        self.run.record(Spent(self.step.id, self.run.clock.now(), tokens_in, tokens_out, dollars, model))
        self.run.flush()

    def ask(
        self,
        text: str,
        *,
        topic: str = "",
        to: str | None = None,
        choices: Sequence[str] = (),
        until: float | None = None,
    ) -> Answer | None:
        """A person's answer, or None once `until` has passed without one. Until then the step is parked.

        A step that asks more than one question gives each its own `topic`.
        """
        log = self.run.history.steps.get(self.step.id)
        ticket = digest("question", self.step.id, self.step.key, log.results if log else 0, topic)
        if ticket in self.run.history.answers:
            return Answer(**self.run.load(self.run.history.answers[ticket]))
        if until is not None and until <= self.run.clock.now():
            return None
        raise Parked(Wait(until, Question(self.step.id, ticket, text, to, list(choices)), person=True))

    def sleep_until(self, moment: float) -> None:
        """Park the step until then. A `wake` message that comes during the wait ends it early."""
        since = self.remember("asleep since", lambda: self.run.news)
        woken = any(message.kind == "wake" and message.number > since for message in self.run.history.messages)
        if moment > self.run.clock.now() and not woken:
            raise Parked(Wait(moment))

    def check(self, retry: Retryable = "never") -> None:
        """Raise if the run is cancelled or the attempt is out of time."""
        self.run.check()
        if self.step.timeout is not None and time.monotonic() - self.began > self.step.timeout:
            raise StepTimeout(self.step.timeout, retry)

    def call[T](self, function: Callable[[], T]) -> T:
        """Call Python code within the step's timeout. On an overrun its thread is left behind, and holds up nothing."""
        if self.step.timeout is None:
            return function()
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
        thread.start()
        thread.join(self.step.timeout)
        if errors:
            raise errors[0]
        if not results:
            raise StepTimeout(self.step.timeout, "attempt")
        return results[0]

    def failures(self, draws_on: Retryable) -> int:
        """How many earlier attempts at this result drew on the given allowance."""
        ends = (attempt.end for attempt in self.log.streak(self.step.key))
        return sum(type(end) is Retried and end.draws_on == draws_on for end in ends)
