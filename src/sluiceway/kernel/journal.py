"""What the kernel asks of a store, and the writer that lets steps share a commit."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.records import Output, Received, Record


class Journal(Protocol):
    """One run's records, held by their one owner. Every method raises StoreError when it cannot do its job."""

    def read(self) -> Sequence[Record]:
        """Everything appended so far, in order. It may leave out all that comes before the last `Chapter`."""

    def append(self, records: Sequence[Record], *, sync: bool) -> None:
        """Add all of the records or none. They outlive the process.

        With `sync`, they and all before them outlive the machine, even if there are none to add.
        """

    def append_output(self, output: Output) -> None:
        """Keep what an attempt printed."""

    def inbox(self, after: int) -> Sequence[Received]:
        """The messages for this run with a number above `after`."""

    def close(self) -> None:
        """Give up ownership. Any later write fails."""


class Writer:
    """Group commit: whoever holds the pen writes all that has queued up, for everyone."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._queue: deque[Record] = deque()
        self._pen = threading.Lock()
        self._queued = self._written = self._synced = 0
        self._failure: StoreError | None = None

    def queue(self, record: Record) -> None:
        """One thread at a time does this."""
        self._queue.append(record)
        self._queued += 1

    def flush(self, *, sync: bool, wait: bool = True) -> None:
        """Write what is queued. Without `wait`, leave that to the thread that is writing, if there is one."""
        goal = self._queued
        if wait:
            with self._pen:
                if (self._synced if sync else self._written) < goal:
                    self._write(sync=sync)
        while self._queue and not self._pen.locked():  # Whoever has the pen comes here next.
            with self._pen:
                if self._queue:
                    self._write(sync=False)

    def _write(self, *, sync: bool) -> None:
        if self._failure:  # After a failed write nothing more is taken, or the journal would have a gap.
            raise self._failure
        self._failure = StoreError("a journal write was interrupted")
        batch = [self._queue.popleft() for _ in range(len(self._queue))]
        try:
            self._journal.append(batch, sync=sync)
        except StoreError as error:
            self._failure = error
            raise
        self._failure = None
        self._written += len(batch)
        if sync:
            self._synced = self._written
