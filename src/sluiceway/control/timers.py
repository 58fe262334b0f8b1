"""The one small process behind a store's background runs: `python -m sluiceway.control.timers`.

It gives a runner to each run that is due, be that for a timer, for news or because its runner died, and it keeps
the time for schedules. It loads no flow, holds nothing that the store does not, and leaves when nothing needs it.
"""

import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sluiceway.control import readiness, surroundings
from sluiceway.control.alarms import Alarms
from sluiceway.control.deaths import Deaths, give_up
from sluiceway.control.local import LOOK, QUIT, Local
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Store, Summary, open_store

_NAP_SECONDS = 5.0  # The wall clock can jump, and a laptop can sleep.
_WATCH_SECONDS = 0.25  # No signal tells of the death of a runner that another process started.
_LINGER_SECONDS = 1.0
_HANDOVER_SECONDS = 30.0  # A run is created or resumed first, and given its surroundings next.
_STARTING_SECONDS = 1.0
_MAX_STARTING = 4 * (os.cpu_count() or 1)


class _Launched(NamedTuple):
    process: subprocess.Popen[bytes]
    run: Summary
    at: float


class Timers:
    def __init__(self, store: Store) -> None:
        self.store, self.local = store, Local(store)
        self._launched: list[_Launched] = []
        self._deaths, self._alarms = Deaths(store), Alarms(store)

    def serve(self) -> None:
        while self._take_post():
            try:
                with self._bell() as bell:
                    if not self._listen(bell):
                        return
            finally:
                self.local.lock.release()
            if not readiness.needs_timers(self.store):  # Someone may have rung as we were leaving.
                return

    def _take_post(self) -> bool:
        """Either become the timer process, or see that the one there is hears the ring that we were started for."""
        while not self.local.lock.acquire(wait=False):
            if self.local.ring(LOOK):
                return False
            time.sleep(0.01)
        return True

    @contextmanager
    def _bell(self) -> Iterator[int]:
        with suppress(FileExistsError):
            os.mkfifo(self.local.bell, 0o600)
        bell = os.open(self.local.bell, os.O_RDWR | os.O_NONBLOCK)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)  # So a runner's exit rings too.
        try:
            yield bell
        finally:
            signal.set_wakeup_fd(-1)
            os.close(bell)

    def _listen(self, bell: int) -> bool:
        """True once there is nothing to do, and False if told to quit or the store has been removed."""
        while os.fstat(bell).st_nlink:
            self._reap()
            nap = self._look()
            surroundings.sweep(self.store)
            idle = not readiness.needs_timers(self.store)
            if select.select([bell], [], [], _LINGER_SECONDS if idle else nap)[0]:
                if QUIT in os.read(bell, 2**16):
                    break
            elif idle:
                return True
        return False

    def _look(self) -> float:
        """Start the runners that are wanted. Gives how long there is until the next look."""
        now = time.time()
        again = min(now + _NAP_SECONDS, readiness.next_timer(self.store, now) or float("inf"), self._alarms.ring(now))
        latest = {launched.run.id: launched.run.updated for launched in self._launched}
        starting = sum(time.monotonic() - launched.at < _STARTING_SECONDS for launched in self._launched)
        for run in readiness.stirring(self.store, now):
            if latest.get(run.id) == run.updated:
                continue  # Our runner has yet to take it up, or to let it go.
            try:
                if not readiness.due(self.store, run, now):
                    continue
                waits = self._deaths.until(run.id) > now
                if waits or starting >= _MAX_STARTING or self.store.owned(run.id) or not self._launch(run):
                    again = min(again, now + _WATCH_SECONDS)
                else:
                    starting += 1
            except (StoreError, Refusal) as error:  # One damaged journal must not hold up the other runs.
                print(f"run {run.id}: {error}", flush=True)
        return max(0.0, again - time.time())

    def _launch(self, run: Summary) -> bool:
        if (kept := surroundings.recall(self.store, run)) is None:
            if time.time() > run.updated + _HANDOVER_SECONDS:
                give_up(self.store, run.id, "runner_unavailable", "the environment that it began with was not kept")
            return False
        argv = [kept.python, "-P", "-m", "sluiceway.control.attend", str(run.id)]
        try:
            with self.local.runner_log(run.id).open("ab") as log:
                process = subprocess.Popen(
                    argv, cwd=run.cwd, env=kept.env, umask=kept.umask, start_new_session=True,
                    stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                )  # fmt: skip
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            give_up(
                self.store, run.id, "runner_unavailable", f"its runner cannot start: {error.strerror}: {error.filename}"
            )
            return False
        except OSError as error:  # The machine is short of something, for now.
            print(f"run {run.id}: {error}", flush=True)
            return False
        self._launched.append(_Launched(process, run, time.monotonic()))
        return True

    def _reap(self) -> None:
        for launched in [launched for launched in self._launched if launched.process.poll() is not None]:
            self._launched.remove(launched)
            run, code = launched.run.id, launched.process.returncode
            log = self.local.runner_log(run)
            with suppress(FileNotFoundError):
                if not code and not log.stat().st_size:
                    log.unlink()
            self._deaths.note(run, code, str(log))


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):  # Or every step would inherit that they are ignored.
        signal.signal(number, signal.SIG_DFL)
    os.umask(0o077)
    Timers(open_store()).serve()
