"""Finds and stops a run's processes, which outlive a killed runner.

A process id alone proves nothing, because ids are used again. A process is the run's if its environment holds the
run's random mark, if it has the id and the start time that the journal noted, or if it descends from, or shares a
session that we made with, one that is.
"""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

lazy import psutil

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.run import Run

MARK_PREFIX = "FLOW_OWNER_"
GRACE_SECONDS = 2.0
"""How long a process has between SIGTERM and SIGKILL."""

_IN_PROCESS = ("python", "task")


def mark(attempt: Attempt) -> dict[str, str]:
    """The variables to put in a new process's environment. Its own children inherit them."""
    name = MARK_PREFIX + attempt.run.uid
    return {name: digest("step", attempt.step.id), f"{name}_EPOCH": str(attempt.run.epoch or 0)}


def claim(attempt: Attempt, pid: int) -> None:
    """Note a process that was just started in a session of its own, in case it clears its environment."""
    attempt.note("process", [pid, psutil.Process(pid).create_time()])


def stop_survivors(run: Run) -> None:
    """Stop what is left of the attempts that a dead runner had begun."""
    logs = run.history.steps.values()
    if cut := [log.id for log in logs if log.attempts and log.attempts[-1].cut_short and log.kind not in _IN_PROCESS]:
        stop_processes(run, cut)


def stop_processes(run: Run, steps: Collection[str] | None = None) -> None:
    """Stop every process of these steps, or of the whole run, and wait until they are gone."""
    logs = [log for log in list(run.history.steps.values()) if steps is None or log.id in steps]
    marks = None if steps is None else {digest("step", log.id) for log in logs}
    leaders = {
        tuple(attempt.notes["process"]) for log in logs for attempt in log.attempts if "process" in attempt.notes
    }
    began = time.monotonic()
    warned: set[psutil.Process] = set()
    # One that cannot be killed, being stuck in the kernel or another user's, is given up on in the end.
    while (waited := time.monotonic() - began) < 5 * GRACE_SECONDS:
        if not (living := _find(run, marks, leaders, warned)):
            return
        for process in living if waited > GRACE_SECONDS else living - warned:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if waited > GRACE_SECONDS else signal.SIGTERM)
        warned |= living
        time.sleep(min(0.1, 0.005 + waited / 2))


def _marked(process: psutil.Process, run: Run, marks: set[str] | None) -> bool:
    """Without `marks` any step's will do, as a runner does not know all the steps of a long-lived run."""
    env, name = process.environ(), MARK_PREFIX + run.uid
    found, epoch = env.get(name), env.get(f"{name}_EPOCH", "")
    if run.epoch is not None and epoch.isdecimal() and int(epoch) > run.epoch:
        return False  # This runner has been replaced, and that is its successor's.
    return found is not None and (marks is None or found in marks)


def _find(
    run: Run, marks: set[str] | None, leaders: set[tuple[int, float]], known: set[psutil.Process]
) -> set[psutil.Process]:
    kin: dict[psutil.Process, tuple[int, int]] = {}
    ours: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid == os.getpid() or not (session := os.getsid(pid)):  # Kernel threads have no session.
                continue
            with (process := psutil.Process(pid)).oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    kin[process] = (process.ppid(), session)
                    if process in known or (pid, process.create_time()) in leaders or _marked(process, run, marks):
                        ours.add(process)
    started = {pid for pid, _ in leaders}
    while True:
        pids = {process.pid for process in ours}
        sessions = {kin[process][1] for process in ours} & (started | pids)
        more = {process for process, (parent, session) in kin.items() if parent in pids or session in sessions} - ours
        if not more:
            return ours
        ours |= more
