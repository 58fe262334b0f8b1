"""Tells how a code flow ended, and leaves its journal ready for a resume."""

import asyncio
import traceback
from collections.abc import Coroutine
from typing import Any

from sluiceway.forms.code.branches import Place
from sluiceway.forms.code.execution import Done, Execution
from sluiceway.forms.code.failures import StepFailed, failures_in
from sluiceway.forms.program import Ending
from sluiceway.forms.python.tracebacks import is_machinery, user_traceback
from sluiceway.kernel.errors import Halt, Refusal, did_you_mean
from sluiceway.kernel.records import Directed, Dropped
from sluiceway.kernel.values import Unstorable, encode
from sluiceway.kernel.waiting import Parked

VERDICTS = ("success", "declined", "step_failed", "needs_human")
MAX_DETAIL = 2000


def declared(execution: Execution, verdict: Any, detail: str, value: object) -> Ending:
    """The ending that `f.done` asks for, if it may have it."""
    if verdict not in VERDICTS:
        hint = did_you_mean(str(verdict), VERDICTS)
        why = " Only the runner gives that verdict." if verdict in ("canceled", "budget_exceeded") else ""
        message = f"{Place.of_caller()}: a flow cannot end itself as `{verdict}`.{why}{hint}"
        return Ending("step_failed", detail=message, kind="unsupported_completion")
    if execution.forgotten or (execution.unawaited and verdict == "success"):
        return execution.never_awaited()
    if verdict == "step_failed":
        return Ending(verdict, None, detail[:MAX_DETAIL] or f"{Place.of_caller()}: the flow gave up.", kind=verdict)
    return _storable(Ending(verdict, value, detail[:MAX_DETAIL]), Place.of_caller())


def conclude(execution: Execution, body: Coroutine[Any, Any, Any]) -> Ending | None:
    """None asks for another pass: this one ended on old failures alone, which a kill had kept from being retried."""
    frame = body.cr_frame  # type: ignore[attr-defined]
    try:
        root = execution.complete(body)
    except Parked:
        _drop_unreached(execution)
        raise
    _drop_unreached(execution, waiting_too=True)
    try:
        value = root.result()
    except BaseException as error:
        if (fault := _fault(execution, error)) is not None:
            return _failed(execution, fault)
        value = None
    if execution.ending and execution.ending.verdict != "success":
        return execution.ending
    if execution.unawaited and not execution.ending:
        return execution.never_awaited()
    for branch, place in execution.unwatched.items():
        if branch.stepped and not branch.watched:
            _try_again(execution, [])
            message = f"{place}: the task {branch.scope[:-1]} has steps, and was never awaited. Await it or cancel it."
            return Ending("step_failed", detail=message, kind="unawaited_step")
    return execution.ending or _storable(Ending("success", value), Place(frame.f_code.co_filename, frame.f_lineno))


def _fault(execution: Execution, error: BaseException) -> BaseException | None:
    """What of an exception is more than the unwinding that `f.done` began."""
    if execution.ending is None:
        return error
    if isinstance(error, BaseExceptionGroup):
        return error.split((Done, asyncio.CancelledError))[1]
    return None if isinstance(error, Done | asyncio.CancelledError) else error


def _failed(execution: Execution, error: BaseException) -> Ending | None:
    if isinstance(error, Halt):
        raise error
    failed = list(failures_in(error))
    again = _try_again(execution, [record.step for record in failed])
    if failed and again and again <= execution.conductor.replayed:
        return None
    if failed and _only_failures(error):
        return Ending("step_failed", detail=f"at {_place(error)}", step=failed[0].step)
    if isinstance(error, Refusal):
        first = error.diagnostics[0]
        return Ending("step_failed", detail=f"{_place(error)}: {first.message}", kind=first.kind)
    return Ending("step_failed", detail=user_traceback(error).rstrip(), kind="flow_error")


def _only_failures(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_failures, error.exceptions))
    return isinstance(error, StepFailed)


def _place(error: BaseException) -> str:
    """The last of the user's lines that an exception came through."""
    while isinstance(error, BaseExceptionGroup) and not isinstance(error, StepFailed):
        error = error.exceptions[0]
    if isinstance(error, StepFailed):
        return str(error._place)
    lines = [Place(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return str(next((line for line in reversed(lines) if not is_machinery(line.file)), lines[-1]))


def _try_again(execution: Execution, propagated: list[str]) -> set[str]:
    """A failure that the flow caught stands. Have a resume try again at all those that it did not catch."""
    ending, again = False, set()
    unseen = {step for branch in execution.unwatched if not branch.watched for step in execution.fatal.get(branch, ())}
    fatal = {step for steps in execution.fatal.values() for step in steps}
    for step, told in execution.conductor.failures.items():
        ending = ending or step in propagated
        # `gather` raises the first failure, and swallows those that end its other branches later.
        if not told or step in propagated or step in unseen or (ending and step in fatal):
            execution.run.record(Directed(step, "redo"))
            again.add(step)
    return again


def _drop_unreached(execution: Execution, *, waiting_too: bool = False) -> None:
    run = execution.run
    logs = run.history.current()
    if run.dry:
        for log in logs:
            need = next((need for need in log.needs if need in run.forecast), None)
            if need and log.id not in execution.reached:
                run.forecast[log.id] = f"it comes after {need}"
    elif gone := [log.id for log in logs if log.id not in execution.reached or (waiting_too and log.waiting)]:
        run.record(Dropped(gone))


def _storable(ending: Ending, place: Place) -> Ending:
    try:
        encode(ending.value)
    except Unstorable as error:
        return Ending("step_failed", detail=f"{place}: the flow's {error}", kind="unstorable_result")
    return ending
