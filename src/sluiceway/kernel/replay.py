"""The one reuse rule.

A finished step is reused when its definition and inputs are unchanged and nothing that it comes after ran again.
Otherwise it runs, and the rule says why.
"""

from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.history import StepLog
from sluiceway.kernel.records import Finished
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Outcome, Step
from sluiceway.kernel.values import Unreadable


def replay(run: Run, step: Step) -> Outcome | str:
    """The step's recorded outcome if it still holds, or else why it must run ("" if it never has)."""
    log = run.history.steps.get(step.id)
    try:
        if log and log.directive:
            return _obey(run, step, log)
        return _reuse(run, step, log)
    except Unreadable as error:
        return f"its result cannot be read: {error}"


def _reuse(run: Run, step: Step, log: StepLog | None) -> Outcome | str:
    key, result = step.key, log.result if log else None
    if result and result.key == key and _reusable(step, result):
        if step.stale and (reason := step.stale(result, False)):
            return reason
        outcome = _outcome(run, result)
        run.reuse(step.id)
        return outcome
    if step.portable and (found := run.history.by_key.get(key)) and not _superseded(found, log):
        return (step.stale and step.stale(found, False)) or _refile(run, step, found, "")
    once = step.once and log and not log.harmless
    if once and result and result.status == "succeeded" and result.key.split(".")[:2] == key.split(".")[:2]:
        # The same effect is not repeated, but what follows it must still see that something before it ran again.
        passed_on = result._replace(stamp=digest("kept", result.stamp, step.after.stamp))
        return _refile(run, step, passed_on, "kept, because it runs once", step.after.reran)
    if run.donor and not (log and (log.attempts or log.result)):
        lent = run.donor.steps[step.id].result if step.id in run.donor.steps else None
        if lent and lent.status == "succeeded":
            if lent.key != key:
                return _difference(step, lent.key)
            return (step.stale and step.stale(lent, True)) or _refile(run, step, lent, "taken from another run")
    return _why(step, log)


def _reusable(step: Step, result: Finished) -> bool:
    return result.status == "succeeded" or (result.status == "failed" and step.replays_failure)


def _superseded(result: Finished, log: StepLog | None) -> bool:
    """Whether the step has since begun to make this result again, as when it was asked to."""
    start = log.attempts[-1].start if log and log.attempts else None
    return start is not None and start.key == result.key and start.at > result.at


def _obey(run: Run, step: Step, log: StepLog) -> Outcome | str:
    assert log.directive
    if log.directive.action == "set":
        value = run.load(log.directive.value)
        data = run.dump(step.adopt(value) if step.adopt else value)
        planted = Finished(step.id, step.kind, "succeeded", "", next(run.stamps), 0, value=data)
        return _refile(run, step, planted, "set by hand", step.id)
    if log.directive.action == "keep" and log.result and log.result.status == "succeeded":
        return keep(run, step, log.result)
    return _why(step, log) if log.result and log.result.status == "failed" else "it was asked to run again"


def keep(run: Run, step: Step, result: Finished) -> Outcome:
    """Let an old result stand for the step as it is now."""
    return _refile(run, step, result, "kept on request")


def _refile(run: Run, step: Step, result: Finished, message: str, reran: str = "") -> Outcome:
    """Record an existing result as this step's, under its present key."""
    result = result._replace(step=step.id, key=step.key, at=run.clock.now(), seconds=0.0, message=message)
    outcome = _outcome(run, result, reran)
    run.record(result, sync=True)
    return outcome


def _outcome(run: Run, result: Finished, reran: str = "") -> Outcome:
    error = StepError(result.reason, result.message) if result.status == "failed" else None
    return Outcome(result, run.load(result.value), reran, True, 0, error)


def _why(step: Step, log: StepLog | None) -> str:
    if log is None or not (log.attempts or log.result):
        return ""
    key = log.result.key if log.result else log.attempts[-1].start.key
    if not key:
        return "its result could not be stored"
    if key != step.key:
        return _difference(step, key)
    if log.result:
        return f"it {'was skipped' if log.result.status == 'skipped' else 'failed'} last time"
    return "it was cut short" if log.attempts[-1].cut_short else ""


def _difference(step: Step, key: str) -> str:
    definition, inputs, after = key.split(".")
    if definition != step.definition:
        return "its definition changed"
    if after != step.after.stamp and step.after.reran:
        return f"it comes after {step.after.reran}, which ran again"
    return "its inputs changed" if inputs != step.inputs else "what it comes after changed"
