"""The one attempt loop: condition, contract, attempt, gates, and retry with backoff."""

import threading
import time
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Halt, Interrupted, OverBudget, StepError
from sluiceway.kernel.records import Finished, Retried, Started, Status, Verdicts, Waiting
from sluiceway.kernel.replay import keep, replay
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import NOT_DONE, UNKNOWN, Outcome, Retry, Step
from sluiceway.kernel.values import Json, Unstorable
from sluiceway.kernel.waiting import Parked, Wait

RATE_LIMITS = Retry(attempts=24, delay=15, max_delay=900, jitter=0.1)
"""How a step waits out rate limits that name no time: for about five hours in all."""


class Unstarted(Halt):
    """The step's turn came after another step had failed."""


def perform(run: Run, step: Step) -> Outcome:
    """Replay the step if its result holds, or else execute it."""
    found = replay(run, step)
    return execute(run, step, found) if isinstance(found, str) else found


def execute(run: Run, step: Step, why: str = "", brake: threading.Event | None = None, *, sync: bool = True) -> Outcome:
    """Run a step that cannot be replayed. Its result is on disk when this returns, unless the caller is to `sync` it.

    A failure is an outcome, and only a `Halt` is raised. Steps that share a `brake` do not start after one fails.
    """
    if run.dry:
        run.forecast[step.id] = why
        raise Parked(news=run.news)
    news = run.news
    if step.stoppable:
        run.count_stoppable(+1)
    try:
        return _Loop(run, step, why, brake, sync).outcome()
    except Parked as parked:
        parked.news = news
        _record_wait(run, step, parked)
        raise
    finally:
        if step.stoppable:
            run.count_stoppable(-1)


def _record_wait(run: Run, step: Step, parked: Parked) -> None:
    until = min((wait.until for wait in parked.waits if wait.until is not None), default=None)
    question = next((wait.question._asdict() for wait in parked.waits if wait.question), None)
    if question:
        question["text"] = run.mask(question["text"])
    runs = [other for wait in parked.waits for other in wait.runs]
    run.record(Waiting(step.id, step.kind, run.clock.now(), until, question, runs), sync=True)


class _Loop:
    __slots__ = ("attempt", "brake", "run", "step", "sync", "tries", "value", "verdicts", "why")

    def __init__(self, run: Run, step: Step, why: str, brake: threading.Event | None, sync: bool) -> None:
        self.run, self.step, self.why, self.brake, self.sync = run, step, why, brake, sync
        self.attempt: Attempt | None = None
        self.tries = 0
        self.value: Any = None
        self.verdicts: Verdicts = ()

    def outcome(self) -> Outcome:
        step = self.step
        try:
            if step.condition and (reason := step.condition()):
                return self._finish("skipped", None, message=reason)
            if step.contract:
                step.contract()
        except Exception as error:
            return self._fail(error)
        if step.turn is None:
            return self._attempts()
        with step.turn():
            return self._attempts()

    def _attempts(self) -> Outcome:
        step = self.step
        if self.brake and self.brake.is_set():
            raise Unstarted
        while True:
            if step.once and (settled := self._settle_effect()):
                return settled
            attempt = self._start()
            try:
                self.value = step.action(attempt)
                return self._judge(attempt)
            except (Exception, SystemExit) as error:
                self.run.check()  # Ctrl-C reaches a step's processes too, and that is no failure of the step.
                if not self._retry(attempt, error):
                    return self._fail(error)

    def _start(self) -> Attempt:
        run, step = self.run, self.step
        if run.pausing or run.cancelled.is_set():
            raise Interrupted
        log = run.history.steps.get(step.id)
        last = log.attempts[-1] if log and log.attempts else None
        goes_on = last is not None and last.parked and last.end is None and last.start.key == step.key
        for limit in () if goes_on else run.limits:
            if overrun := limit():
                raise OverBudget(f"step {step.id} was not started: {overrun}")
        now = run.clock.now()
        if step.metered and run.history.throttled_until > now:
            raise Parked(Wait(run.history.throttled_until))
        number = (last.start.attempt if last else 0) + (not goes_on)
        self.tries = (len(log.streak(step.key)) if log else 0) + (not goes_on)
        run.record(Started(step.id, step.kind, number, step.key, now, self.why, step.needs), sync=step.once)
        self.attempt, self.value, self.verdicts, self.why = Attempt(run, step, number), None, (), ""
        return self.attempt

    def _judge(self, attempt: Attempt) -> Outcome:
        for gate in self.step.gates:
            if (verdict := gate(attempt, self.value)) is None:
                continue
            kind, passed, detail = verdict
            self.verdicts = (*self.verdicts, (kind, passed, self.run.mask(detail)))
            if not passed:
                raise StepError("verification_failed", f"gate {kind} failed: {detail}", "attempt")
        try:
            data = self.run.dump(self.value)
        except Unstorable as error:
            if not self.step.lenient:
                raise StepError("unstorable_result", str(error)) from None
            return self._finish("succeeded", None, message=str(error), stored=False)
        self.value = self.run.load(data)
        return self._finish("succeeded", data)

    def _retry(self, attempt: Attempt, error: BaseException) -> bool:
        """If the step has another attempt, record this one's failure and wait for the next."""
        run, retry = self.run, self.step.retry
        draws_on = error.retry if isinstance(error, StepError) else "attempt"
        allowed = {"attempt": retry.attempts - 1, "transport": retry.transport, "later": RATE_LIMITS.attempts}
        failures = attempt.failures(draws_on) + 1
        if failures > allowed.get(draws_on, 0):
            return False
        delay = getattr(error, "wait", None) if draws_on == "later" else None
        now = run.clock.now()
        again = now + (delay or (RATE_LIMITS if draws_on == "later" else retry).backoff(failures))
        reason, message = self._describe(error)
        data, seconds = self._evidence(), self._seconds()
        run.record(Retried(self.step.id, now, seconds, reason, message, self.verdicts, data, draws_on, again))
        if draws_on == "later":
            raise Parked(Wait(again))
        run.clock.wait(run.cancelled, again)
        return True

    def _settle_effect(self) -> Outcome | None:
        """Before a `once` step starts: find out, or ask, whether its effect may be made again."""
        run, step = self.run, self.step
        log = run.history.steps.get(step.id)
        if log is None or log.harmless:
            return None
        # To try again after a failure is no consent to repeat an effect that it may have had.
        if log.directive and log.directive.action == "redo" and not (log.result and log.result.status == "failed"):
            return None
        asker = Attempt(run, step, len(log.attempts))
        if log.result and log.result.status == "succeeded":
            text = f"Step {step.id} runs once and has already run, but {self.why}. Run it again? (no keeps its result)"
            answer = asker.ask(text, topic="changed")
            return None if answer and answer.value else keep(run, step, log.result)
        if not log.attempts or not log.attempts[-1].cut_short:
            return None
        try:
            found = step.reconcile(asker) if step.reconcile else UNKNOWN
        except Exception:
            found = UNKNOWN
        if found is UNKNOWN:
            text = (
                f"Step {step.id} runs once and was cut short, so it may or may not have taken effect. "
                "Run it again? (no counts it as done)"
            )
            answer = asker.ask(text, topic=f"cut short {asker.number}")
            if answer and answer.value:
                return None
            found = step.adopt(None) if step.adopt else None
        if found is NOT_DONE:
            return None
        data = run.dump(found)
        self.value = run.load(data)
        return self._finish("succeeded", data, message="it took effect before it was cut short")

    def _describe(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, StepError):
            return error.reason, self.run.mask(str(error))
        return "error", self.run.mask(f"{type(error).__name__}: {error}")

    def _evidence(self) -> Json:
        """What a failed attempt produced, if that can be kept."""
        try:
            return self.run.dump(self.value)
        except Unstorable:
            return None

    def _seconds(self) -> float:
        return int((time.monotonic() - self.attempt.began) * 1e6) / 1e6 if self.attempt else 0.0

    def _fail(self, error: BaseException) -> Outcome:
        if self.brake:
            self.brake.set()
        reason, message = self._describe(error)
        return self._finish("failed", self._evidence(), reason, message, error)

    def _finish(
        self,
        status: Status,
        data: Json,
        reason: str = "",
        message: str = "",
        error: BaseException | None = None,
        stored: bool = True,
    ) -> Outcome:
        run, step, attempt = self.run, self.step, self.attempt
        facts = run.dump(attempt.facts) if attempt and attempt.facts else None
        stamp = attempt.stamp if attempt and attempt.stamp and status == "succeeded" else next(run.stamps)
        record = Finished(
            step.id, step.kind, status, step.key if stored else "", stamp, run.clock.now(), self._seconds(),
            data, self.verdicts, reason, message, facts,
        )  # fmt: skip
        run.record(record, sync=self.sync)
        return Outcome(record, self.value, step.id, False, self.tries, error)
