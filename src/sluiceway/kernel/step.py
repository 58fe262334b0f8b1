"""What a form hands to the kernel, and what it gets back."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sluiceway.kernel.digest import digest
from sluiceway.kernel.records import Finished, Status
from sluiceway.kernel.tuples import NamedTuple, Struct
from sluiceway.kernel.values import Json
lazy from sluiceway.kernel.attempt import Attempt


class Verdict(NamedTuple):
    """A gate's judgement, with its evidence."""

    type: str
    passed: bool
    detail: str = ""


Gate = Callable[["Attempt", Any], Verdict | None]
"""Gives None for a result that it does not apply to."""


class Retry(NamedTuple):
    """How many attempts a step has, how many more after crashes, and the delay in seconds between them."""

    attempts: int = 1
    transport: int = 0
    delay: float = 0.1
    max_delay: float = 60.0
    factor: float = 2.0
    jitter: float = 0.0

    def backoff(self, failures: int) -> float:
        delay = min(self.max_delay, self.delay * self.factor ** min(failures - 1, 64))
        return delay * (1 + self.jitter * (os.urandom(1)[0] / 127.5 - 1))


class Lineage(NamedTuple):
    """Stands for the results that a step comes after. `reran` names one that this runner made, if any."""

    stamp: str = ""
    reran: str = ""

    @staticmethod
    def join(lineages: Iterable[Lineage]) -> Lineage:
        """Coming after all of these, in whatever order they finished."""
        parts = {lineage.stamp: lineage for lineage in lineages if lineage.stamp}
        if len(parts) < 2:
            return next(iter(parts.values()), Lineage())
        return Lineage(digest("after", sorted(parts)), next((part.reran for part in parts.values() if part.reran), ""))


class Step(Struct):
    """A unit of work. It is reused while its `definition`, its `inputs` and what it comes `after` are unchanged."""

    id: str
    kind: str
    action: Callable[[Attempt], Any]
    definition: str = ""
    """A digest of what the step does and how it is judged. Retries, backoff and timeouts stay out of it."""
    inputs: str = ""
    after: Lineage = Lineage()
    needs: Sequence[str] = ()
    """The ids of the steps just before it, to draw a run whose form has no fixed plan."""

    condition: Callable[[], str | None] | None = None
    """Gives a reason to skip the step."""
    contract: Callable[[], object] | None = None
    """Raises to fail the step without an attempt."""
    gates: Sequence[Gate] = ()
    retry: Retry = Retry()
    timeout: float | None = None
    turn: Callable[[], AbstractContextManager[object]] | None = None
    """Held over all attempts and gates, by steps that must not overlap."""

    once: bool = False
    reconcile: Callable[[Attempt], Any] | None = None
    """For a `once` step that was cut short: gives the effect's result if it is found, or `NOT_DONE`, or `UNKNOWN`."""
    stale: Callable[[Finished, bool], str | None] | None = None
    """Gives a reason why a result with the right key no longer holds. The flag says that another run made it."""
    adopt: Callable[[Any], Any] | None = None
    """Turns a value that a person set into this kind of step's result."""

    portable: bool = False
    """Its result is found by key alone, whichever step made it and however long ago."""
    lenient: bool = False
    """A result that cannot be stored is passed on as it is, and never reused."""
    replays_failure: bool = False
    """A failure is reused like any result, until the step is directed to run again."""
    metered: bool = False
    """It calls a model, so it does not start while the run is held by a rate limit."""
    stoppable: bool = False
    """It ends promptly when the run is cancelled, so the runner waits for it."""

    @property
    def key(self) -> str:
        return f"{self.definition}.{self.inputs}.{self.after.stamp}"


NOT_DONE = sentinel("NOT_DONE")
UNKNOWN = sentinel("UNKNOWN")


class Outcome(Struct):
    """A step's result. `attempts` counts those that led to it; `error` is the exception of the last one."""

    record: Finished
    value: Any
    reran: str = ""
    reused: bool = False
    attempts: int = 0
    error: BaseException | None = None

    @property
    def lineage(self) -> Lineage:
        return Lineage(self.record.stamp, self.reran)

    @property
    def status(self) -> Status:
        return self.record.status

    @property
    def ok(self) -> bool:
        return self.record.status == "succeeded"

    @property
    def stored(self) -> bool:
        """False for a lenient step whose value had no stored form. `record.message` then says why."""
        return bool(self.record.key)

    @property
    def data(self) -> Json:
        """The stored form of the value, from which `Run.load` makes a fresh copy."""
        return self.record.value
