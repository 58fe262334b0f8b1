"""One run's journal in a SQL database, and the summary row that is kept in step with it."""

import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any
from zlib import crc32

from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.records import (
    Began,
    Chapter,
    Ended,
    Marked,
    Output,
    Received,
    Record,
    Spent,
    Waiting,
    from_row,
    to_row,
)
from sluiceway.kernel.values import Json
from sluiceway.store import blobs
from sluiceway.store.database import Database, Lease, Statement, positions

_SUMMARIZED = frozenset({Began, Chapter, Ended, Marked, Received, Spent, Waiting})

TELL_WATCHERS = (
    "INSERT INTO inbox (run, kind, topic, body) SELECT watcher, 'child', id || '@' || epoch, CAST(id AS TEXT) "
    "FROM watchers JOIN runs ON id = run WHERE id = ? AND phase IN ('finished', 'stopped') ON CONFLICT DO NOTHING"
)
"""Tells the runs that wait for a run, once, that it is over. It goes in the commit that ends the run and in the one
that begins each wait, so whichever comes second delivers the news."""


def read_records(db: Database, run: int, start: int = 0) -> tuple[list[Record], int]:
    """A run's records from its commit number `start` on, and the number of its next commit."""
    first, last = positions(run)
    sql = "SELECT position, checksum, records FROM journal WHERE position BETWEEN ? AND ? ORDER BY position"
    rows = db.query(sql, (first + start, last))
    for expected, (position, checksum, text) in enumerate(rows, first + start):
        if position != expected or not isinstance(text, str) or checksum != crc32(text.encode()):
            raise _damaged(run, f"commit {expected - first} is missing or altered")
    return parse(db, run, [text for _, _, text in rows]), start + len(rows)


def read_chapter(db: Database, run: int) -> list[Record]:
    """A run's records from its last `Chapter` on."""
    start = next((row[0] for row in db.query("SELECT chapter FROM runs WHERE id = ?", (run,))), 0)
    records = read_records(db, run, start)[0]
    return records[next(at for at, it in enumerate(records) if type(it) is Chapter) :] if start else records


def parse(db: Database, run: int, texts: Sequence[str]) -> list[Any]:
    def fetch(address: str) -> str | None:
        return next((row[0] for row in db.query("SELECT content FROM blobs WHERE address = ?", (address,))), None)

    try:
        return [from_row(row) for rows in blobs.unpack(f"[{','.join(texts)}]", fetch, {}) for row in rows]
    except (ValueError, TypeError) as error:
        raise _damaged(run, str(error)) from error


def read_inbox(db: Database, run: int, after: int) -> list[Received]:
    sql = "SELECT number, kind, topic, body FROM inbox WHERE run = ? AND number > ? ORDER BY number"
    return [
        Received(number, kind, topic, json.loads(body)) for number, kind, topic, body in db.query(sql, (run, after))
    ]


def _damaged(run: int, problem: str) -> StoreError:
    return StoreError(
        f"the journal of run {run} is damaged: {problem}. Restore the store from a backup, or run afresh."
    )


class SqlJournal:
    """Every write checks the run's epoch, so an owner that has been replaced can add nothing."""

    def __init__(self, db: Database, run: int, lease: Lease, epoch: int) -> None:
        self._db, self._run, self._lease, self.epoch = db, run, lease, epoch
        self._lock = threading.Lock()
        self._next = {table: self._end_of(table) for table in ("journal", "output")}

    def _end_of(self, table: str) -> int:
        first, last = positions(self._run)
        sql = f"SELECT position FROM {table} WHERE position BETWEEN ? AND ? ORDER BY position DESC LIMIT 1"
        return next((row[0] + 1 for row in self._db.query(sql, (first, last))), first)

    def read(self) -> list[Record]:
        return read_chapter(self._db, self._run)

    def append(self, records: Sequence[Record], *, sync: bool) -> None:
        text, large = blobs.pack([to_row(record) for record in records])
        self._insert("journal", crc32(text.encode()), text, large, self._beside(records), sync)

    def append_output(self, output: Output) -> None:
        text, large = blobs.pack([to_row(output)])
        self._insert("output", output.step, text, large, [], False)

    def inbox(self, after: int) -> list[Received]:
        return read_inbox(self._db, self._run, after)

    def close(self) -> None:
        with self._lock:
            self.epoch = -1
            self._lease.release()

    def _insert(
        self, table: str, label: Json, text: str, large: dict[str, str], also: list[Statement], sync: bool
    ) -> None:
        for address, content in large.items():
            also.append(("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", (address, content)))
            also.append(("INSERT INTO blob_users VALUES (?, ?) ON CONFLICT DO NOTHING", (address, self._run)))
        sql = f"INSERT INTO {table} SELECT ?, ?, ? FROM runs WHERE id = ? AND epoch = ?"
        with self._lock:
            row = (self._next[table], label, text, self._run, self.epoch)
            if not self._db.commit([(sql, row), *also], sync=sync):
                self._check_epoch()  # Or else the row got there just before a connection was lost.
            self._next[table] += 1

    def _check_epoch(self) -> None:
        if not self._db.query("SELECT 1 FROM runs WHERE id = ? AND epoch = ?", (self._run, self.epoch)):
            raise StoreError(f"run {self._run} no longer belongs to this runner")

    def _beside(self, records: Sequence[Record]) -> list[Statement]:
        """What goes in the same commit as these records."""
        return [statement for record in records if type(record) in _SUMMARIZED for statement in self._summary(record)]

    def _summary(self, record: Record) -> Iterator[Statement]:
        def update(changes: str, *values: object) -> Statement:
            return f"UPDATE runs SET {changes} WHERE id = ?", (*values, self._run)

        def charge(*amounts: object) -> Statement:
            return "INSERT INTO spending SELECT id, flow, ?, ?, ?, ?, ? FROM runs WHERE id = ?", (*amounts, self._run)

        match record:
            case Began(at=at):
                yield update("phase = 'working', verdict = NULL, ready_at = NULL, updated = ?", at)
            case Ended(at=at, phase=phase, verdict=verdict, ready_at=ready_at, seconds=seconds):
                yield update("phase = ?, verdict = ?, ready_at = ?, updated = ?", phase, verdict, ready_at, at)
                yield charge(at, 0, 0, 0.0, seconds)
                yield TELL_WATCHERS, (self._run,)
            case Waiting(runs=runs):
                for run in sorted(runs):  # Locks their rows, so that none ends half way through this.
                    yield "UPDATE runs SET updated = updated WHERE id = ?", (run,)
                for run in runs:
                    yield "INSERT INTO watchers VALUES (?, ?) ON CONFLICT DO NOTHING", (run, self._run)
                    yield TELL_WATCHERS, (run,)
            case Marked(name="state", value=state, at=at):
                yield update("state = ?, updated = ?", state, at)
            case Chapter():
                yield update("chapter = ?", self._next["journal"] - positions(self._run)[0])
            case Received(number=number):
                yield update("received = ?", number)
            case Spent(at=at, tokens_in=tokens_in, tokens_out=tokens_out, dollars=dollars):
                totals = "tokens = tokens + ?, dollars = dollars + ?, unmetered = unmetered + ?"
                yield update(totals, tokens_in + tokens_out, dollars or 0.0, int(dollars is None))
                yield charge(at, tokens_in, tokens_out, dollars, 0.0)
