"""What an attempt prints, on its way to the store."""

import time

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.records import Output

CHUNK = 2**18
"""Parts end at multiples of this many characters, so that equal output makes equal parts, which are stored once."""

_FLUSH_SECONDS = 0.1


class Transcript:
    """One stream of one attempt. Secrets are masked, even one that arrives in pieces."""

    def __init__(self, attempt: Attempt, stream: str) -> None:
        self._attempt, self._stream = attempt, stream
        self._unsure = self._ready = ""
        self._room = CHUNK
        self._due = time.monotonic() + _FLUSH_SECONDS

    def write(self, text: str) -> None:
        masked, self._unsure = self._attempt.run.mask.split(self._unsure + text)
        self._ready += masked
        while len(self._ready) >= self._room:
            self._store(self._room)
        self.tick()

    def tick(self) -> None:
        """Store what has waited long enough, for those who follow the run."""
        if self._ready and time.monotonic() >= self._due:
            self._store(len(self._ready))

    def close(self) -> None:
        self._ready, self._unsure = self._ready + self._attempt.run.mask(self._unsure), ""
        if self._ready:
            self._store(len(self._ready))

    def _store(self, length: int) -> None:
        text, self._ready = self._ready[:length], self._ready[length:]
        self._room = (self._room - length) % CHUNK or CHUNK
        self._due = time.monotonic() + _FLUSH_SECONDS
        self._attempt.run.output(Output(self._attempt.step.id, self._attempt.number, self._stream, text))
