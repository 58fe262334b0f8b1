"""A run in the hands of its owner: its history, its journal, and the switches that stop it."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from sluiceway.kernel import values
from sluiceway.kernel.clock import Clock
from sluiceway.kernel.errors import Interrupted
from sluiceway.kernel.history import History
from sluiceway.kernel.journal import Journal, Writer
from sluiceway.kernel.masking import Masker
from sluiceway.kernel.records import Finished, Marked, Output, Received, Record, Reused
from sluiceway.kernel.values import Json

Observer = Callable[[Record | Output], None]


class Run:
    """Without a journal a run lives in memory, and values are passed as they are, whatever their type.

    `uid` tells this run from all others. `limits` each give a reason to refuse the next attempt. `donor` is another
    run whose results may be reused. A wait longer than `patience` seconds parks the run. A `dry` run starts nothing
    and writes nothing: it fills `forecast` with the steps that would run, and why.
    """

    def __init__(
        self,
        journal: Journal | None = None,
        history: History | None = None,
        *,
        uid: str = "",
        epoch: int | None = None,
        clock: Clock | None = None,
        mask: Masker | None = None,
        limits: Sequence[Callable[[], str | None]] = (),
        donor: History | None = None,
        patience: float = float("inf"),
        dry: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self.history = history or History(journal.read() if journal else ())
        self.uid = uid
        self.epoch = epoch
        """Each owner of a stored run has a higher one than the last."""
        self.clock = clock or Clock()
        self.mask = mask or Masker()
        self.limits = limits
        self.donor = donor
        self.patience = patience
        self.dry = dry
        self.forecast: dict[str, str] = {}
        self.stamps = map(hex, itertools.count(int.from_bytes(os.urandom(8))))
        """One for each new result. They start at random, so no other runner gives the same."""
        self.bell = threading.Event()
        """Rung by news and by cancellation."""
        self.cancelled = threading.Event()
        self.pausing = False
        """When set, running attempts finish and no more start."""
        self.held = ExitStack()
        """What steps keep open between them. It is closed when the runner lets go."""
        self._journal = None if dry else journal
        self._writer = Writer(journal) if journal and not dry else None
        self._encodes = journal is not None or dry
        self._observer = observer
        self._lock = threading.RLock()
        self._reused: list[str] = []
        self._stoppable = 0
        self._quiet = threading.Condition()

    def dump(self, value: object) -> Json:
        """The stored form of a value, with secrets masked."""
        return values.encode(value, self.mask or None) if self._encodes else value

    def load(self, data: Json) -> Any:
        return values.decode(data) if self._encodes else data

    def record(self, record: Record, *, sync: bool = False) -> None:
        """Add to the journal. With `sync`, return only when this and every earlier record is on disk.

        A result is never left for another thread to write, since this one's next step may kill the process.
        """
        with self._lock:
            if self._reused:
                reused, self._reused = self._reused, []
                self._enter(Reused(reused))
            self._enter(record)
        if self._writer:
            self._writer.flush(sync=sync, wait=sync or type(record) is Finished)
        if self._observer:
            self._observer(record)

    def _enter(self, record: Record) -> None:
        self.history.apply(record)
        if self._writer:
            self._writer.queue(record)

    def flush(self, *, sync: bool = False) -> None:
        """Return only when every record so far would outlive this process, or with `sync` this machine."""
        if self._writer:
            self._writer.flush(sync=sync)

    def reuse(self, step: str) -> None:
        """Note that a step's result still holds. Replay writes nothing: this goes out with the next record."""
        with self._lock:
            self._reused.append(step)
        if self._observer:
            self._observer(Reused([step]))

    def mark(self, name: str, value: object, *, sync: bool = False) -> None:
        self.record(Marked(name, self.dump(value), self.clock.now()), sync=sync)

    def turn_page(self) -> None:
        """Say that no step so far will be replayed, so that later runners need not read them. None may be running."""
        with self._lock:
            self.record(self.history.chapter())

    def marked(self, name: str) -> Any:
        return self.load(self.history.marks.get(name))

    def output(self, output: Output) -> None:
        if self._journal:
            self._journal.append_output(output)
        if self._observer:
            self._observer(output)

    @property
    def news(self) -> int:
        """The number of the last message taken from the inbox."""
        return self.history.messages[-1].number if self.history.messages else 0

    def receive(self) -> Sequence[Received]:
        """Take new messages from the inbox. One thread at a time does this."""
        messages = self._journal.inbox(self.news) if self._journal else ()
        for message in messages:
            self.record(message._replace(body=self.dump(self.load(message.body))))
            self.bell.set()
        return messages

    def cancel(self) -> None:
        self.cancelled.set()
        self.bell.set()

    def check(self) -> None:
        """Raise Interrupted if the run has been cancelled."""
        if self.cancelled.is_set():
            raise Interrupted

    def count_stoppable(self, change: int) -> None:
        with self._quiet:
            self._stoppable += change
            self._quiet.notify_all()

    def wind_down(self) -> None:
        """Cancel, and wait for the steps that can be stopped. A Python function cannot be, and is left behind."""
        self.cancel()
        with self._quiet:
            self._quiet.wait_for(lambda: not self._stoppable)
