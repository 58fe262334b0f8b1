"""Drives one run until it ends or parks.

The flow runs on a thread of its own, because Python code cannot be stopped. The caller's thread watches the inbox and
takes the signals, so it can always stop the run's processes and record why.
"""

import contextvars
import threading
import traceback
from collections.abc import Callable

from sluiceway.forms.program import Ending
from sluiceway.kernel.errors import Interrupted, OverBudget, Refusal, StoreError
from sluiceway.kernel.history import History
from sluiceway.kernel.records import Ended, Phase, Received
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import Unstorable
from sluiceway.kernel.waiting import Parked
from sluiceway.steps.ownership import stop_processes

INBOX_SECONDS = 0.05
_ORDERS = ("stop", "move", "interrupt", "pause")
_UNWIND_SECONDS = 0.5


def standing_order(history: History) -> Received | None:
    """The strongest order that the run has taken and not yet carried out."""
    fresh = history.fresh_messages
    lifted = max((it.number for it in fresh if it.kind == "unpause"), default=0)
    orders = [it for it in reversed(fresh) if it.kind in _ORDERS and (it.kind != "pause" or it.number > lifted)]
    return min(orders, key=lambda order: _ORDERS.index(order.kind), default=None)


def supervise(
    run: Run, work: Callable[[], Ending], cancelled: Callable[[], bool], leaving: Callable[[], bool] = bool
) -> Ending | BaseException:
    """What `work` gave or raised. When this returns, none of the run's steps that can be stopped is still going.

    Once the runner is `leaving`, no more steps start.
    """
    results: list[Ending | BaseException] = []
    done = threading.Event()

    def drive() -> None:
        try:
            results.append(work())
        except BaseException as error:
            results.append(error)
        done.set()

    try:
        _obey(run, leaving)
        while not (run.pausing or run.cancelled.is_set()):
            news = run.news
            done.clear()
            threading.Thread(target=contextvars.copy_context().run, args=(drive,), daemon=True).start()
            while not done.wait(INBOX_SECONDS):
                _obey(run, leaving)
                if cancelled() or run.cancelled.is_set():
                    run.wind_down()
                    if not done.wait(_UNWIND_SECONDS):
                        return Interrupted()
            result = results.pop()
            since = (it.kind for it in run.history.fresh_messages if it.number > news)
            if isinstance(result, Interrupted) and "unpause" in since:
                continue  # The pause was taken back as the steps gave way to it.
            if not isinstance(result, Parked):
                return result
            _obey(run, leaving)
            if not 0 <= result.news < run.news and not standing_order(run.history):
                return result
        return Interrupted()
    except (KeyboardInterrupt, StoreError) as error:
        return error
    finally:
        aborted = run.cancelled.is_set() or not done.is_set()
        run.wind_down()
        run.held.close()
        attempts = (attempt for log in list(run.history.steps.values()) for attempt in log.attempts)
        if aborted and (run.history.unread_results or any("process" in attempt.notes for attempt in attempts)):
            stop_processes(run)


def _obey(run: Run, leaving: Callable[[], bool]) -> None:
    run.receive()
    order = standing_order(run.history)
    run.pausing = order is not None or leaving()
    if run.pausing:
        run.bell.set()
    if order and order.kind != "pause":
        run.cancel()


def conclude(run: Run, result: Ending | BaseException, *, has_states: bool, driven: bool = False) -> Ended:
    """Record how the run stands as its runner lets go. If it was not `driven`, nobody knows when its attempts ended."""
    ended = _ended(run, result)
    order = standing_order(run.history)
    if order and (order.kind in ("stop", "move") or ended.phase != "finished") and ended.verdict != "success":
        stop = order.kind == "stop"
        ended = (
            Ended(0, "stopped", "canceled") if stop else Ended(0, "suspended", None, detail=f"by `flow {order.kind}`")
        )
        if has_states and order.kind in ("stop", "move"):
            run.mark("state", (order.body or {}).get("state") or "stopped")
    now = run.clock.now()
    seconds = run.history.uncharged_seconds + (run.history.unfinished_seconds(now) if driven else 0)
    ended = ended._replace(at=now, detail=run.mask(ended.detail), seconds=seconds)
    run.record(ended, sync=True)
    return ended


def _ended(run: Run, result: Ending | BaseException) -> Ended:
    match result:
        case Ending(verdict, value, detail, exit_code, kind, step):
            try:
                data = run.dump(value)
            except Unstorable as error:
                return Ended(0, "finished", "step_failed", detail=f"the flow's {error}", kind="unstorable_result")
            phase: Phase = "needs_help" if verdict == "needs_human" else "finished"
            return Ended(0, phase, verdict, data, detail, kind=kind, step=step, exit_code=exit_code)
        case Parked(waits=waits):
            ready_at = min((wait.until for wait in waits if wait.until is not None), default=None)
            if any(wait.person for wait in waits):
                return Ended(0, "needs_help", "needs_human", ready_at=ready_at)
            return Ended(
                0, "waiting_children" if any(wait.runs for wait in waits) else "waiting", None, ready_at=ready_at
            )
        case Interrupted() | KeyboardInterrupt():
            return Ended(0, "suspended", "canceled", detail="it was interrupted", kind="canceled")
        case OverBudget():
            return Ended(0, "finished", "budget_exceeded", detail=str(result), kind="budget_exceeded")
        case StoreError():
            raise result
        case Refusal(diagnostics=(first, *_)):
            return Ended(0, "finished", "step_failed", detail=str(result), kind=first.kind)
    assert isinstance(result, BaseException)
    detail = "".join(traceback.format_exception(result))
    return Ended(0, "finished", "step_failed", detail=detail, kind="internal_error")
