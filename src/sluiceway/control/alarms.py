"""The timer process's part in schedules: for each that is due, it starts `firing` in that schedule's environment."""

import json
import subprocess
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from sluiceway.control import surroundings
from sluiceway.control.surroundings import Surroundings
from sluiceway.store.files import replace_file
from sluiceway.store.runs import Store
lazy from sluiceway.control import schedules
lazy from sluiceway.control.schedules import Schedule

_TRIES = 3
_RETRY_SECONDS = 1.0
_MAX_AT_ONCE = 8


def keep(store: Store, schedule: int, env: Mapping[str, str]) -> None:
    """Keep a schedule's environment, if one is given, as a run's is kept. That of a removed schedule is deleted."""
    with store.db.transaction(sync=False):
        if env:
            _folder(store).parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(_folder(store) / str(schedule), json.dumps(surroundings.capture(store, env)), sync=True)
        wanted = {str(number) for (number,) in store.db.query("SELECT id FROM schedules")}
        for file in _folder(store).glob("*"):
            if file.name not in wanted:
                file.unlink()


class Alarms:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._firing: dict[int, subprocess.Popen[bytes]] = {}
        self._tries: Counter[tuple[int, float | None]] = Counter()

    def ring(self, now: float) -> float:
        """Fire the schedules that are due. Gives the moment at which to ring again."""
        self._firing = {number: process for number, process in self._firing.items() if process.poll() is None}
        first = self._store.db.query("SELECT min(due) FROM schedules")[0][0]
        if first is None or first > now:
            self._tries.clear()
            return float(first or "inf")

        for schedule in schedules.every(self._store, "due <= ?", now):
            if schedule.id not in self._firing and len(self._firing) < _MAX_AT_ONCE and (why := self._fire(schedule)):
                schedules.move_on(self._store, schedule, now, note=f"no run at {schedule.cron.local(now)}: {why}")
        return now + _RETRY_SECONDS

    def _fire(self, schedule: Schedule) -> str | None:
        """Why the slot must be given up, if it must."""
        self._tries[slot := (schedule.id, schedule.due)] += 1
        log = _folder(self._store).with_name("timers.log")
        if self._tries[slot] > _TRIES:
            return f"the process that loads the flow died {_TRIES} times. See {log}."
        try:
            kept = Surroundings(*json.loads((_folder(self._store) / str(schedule.id)).read_bytes()))
            argv = [kept.python, "-P", "-m", "sluiceway.control.firing", str(schedule.id)]
            self._firing[schedule.id] = subprocess.Popen(argv, env=kept.env, umask=kept.umask, start_new_session=True)
        except OSError as error:  # Its environment is kept an instant after it is added.
            if self._tries[slot] == _TRIES:
                return f"{error.strerror}: {error.filename}. Schedule it again."
        return None


def _folder(store: Store) -> Path:
    return store.home / "private" / "schedules"
