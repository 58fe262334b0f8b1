"""Which background runs have something to do. It is all in the store, so no wake-up can be lost."""

from sluiceway.store.runs import Store, Summary

_LIVE = "background = 1 AND phase IN ('working', 'waiting', 'waiting_children', 'needs_help')"
_HAS_NEWS = "EXISTS (SELECT 1 FROM inbox WHERE inbox.run = runs.id AND number > received)"


def stirring(store: Store, now: float) -> list[Summary]:
    """The runs that may be `due`, oldest first."""
    return store.select(f"{_LIVE} AND (phase = 'working' OR ready_at <= ? OR {_HAS_NEWS})", (now,))[::-1]


def due(store: Store, run: Summary, now: float) -> bool:
    """Whether the run should have a runner. It may have one."""
    if run.phase == "working":
        return True
    if run.over or run.phase == "suspended":
        return False
    if run.ready_at is not None and run.ready_at <= now:
        return True
    if not store.inbox(run.id, run.received):
        return False
    # One that asked for help with no question would take any runner for that help. Only a resume gives it one.
    waits = (log.waiting for log in store.recent(run.id).current()) if run.phase == "needs_help" else None
    return waits is None or any(wait and (wait.question or wait.kind == "dispatch") for wait in waits)


def next_timer(store: Store, now: float) -> float | None:
    ((moment,),) = store.db.query(f"SELECT min(ready_at) FROM runs WHERE {_LIVE} AND ready_at > ?", (now,))
    return None if moment is None else float(moment)


def needs_timers(store: Store) -> bool:
    """Whether any run or schedule could come to be due with no word from a person."""
    if store.db.query("SELECT 1 FROM schedules WHERE due IS NOT NULL LIMIT 1"):
        return True
    if store.select(f"{_LIVE} AND (phase != 'needs_help' OR ready_at IS NOT NULL)", limit=1):
        return True
    return any(due(store, run, 0) for run in stirring(store, 0))
