"""The schedules in a store. `firing` has the rules by which they start runs."""

import json
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sluiceway.control.cron import Cron
from sluiceway.control.driver import driver
from sluiceway.kernel.errors import Refusal
from sluiceway.store.runs import Store

Missed = Literal["once", "skip"]


class Job(NamedTuple):
    """What each slot starts. The file is read afresh, and `seen` is the hash of it as a person scheduled it.

    `args` is JSON text with its secrets sealed. `given` names those that were set, so the others follow their defaults.
    """

    flow: str
    path: str
    entry: str | None
    seen: str
    args: str
    given: list[str]
    cwd: str
    settings: dict[str, Any]
    missed: Missed
    draft: list[Any] | None = None
    """In a cluster no worker has the file, so each run is made from this."""


class Schedule(NamedTuple):
    """`due` is the next slot, or None while it is paused. `run` is its latest, and `note` why a slot since had none."""

    id: int
    uid: str
    cron: Cron
    job: Job
    due: float | None
    run: int | None
    note: str


def every(store: Store, where: str = "1 = 1", *parameters: object) -> list[Schedule]:
    sql = f"SELECT id, uid, cron, zone, job, due, run, note FROM schedules WHERE {where} ORDER BY id"
    return [
        Schedule(number, uid, Cron(cron, zone), Job(**json.loads(job)), *rest)
        for number, uid, cron, zone, job, *rest in store.db.query(sql, parameters)
    ]


def get(store: Store, schedule: int) -> Schedule | None:
    return next(iter(every(store, "id = ?", schedule)), None)


def require(store: Store, schedule: int) -> Schedule:
    if (found := get(store, schedule)) is None:
        raise Refusal.of("schedule_unavailable", f"there is no schedule {schedule}. See `flow schedule list`.")
    return found


def notices(found: Sequence[Schedule]) -> list[str]:
    """Why these schedules have not started the runs that they were meant to."""
    overdue = any(it.due is not None and it.due < time.time() - 60 for it in found)
    notes = [f"schedule {it.id}, {it.job.flow}: {it.note}" for it in found if it.note]
    return notes + ["a slot is overdue, as after a reboot or `flow shutdown`. To go on: flow init"] * overdue


def save(store: Store, uid: str, cron: Cron, job: Job, now: float) -> int:
    """Add a schedule, or give the one with this `uid` its new job."""
    text, due = json.dumps(job._asdict()), cron.after(now)
    with store.db.transaction(sync=True):
        renew = "UPDATE schedules SET job = ?, due = coalesce(due, ?), note = '' WHERE uid = ? RETURNING id"
        add = "INSERT INTO schedules (job, due, uid, cron, zone) VALUES (?, ?, ?, ?, ?) RETURNING id"
        ((number,),) = store.db.query(renew, (text, due, uid)) or store.db.query(add, (text, due, uid, *cron))
    return int(number)


def move_on(store: Store, schedule: Schedule, now: float, run: int | None = None, note: str = "") -> None:
    """Be done with the slot that was due, and any since, unless someone else has been."""
    sql = "UPDATE schedules SET due = ?, run = coalesce(?, run), note = ? WHERE id = ? AND due = ?"
    store.db.execute(sql, (schedule.cron.after(now), run, note, schedule.id, schedule.due), sync=True)


def pause(store: Store, schedule: int) -> None:
    _change(store, schedule, "UPDATE schedules SET due = NULL")


def resume(store: Store, schedule: int, now: float) -> None:
    """Slots that passed while it was paused are not missed ones."""
    _change(store, schedule, "UPDATE schedules SET due = coalesce(due, ?)", require(store, schedule).cron.after(now))


def hasten(store: Store, schedule: int, now: float) -> None:
    """Give it an extra slot, now."""
    if require(store, schedule).due is None:
        raise Refusal.of("schedule_paused", f"schedule {schedule} is paused. First: flow schedule resume {schedule}")
    _change(store, schedule, "UPDATE schedules SET due = CASE WHEN due > ? THEN ? ELSE due END", now, now)


def remove(store: Store, schedule: int) -> None:
    """Its runs stay as they are."""
    _change(store, schedule, "DELETE FROM schedules")


def _change(store: Store, schedule: int, sql: str, *parameters: object) -> None:
    store.db.execute(f"{sql} WHERE id = ?", (*parameters, require(store, schedule).id), sync=True)
    driver(store).schedule(schedule, {})
