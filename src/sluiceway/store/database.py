"""What the SQL store asks of a database, and the tables that it keeps there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sluiceway.kernel.errors import StoreError

Statement = tuple[str, Sequence[object]]

TABLES = """
CREATE TABLE runs (
    id {serial},
    uid TEXT NOT NULL,
    flow TEXT NOT NULL,
    form TEXT NOT NULL,
    path TEXT NOT NULL,
    cwd TEXT NOT NULL,
    args TEXT NOT NULL,
    parent BIGINT,
    origin TEXT UNIQUE,
    background INTEGER NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    updated DOUBLE PRECISION NOT NULL,
    phase TEXT NOT NULL DEFAULT 'working',
    state TEXT,
    verdict TEXT,
    ready_at DOUBLE PRECISION,
    tokens BIGINT NOT NULL DEFAULT 0,
    dollars DOUBLE PRECISION NOT NULL DEFAULT 0,
    unmetered BIGINT NOT NULL DEFAULT 0,
    received BIGINT NOT NULL DEFAULT 0,
    chapter BIGINT NOT NULL DEFAULT 0,
    epoch BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_phase ON runs (phase);
CREATE TABLE journal (position {key}, checksum BIGINT NOT NULL, records TEXT NOT NULL);
CREATE TABLE output (position {key}, step TEXT NOT NULL, record TEXT NOT NULL);
CREATE TABLE blobs (address TEXT PRIMARY KEY, content TEXT NOT NULL);
CREATE TABLE blob_users (address TEXT NOT NULL, run BIGINT NOT NULL, PRIMARY KEY (run, address));
CREATE TABLE inbox (
    number {serial},
    run BIGINT NOT NULL,
    kind TEXT NOT NULL,
    topic TEXT,
    body TEXT NOT NULL,
    UNIQUE (run, kind, topic)
);
CREATE TABLE spending (
    run BIGINT NOT NULL,
    flow TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    tokens_in BIGINT NOT NULL,
    tokens_out BIGINT NOT NULL,
    dollars DOUBLE PRECISION,
    seconds DOUBLE PRECISION NOT NULL
);
CREATE INDEX spending_by_run ON spending (run);
CREATE INDEX spending_by_flow ON spending (flow, at);
CREATE TABLE watchers (run BIGINT NOT NULL, watcher BIGINT NOT NULL, PRIMARY KEY (run, watcher));
CREATE TABLE notes (
    id {serial},
    origin TEXT NOT NULL UNIQUE,
    scope TEXT NOT NULL,
    agent TEXT,
    topic TEXT NOT NULL,
    detail TEXT NOT NULL,
    note TEXT NOT NULL
);
CREATE TABLE schedules (
    id {serial},
    uid TEXT NOT NULL,
    cron TEXT NOT NULL,
    zone TEXT NOT NULL,
    job TEXT NOT NULL,
    due DOUBLE PRECISION,
    run BIGINT,
    note TEXT NOT NULL DEFAULT ''
);
CREATE TABLE events (origin TEXT PRIMARY KEY, run BIGINT NOT NULL)
"""
"""A row of `journal` is one commit. Its position is the run's id times 2**32 plus a count, so one index serves all."""

MIGRATIONS = [TABLES]
"""Each takes a store to the next format, from an empty one on. Add to the end, and never edit a released one."""


def migration(store: str, found: int, own: Mapping[int, Sequence[str]], **types: str) -> Iterator[str]:
    """The statements that bring a store from the format `found` up to date. `own` are one database's, by format."""
    if found > len(MIGRATIONS):
        raise StoreError(f"the store {store} was written by a newer Sluiceway. Upgrade to open it.")
    for reached, script in enumerate(MIGRATIONS[found:], found + 1):
        yield from script.format(**types).split(";")
        yield from own.get(reached, ())


def positions(run: int) -> tuple[int, int]:
    """The first and last position that a run's rows can have."""
    return run << 32, ((run + 1) << 32) - 1


class Lease(Protocol):
    """Proof of life for a run's owner."""

    def acquire(self, *, wait: bool = True) -> bool: ...
    def release(self) -> None: ...
    def held(self) -> bool: ...


class Database(Protocol):
    """A connection that threads may share. Statements use `?`, and every failure is a StoreError."""

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]: ...

    def execute(self, sql: str, parameters: Sequence[object] = (), *, sync: bool = False) -> int:
        """The number of rows changed. Outside a transaction this commits, and `sync` waits for the disk."""

    def commit(self, statements: Sequence[Statement], *, sync: bool) -> bool:
        """Write to a journal, all or nothing. The first statement inserts a row that it selects from the run's own.

        If that adds none, because the run has a new owner or the row is there already, this gives False.
        """

    def match_notes(self, words: Sequence[str], *, detail: bool) -> tuple[str, str]:
        """A query, and its parameter, for the `id` and `rank` (lowest is best) of notes with any of the words."""

    def transaction(self, *, sync: bool, alone: bool = True) -> AbstractContextManager[None]:
        """Those that are `alone` take turns, with each other and with every write to an inbox."""

    def lease(self, run: int) -> Lease: ...
    def close(self) -> None: ...
