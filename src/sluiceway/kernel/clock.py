"""The one source of time, so that tests of waits and budgets need not sleep."""

import threading
import time


class Clock:
    """Wall-clock time, in seconds since the epoch."""

    def now(self) -> float:
        return time.time()

    def wait(self, event: threading.Event, until: float | None) -> None:
        """Return when the event is set or the moment has come."""
        # Short slices, because the wall clock can jump and a laptop can sleep.
        while until is None or until > self.now():
            if event.wait(1.0 if until is None else min(1.0, until - self.now())):
                return


class SkippingClock(Clock):
    """A clock that jumps to the end of each wait."""

    def __init__(self, start: float | None = None) -> None:
        self.time = time.time() if start is None else start

    def now(self) -> float:
        return self.time

    def wait(self, event: threading.Event, until: float | None) -> None:
        if until is None:
            event.wait()
        elif not event.is_set():
            self.time = max(self.time, until)
