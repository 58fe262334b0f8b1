"""The embedded database: one SQLite file in WAL mode."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sluiceway.kernel.errors import StoreError
from sluiceway.store.database import MIGRATIONS, Statement, migration
from sluiceway.store.locks import FileLock

_ADVICE = {
    "SQLITE_FULL": "Free some disk space, then resume",
    "SQLITE_IOERR": "Check that the disk works and has free space, then resume",
    "SQLITE_READONLY": "Make it writable, or set FLOW_HOME to a folder that is",
    "SQLITE_CANTOPEN": "Check its permissions, or set FLOW_HOME to another folder",
    "SQLITE_BUSY": "Another program has kept it locked for a minute. Close that, then resume",
}
_TYPES = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "key": "INTEGER PRIMARY KEY"}
_NOTE_INDEX = (
    "CREATE VIRTUAL TABLE note_index USING fts5(topic, detail, content=notes, content_rowid=id, "
    "tokenize='porter unicode61 remove_diacritics 2')",
    "CREATE TRIGGER index_note AFTER INSERT ON notes BEGIN "
    "INSERT INTO note_index (rowid, topic, detail) VALUES (new.id, new.topic, new.detail); END",
)
_DAMAGED = "It is damaged. Restore it from a backup, or move it aside to start a new one"


class Sqlite:
    def __init__(self, home: Path) -> None:
        self._home, self._path = home, home / "store.db"
        self._lock = threading.RLock()
        self._sync: bool | None = None
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / "locks").mkdir(mode=0o700, exist_ok=True)
            if not self._path.exists():
                os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
            self._connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot open the store {self._path}: {error}. {_ADVICE['SQLITE_CANTOPEN']}.") from error
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        self.query("PRAGMA fullfsync = ON")  # On macOS, a plain fsync stops at the drive's cache.
        self.query("PRAGMA wal_autocheckpoint = 200")  # A log that is reused syncs faster than one that grows.
        self.query("PRAGMA journal_size_limit = 4194304")  # Or one large output would leave it large for good.
        if self._version() != len(MIGRATIONS):
            self._migrate()

    def _version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _migrate(self) -> None:
        with FileLock(self._home / "locks" / "setup"):  # SQLite does not wait its turn to switch to WAL.
            if statements := list(migration(str(self._path), self._version(), {1: _NOTE_INDEX}, **_TYPES)):
                self.query("PRAGMA journal_mode = WAL")
                with self.transaction(sync=True):
                    for statement in (*statements, f"PRAGMA user_version = {len(MIGRATIONS)}"):
                        self.execute(statement)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self._lock:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def execute(self, sql: str, parameters: Sequence[object] = (), *, sync: bool = False) -> int:
        with self._lock:
            try:
                if sync is not self._sync and not self._connection.in_transaction:
                    self._connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                    self._sync = sync
                return self._connection.execute(sql, parameters).rowcount
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def commit(self, statements: Sequence[Statement], *, sync: bool) -> bool:
        if len(statements) == 1:
            return self.execute(*statements[0], sync=sync) > 0
        with self.transaction(sync=sync):
            if added := self.execute(*statements[0]) > 0:
                for statement in statements[1:]:
                    self.execute(*statement)
        return added

    @contextmanager
    def transaction(self, *, sync: bool, alone: bool = True) -> Iterator[None]:
        with self._lock:
            if self._connection.in_transaction:
                yield  # It joins the one that this thread has open.
                return
            self.execute("BEGIN IMMEDIATE", sync=sync)
            try:
                yield
                self.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.rollback()

    def match_notes(self, words: Sequence[str], *, detail: bool) -> tuple[str, str]:
        any_word = " OR ".join(f'"{word}"' for word in words)
        sql = "SELECT rowid AS id, bm25(note_index, 2, 1) AS rank FROM note_index WHERE note_index MATCH ?"
        return sql, any_word if detail else f"topic: ({any_word})"

    def lease(self, run: int) -> FileLock:
        return FileLock(self._home / "locks" / str(run))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _explain(self, error: sqlite3.Error) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return StoreError(f"cannot use the store {self._path}: {error}. {_ADVICE.get(code, _DAMAGED)}.")
