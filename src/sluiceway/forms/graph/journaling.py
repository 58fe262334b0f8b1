"""The file at `journal_path`. It holds results only, so each line stands alone and a damaged one costs no other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from sluiceway.forms.graph.progress import say
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.records import Finished, Record
from sluiceway.store.jsonl import JsonlJournal

_held: ContextVar[tuple[str, ...]] = ContextVar("journals held by enclosing flows", default=())


class ResultJournal(JsonlJournal):
    def append(self, records: Sequence[Record], *, sync: bool) -> None:
        if (results := [record for record in records if type(record) is Finished]) or sync:
            super().append(results, sync=sync)


@contextmanager
def hold(path: str | os.PathLike[str]) -> Iterator[ResultJournal]:
    """Wait for our turn at a journal. If it cannot be read or written, that is an OSError."""
    if (real := os.path.realpath(path)) in _held.get():
        raise ValueError(f"a flow that runs inside a task needs a journal_path of its own: {path} is in use")
    outer = _held.set((*_held.get(), real))
    try:
        journal = ResultJournal(path, notify=say)
        try:
            yield journal
        finally:
            journal.close()
    except StoreError as error:
        raise OSError(str(error)) from error.__cause__
    finally:
        _held.reset(outer)
