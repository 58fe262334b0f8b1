"""What the kernel asks of a store, and the writer that lets steps share a commit."""

import threading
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
        self._queue: list[Record] = []
        self._state = threading.Condition(threading.Lock())
        self._writing = False
        self._queued = self._written = self._synced = self._wants_sync = 0
        self._failure: StoreError | None = None

    def queue(self, record: Record) -> None:
        with self._state:
            self._queue.append(record)
            self._queued += 1

    def flush(self, *, sync: bool, wait: bool = True) -> None:
        """Write what is queued. Without `wait`, leave that to the thread that is writing, if there is one."""
        with self._state:
            goal = self._queued
            if sync:
                self._wants_sync = goal
            while (self._synced if sync else self._written) < goal:
                if self._failure:
                    raise self._failure
                if not self._writing:
                    self._write()
                elif wait:
                    self._state.wait()
                else:
                    return
            while self._queue and not self._writing and self._wants_sync <= self._synced and not self._failure:
                self._write()  # Records were left to us, and nobody is waiting who would write them.

    def _write(self) -> None:
        batch, self._queue = self._queue, []
        reach, sync = self._queued, self._wants_sync > self._synced
        self._writing = True
        self._state.release()
        failure: StoreError | None = StoreError("a journal write was interrupted")
        try:
            self._journal.append(batch, sync=sync)
            failure = None
        except StoreError as error:
            failure = error
            raise
        finally:
            self._state.acquire()
            # After a failed write nothing more is taken, or the journal would have a gap.
            self._writing, self._failure = False, failure
            if failure is None:
                self._written = reach
                self._synced = reach if sync else self._synced
            self._state.notify_all()
