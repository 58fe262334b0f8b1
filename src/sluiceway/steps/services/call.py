"""One call to a provider, and the notes that keep its effect from being made twice.

A provider notes that it is `sending` just before a request that changes something, and its receipt is noted after.
Where a crash or a lost answer leaves only the first note, the provider is asked to `find` the effect.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, Protocol

from msgspec import to_builtins

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.records import Output
from sluiceway.kernel.step import NOT_DONE, UNKNOWN
from sluiceway.kernel.values import Json
from sluiceway.steps.services.needs import obstacles
from sluiceway.steps.services.verbs import Args
from sluiceway.steps.site import Site

REQUEST_TIMEOUT = 30
SETTLE_SECONDS = 10
"""How long a request may still take effect after it was sent. GitHub ends those that take longer."""
CLOCK_SKEW = 600
"""How far a service's clock may be behind ours, in a search for an effect."""


class Provider(Protocol):
    """A module of this package."""

    def perform(self, call: Call) -> Json:
        """The receipt. Raises StepError."""

    def find(self, call: Call, since: float) -> Json:
        """The receipt of this call's effect, which is no older than `since`, or `NOT_DONE`, or `UNKNOWN`."""


def refused(message: str) -> StepError:
    return StepError("worker_error", message)


def unreached(service: str, cause: object) -> StepError:
    return StepError("unreachable", f"cannot reach {service}: {cause}", "transport")


def unanswered(service: str, cause: object) -> StepError:
    """The request went out, and nothing tells whether it took effect."""
    return StepError("crashed", f"{service} gave no clear answer: {cause}", "transport")


def limited(service: str, retry_after: str | float | None) -> StepError:
    """`retry_after` is in seconds. Without it, the kernel backs off."""
    wait = None
    with suppress(ValueError):
        wait = max(1.0, float(retry_after if retry_after is not None else ""))
    return StepError("rate_limited", f"{service} is limiting requests", "later", wait=wait)


class Call:
    """`provider` is a key of `VERBS`, or `mcp:` and a server's name. `topic` tells apart the calls of one step.

    `key` stands for the effect. Unlike the attempt's idempotency key, it outlasts an edit to the step's gates.
    """

    def __init__(self, site: Site, attempt: Attempt, provider: str, verb: str, args: Args, topic: str = "") -> None:
        self.site, self.attempt, self.provider, self.verb, self.args = site, attempt, provider, verb, args
        step = attempt.run.uid, attempt.step.id, attempt.log.successes
        self.key = digest("effect", step, topic, provider, verb, to_builtins(args))
        self.harmless = False
        """Set once an MCP server has said that the tool only reads."""

    def perform(self) -> Json:
        """Every call to the outside goes through here. A stand-in takes the verb and its arguments as JSON."""
        if (receipt := self._recall("receipt")) is not None:
            return receipt
        if stand_in := self.site.stand_ins.get(self.provider):
            receipt = stand_in(self.verb, getattr(self.args, "arguments", to_builtins(self.args)))
            return self.confirm(receipt) if self.args.effect else receipt
        try:
            return self._provider().perform(self)
        except StepError as error:
            if error.reason not in ("crashed", "timeout") and self._recall("sent"):
                self._note("sent", None)
            if error.wait and (limits := self.attempt.failures("later")) > 2:
                error.wait += random.uniform(1, min(2**limits, 300))  # Steps that were told the same time spread out.
            raise

    def sending(self) -> None:
        self._note("sent", self.attempt.run.clock.now())

    def confirm(self, receipt: Json) -> Json:
        """From here on the effect is not made again, even if a gate fails the step."""
        self._note("receipt", receipt)
        return receipt

    def edited(self) -> bool:
        """Whether the step's last attempt sent something else, from before an edit."""
        notes = self.attempt.log.attempts[-1].notes
        return any(sent and name.startswith("sent ") and name != f"sent {self.key}" for name, sent in notes.items())

    def settle(self) -> bool:
        """Whether `perform` is sure to leave the effect made just once, after an attempt that was cut short."""
        if (sent := self._recall("sent")) is None or self._recall("receipt") is not None:
            return True
        try:
            found = self._provider().find(self, sent - CLOCK_SKEW)
            if found is NOT_DONE and (left := sent + SETTLE_SECONDS - self.attempt.run.clock.now()) > 0:
                self.pause(min(left, SETTLE_SECONDS))
                found = self._provider().find(self, sent - CLOCK_SKEW)
        except StepError as error:
            self.log(f"cannot tell whether it took effect: {error}\n")
            return False
        if found is not UNKNOWN and found is not NOT_DONE:
            self.log("it took effect before it was cut short\n")
            self.confirm(found)
        return found is not UNKNOWN

    def patiently[T](self, request: Callable[[], T]) -> T:
        """Wait out short rate limits on the spot, for work that another attempt would have to begin again."""
        for _ in range(5):
            try:
                return request()
            except StepError as error:
                if error.retry != "later" or (error.wait or 0) > 120:
                    raise
                self.pause(error.wait or 15)
        return request()

    def pause(self, seconds: float) -> None:
        run = self.attempt.run
        run.clock.wait(run.cancelled, run.clock.now() + seconds)
        run.check()

    def log(self, text: str, stream: str = "notice") -> None:
        attempt = self.attempt
        if text:
            attempt.run.output(Output(attempt.step.id, attempt.number, stream, attempt.run.mask(text)))

    def _provider(self) -> Provider:
        for obstacle in obstacles(self.site, self.provider):
            raise refused(obstacle.message)
        return import_module(f"{__package__}.{self.provider.partition(':')[0]}")

    def _note(self, name: str, value: Json) -> None:
        self.attempt.note(f"{name} {self.key}", value, sync=name == "sent")

    def _recall(self, name: str) -> Any:
        name = f"{name} {self.key}"
        notes = (earlier.notes for earlier in reversed(self.attempt.log.attempts))
        return self.attempt.run.load(next((noted[name] for noted in notes if name in noted), None))
