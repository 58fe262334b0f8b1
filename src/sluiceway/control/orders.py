"""Operations on runs that exist: stop, pause, interrupt, wake, move, delete and prune.

An order is a message in the run's inbox. Its runner obeys it, or else we become its runner for long enough to do that.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from typing import Any

from sluiceway.control import report, surroundings
from sluiceway.control.driver import driver
from sluiceway.control.driving import standing_order
from sluiceway.control.kept import kept_source
from sluiceway.control.local import Local
from sluiceway.control.runner import Runner
from sluiceway.forms.load import load, read_source
from sluiceway.kernel.errors import Refusal, did_you_mean
from sluiceway.kernel.values import Json
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.control.trust import remember_turns
lazy from sluiceway.control.workspace import forget

OBEY_SECONDS = 60.0
_BY_SHUTDOWN = {"shutdown": True}


def stop(store: Store, run: int, state: str | None = None) -> list[int]:
    """End a run now, with all of its descendants. `state` is an end state to leave it in. Gives those that stopped."""
    summary = store.summary(run)
    if state is not None:
        _vet_state(store, summary, state, "end_states")
    stopped = _stop_family(store, run, state)
    if not stopped:
        raise _unfit(store.summary(run), "stop")
    return stopped


def pause(store: Store, run: int) -> bool:
    """Let the running steps finish, and start no more until it is resumed. Whether it is suspended already."""
    _order(store, [_live(store, run, "pause")], "pause", patient=False)
    return store.summary(run).phase != "working"


def unpause(store: Store, run: int) -> bool:
    """Take back a pause while the run's steps are still finishing. Whether there was one, and that was in time."""
    if not (store.owned(run) and (order := standing_order(store.recent(run))) and order.kind == "pause"):
        return False
    store.post(run, "unpause")
    number = store.inbox(run)[-1].number
    while store.owned(run):
        if (summary := store.summary(run)).received >= number and summary.phase == "working":
            return True
        time.sleep(0.01)
    return store.summary(run).phase != "suspended"


def interrupt(store: Store, run: int) -> None:
    """Pause, and cut the running steps short."""
    _order(store, [_live(store, run, "interrupt")], "interrupt")


def move(store: Store, run: int, state: str) -> None:
    """Interrupt a state machine, even one that is over, and have it go on from this state when it is resumed."""
    _vet_state(store, store.summary(run), state, "states")
    _order(store, [run], "move", {"state": state})


def wake(store: Store, run: int) -> None:
    """End the timers and rate-limit waits of a run, or of a child that it drives. A paused run stays paused."""
    summary = store.summary(run)
    if summary.over:
        raise _unfit(summary, "wake")
    if not (sleepers := _sleepers(store, summary)):
        message = f"run {run} is not waiting on a timer: it is {report.phase(store, summary)}. See `flow show {run}`."
        raise Refusal.of("wrong_phase", message)
    for sleeper in sleepers:
        driving = sleeper
        with store.db.transaction(sync=True):
            store.post(sleeper.id, "wake")
            while not driving.background and driving.parent and (parent := store.get(driving.parent)):
                store.post((driving := parent).id, "child", sleeper.id)
        if driving.background:
            driver(store).wake(driving.id)


def delete(store: Store, run: int) -> None:
    """Stop a run and its descendants, and remove it with its scratchpad and snapshots. Their records stay."""
    summary = store.summary(run)
    _stop_family(store, run, None)
    _remove(store, [summary])


def prunable(store: Store, older_than: float, flow: str | None = None) -> list[Summary]:
    """The runs that have been over for this many seconds, less those that a run which is not over may yet need."""
    over = "phase IN ('finished', 'stopped')"
    needed = (
        f"WITH RECURSIVE needed(id) AS (SELECT id FROM runs WHERE NOT {over} "
        f"UNION SELECT run FROM watchers JOIN runs ON id = watcher WHERE NOT {over} "
        "UNION SELECT runs.id FROM runs JOIN needed ON runs.parent = needed.id) SELECT id FROM needed"
    )
    kept = {run for (run,) in store.db.query(needed)}
    # A live run answers to its ancestors' budgets, and reads the results of the run that it reuses.
    for live in store.select(f"NOT {over}"):
        kept.update(ancestor.id for ancestor in store.ancestors(live))
        kept.add(began.settings["asked"]["donor"] if (began := store.recent(live.id).began) else 0)
    found = store.select(f"{over} AND updated <= ? AND flow = coalesce(?, flow)", (time.time() - older_than, flow))
    return [run for run in reversed(found) if run.id not in kept]


def prune(store: Store, older_than: float, flow: str | None = None) -> list[Summary]:
    """Delete the `prunable` runs, and give them."""
    return _remove(store, prunable(store, older_than, flow))


def shutdown(
    store: Store, flow: str | None = None, *, now: bool = False, on_wait: Callable[[], object] = bool
) -> list[int]:
    """Suspend the background runs that would go on by themselves, or those of one flow, until `start_up`."""
    where = "background = 1 AND phase IN ('working', 'waiting', 'waiting_children') AND flow = coalesce(?, flow)"
    suspended: list[int] = []
    while runs := [run.id for run in store.select(where, (flow,)) if run.id not in suspended]:
        _order(store, runs, "interrupt" if now else "pause", _BY_SHUTDOWN, patient=now)
        suspended += runs
        if any(map(store.owned, runs)):
            on_wait()
        while any(map(store.owned, runs)):
            time.sleep(0.05)
    if flow is None:
        driver(store).shutdown()
    return sorted(run for run in suspended if (it := store.get(run)) and it.phase == "suspended")


def start_up(store: Store) -> list[int]:
    """Bring back the runs that `shutdown` suspended, and those that a reboot left with no process. Gives the first."""
    resumed = []
    for summary in reversed(store.select("background = 1 AND phase = 'suspended'")):
        with Runner(store, {}).hold(summary.id) as held:
            orders = [it for it in held.history.messages if it.kind in ("pause", "interrupt", "move", "stop")]
            if held.summary.phase == "suspended" and orders and orders[-1].body == _BY_SHUTDOWN:
                held.journal.append([held.began._replace(at=time.time())], sync=True)
                resumed.append(summary.id)
    driver(store).revive()
    for run in resumed:
        driver(store).wake(run)
    return resumed


def family(store: Store, run: int) -> list[Summary]:
    """A run and its descendants, parents first."""
    members = [store.summary(run)]
    for member in members:
        members += store.children(member.id)
    return members


def _stop_family(store: Store, run: int, state: str | None) -> list[int]:
    stopped: list[int] = []
    # Until a parent has stopped it can start more.
    while living := [member.id for member in family(store, run) if not member.over and member.id not in stopped]:
        _order(store, living, "stop", {"state": None}, {run: {"state": state}})
        stopped += living
    surroundings.sweep(store)
    return [run for run in stopped if (summary := store.get(run)) and summary.phase == "stopped"]


def _order(
    store: Store,
    runs: Sequence[int],
    kind: str,
    body: Json = None,
    bodies: dict[int, Json] | None = None,
    *,
    patient: bool = True,
) -> None:
    """Give an order, and see it carried out or, unless `patient`, at least taken."""
    numbers = {}
    with store.db.transaction(sync=True):
        for run in runs:
            store.post(run, kind, (bodies or {}).get(run, body))
            numbers[run] = store.inbox(run)[-1].number
    runner = Runner(store, dict(os.environ))
    for run, number in numbers.items():
        deadline = time.monotonic() + OBEY_SECONDS
        while not _obeyed(runner, run, number, revives=kind == "move", patient=patient):
            if time.monotonic() > deadline:
                message = f"the runner of run {run} has not answered. The order stands: see `flow show {run}`."
                raise Refusal.of("run_busy", message)
            time.sleep(0.01)


def _obeyed(runner: Runner, run: int, number: int, *, revives: bool, patient: bool) -> bool:
    store = runner.store
    owned = store.owned(run)
    if (summary := store.get(run)) is None:
        return True
    if summary.received >= number and not (patient and summary.phase == "working"):
        return not (patient and owned and summary.over)
    if owned:
        return False
    if summary.over and not revives:  # It ended first, and the order must not lie in wait for a resume.
        store.db.execute("DELETE FROM inbox WHERE number = ?", (number,))
        return True
    return runner.settle(run)


def _remove(store: Store, runs: Sequence[Summary]) -> list[Summary]:
    remember_turns(store, runs)
    watchers = [watcher for run in runs for watcher in store.watchers(run.id)]
    with store.db.transaction(sync=True):
        runs = [run for run in runs if (now := store.get(run.id)) and now.over and not store.owned(run.id)]
        for run in runs:
            if parent := store.summary(run.id).parent:  # Its ancestors' budgets still count all that they did.
                store.db.execute("UPDATE spending SET run = ? WHERE run = ?", (parent, run.id))
                store.db.execute("UPDATE runs SET parent = ? WHERE parent = ?", (parent, run.id))
            store.delete(run.id)
    for run in runs:
        shutil.rmtree(store.scratchpad(run.id).parent, ignore_errors=True)
        if not store.shared:  # Or these would be those of a local run with the same id.
            Local(store).runner_log(run.id).unlink(missing_ok=True)
            (store.home / "locks" / str(run.id)).unlink(missing_ok=True)
    forget(store, runs)
    surroundings.sweep(store)
    Runner(store, {}).wake(*watchers)
    return list(runs)


def _live(store: Store, run: int, verb: str) -> int:
    if (summary := store.summary(run)).over:
        raise _unfit(summary, verb)
    return run


def _unfit(summary: Summary, verb: str) -> Refusal:
    how = "was stopped" if summary.phase == "stopped" else f"has finished ({summary.verdict})"
    return Refusal.of("wrong_phase", f"run {summary.id} {how}, so there is nothing to {verb}.")


def _sleepers(store: Store, summary: Summary) -> list[Summary]:
    history = store.recent(summary.id)
    logs = history.current()
    paused = summary.phase == "suspended"
    asleep = any(log.kind == "sleep" and (log.waiting or (paused and log.attempts and not log.result)) for log in logs)
    asleep = asleep or history.throttled_until > time.time()
    driven = [child for child in store.children(summary.id) if not (child.background or child.over)]
    return [*([summary] if asleep else []), *(sleeper for child in driven for sleeper in _sleepers(store, child))]


def _vet_state(store: Store, summary: Summary, state: str, among: str) -> None:
    """A resume reads the file afresh, so a state that is only there counts too."""
    if summary.form != "machine":
        advice = f" To run a step again: flow resume {summary.id} --from STEP" if among == "states" else ""
        raise Refusal.of("invalid_invocation", f"run {summary.id} is no state machine, so it has no states.{advice}")
    began = store.recent(summary.id).began
    assert began
    source = kept_source(summary.path, began, os.environ)
    known: Any = getattr(load(source), among)
    # An agent may have given this order, and made the file a link to Python.
    if state not in known and source.path.is_file() and (fresh := read_source(source.path)).path == source.path:
        known = getattr(load(fresh), among, known)
    if state not in known:
        noun = among.replace("_", " ").removesuffix("s")
        raise Refusal.of("state_unknown", f"{summary.flow} has no {noun} `{state}`.{did_you_mean(state, known)}")
