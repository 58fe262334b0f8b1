"""Drives background runs on a cluster's workers, by way of Temporal.

As on one machine, all that is ever said is "look again". What is written to the store first is what counts, so a wake
that is repeated does no harm, and one that is lost is made up for by the workers' rounds.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.store.runs import Store
from sluiceway.store.shared import LOAN, SharedStore
lazy from sluiceway.control.cluster.client import Unreachable, begin
lazy from sluiceway.control.cluster.starts import sweep

ROUNDS = "@rounds"
"""Every worker takes from this queue too, with a slot that no run can take up."""


class Temporal:
    def __init__(self, store: Store) -> None:
        assert isinstance(store, SharedStore)
        self.store = store

    def start(self, run: int, env: Mapping[str, str]) -> None:
        """The run gets its worker's environment, and nothing of `env`."""
        self.wake(run)

    def wake(self, run: int) -> None:
        if (summary := self.store.get(run)) and summary.background:
            with _or_later():
                self.summon(run)

    def schedule(self, schedule: int, env: Mapping[str, str]) -> None:
        with _or_later():
            self.begin_rounds(wake=True)
        sweep(self.store)

    def revive(self) -> None:
        """Whoever waits for a run calls this again and again. On a worker, it frees a slot for that run."""
        if loan := os.environ.get(LOAN):
            with suppress(OSError):
                Path(loan).touch()

    def shutdown(self) -> None:
        """Workers are stopped by whoever started them."""

    def task_queue(self, queue: str) -> str:
        """Several stores can share a namespace."""
        return f"sluiceway/{self.store.db.uid}/{queue}"

    def summon(self, run: int, *, wake: bool = True) -> None:
        queue = self.task_queue(self.store.luggage(run, "queue").decode())
        begin("run", [run], f"sluiceway/{self.store.db.uid}/{run}", queue, wake=wake)

    def begin_rounds(self, *, wake: bool = False) -> None:
        begin("rounds", [], name := self.task_queue(ROUNDS), name, wake=wake)


@contextmanager
def _or_later() -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        message = f"{error.diagnostics[0].message} This is recorded, and takes effect when Temporal is back."
        with suppress(OSError):
            print(Diagnostic("temporal_unreachable", message, "warning"), file=sys.stderr)


def queue_of(env: Mapping[str, str]) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", queue := env.get("FLOW_QUEUE") or "default", re.ASCII):
        message = f"`{queue}` cannot name a queue. Use up to 100 letters, digits, dots, dashes and underscores."
        raise Refusal.of("cluster_misconfigured", message)
    return queue
