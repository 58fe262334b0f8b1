"""The runner of one background run: `python -m sluiceway.control.attend ID`, in the run's folder and environment."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from sluiceway.control import approval, readiness, surroundings
from sluiceway.control.driver import driver
from sluiceway.control.runner import Held, Runner
from sluiceway.kernel.errors import Refusal
from sluiceway.store.runs import open_store

PATIENCE = 1.0
"""A wait that is shorter than this costs less than a new runner would."""


def attend(runner: Runner, run: int, drive: Callable[[Runner, Held], object] = Runner.drive) -> None:
    """Drive a background run until it ends or parks, if it is due and has no other runner."""
    with suppress(Refusal), runner.hold(run) as held:  # A flow's own refusal has been recorded.
        if readiness.due(runner.store, held.summary, time.time()) and approval.admit(held):
            drive(runner, held)


if __name__ == "__main__":
    store, run = open_store(), int(sys.argv[1])
    attend(Runner(store, dict(os.environ), patience=PATIENCE), run)
    surroundings.sweep(store)
    driver(store).wake(run)
