"""Drives background runs on this machine, by way of the timer process.

That process works out what to do from the store alone. So all that anyone tells it is "look again", by ringing a bell,
and a ring that is lost or repeated does no harm.
"""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
lazy import subprocess

from sluiceway.control import readiness, surroundings
from sluiceway.kernel.errors import Refusal
from sluiceway.store.locks import FileLock
from sluiceway.store.runs import Store
lazy from sluiceway.control import alarms

LOOK, QUIT = b".", b"q"

_PASSED_ON = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "PYTHONPATH")
_MAX_LOG = 2**20


class Local:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.bell = store.home / "private" / "bell"
        self.log = store.home / "private" / "timers.log"
        self.lock = FileLock(store.home / "locks" / "timers")
        """Held by the timer process."""

    def runner_log(self, run: int) -> Path:
        """What the run's own Python prints, and the last words of a runner that dies."""
        return self.store.home / "private" / f"runner-{run}.log"

    def start(self, run: int, env: Mapping[str, str]) -> None:
        surroundings.save(self.store, run, env)
        self.wake(run)

    def schedule(self, schedule: int, env: Mapping[str, str]) -> None:
        alarms.keep(self.store, schedule, env)
        self._summon()

    def wake(self, run: int) -> None:
        self._summon()

    def revive(self) -> None:
        if not self.lock.held() and readiness.needs_timers(self.store):
            self._launch()

    def shutdown(self) -> None:
        deadline = time.monotonic() + 30
        while self.lock.held():
            if time.monotonic() > deadline:
                raise Refusal.of("timers_unavailable", f"the timer process does not answer. See {self.log}.")
            self.ring(QUIT)
            time.sleep(0.01)

    def ring(self, signal: bytes) -> bool:
        """Whether the timer process is listening."""
        try:
            bell = os.open(self.bell, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            with suppress(BlockingIOError):  # It has plenty of rings to hear already.
                os.write(bell, signal)
        except BrokenPipeError:
            return False
        finally:
            os.close(bell)
        return True

    def _summon(self) -> None:
        if not self.ring(LOOK):
            self._launch()

    def _launch(self) -> None:
        """Start a timer process that is nobody's child, so that it is not stopped with the step that wanted it."""
        self.log.parent.mkdir(mode=0o700, exist_ok=True)
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        env["FLOW_HOME"] = str(self.store.home)
        with self.log.open("ab") as log:
            if log.tell() > _MAX_LOG:
                log.truncate(0)
            argv = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", "sluiceway.control.timers"]
            subprocess.run(
                argv, cwd="/", env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
