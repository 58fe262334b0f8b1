"""A cluster's database.

A session's advisory locks are to a cluster what file locks are to one machine. The server ends a session that falls
silent, so a frozen or vanished process holds nothing for long. A connection that is lost is made again, with its locks
and with the commits that a crash of the server may have cost it.
"""

import itertools
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import DeadlockDetected, UndefinedTable

from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.database import MIGRATIONS, Statement, migration
from sluiceway.store.postgres_schema import LOCKS, OWN, SETUP, TURN, TYPES

SILENCE_SECONDS = 8
"""How long a session may say nothing before the server ends it."""
OUTAGE_SECONDS = 60
"""How long a process that has been connected waits for the server to come back."""

_PING_SECONDS = 1.0
_MAX_UNSYNCED = 64
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "application_name": "sluiceway",
}
_SESSION = (
    f"SET search_path = sluiceway; SET idle_session_timeout = '{SILENCE_SECONDS}s'; "
    f"SET idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'; "
    "SET default_transaction_isolation = 'read committed'; "
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


class Postgres:
    """Every write is synced, except a `commit` that need not be. `uid` tells this store from all others."""

    def __init__(self, url: str) -> None:
        try:
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url.strip()) | {"client_encoding": "utf8"}
        except psycopg.Error:  # Its message could quote the password.
            message = "FLOW_DATABASE_URL must look like postgresql://user:password@host:5432/database."
            raise Refusal.of("cluster_misconfigured", message) from None
        host, port, name = (self._settings.get(part) for part in ("host", "port", "dbname"))
        if "@" in f"{host}{port}{name}":  # Part of the password has been taken for one of these.
            message = "the password in FLOW_DATABASE_URL has `@` or `/` in it. Write those as %40 and %2F."
            raise Refusal.of("cluster_misconfigured", message)
        self.name = f"postgresql://{host or ''}{f':{port}' if port else ''}/{name or ''}"
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._in_transaction = False
        self._lost_at: float | None = None
        self._leases: dict[int, bool] = {}  # The runs that we own, each with whether this session has its lock.
        self._unsynced: list[Sequence[Statement]] = []
        try:
            self._connect()
        except psycopg.Error as error:
            raise self._explain(error, "Check FLOW_DATABASE_URL, and that Postgres 14 or later is there") from None
        try:
            self.uid = self._set_up()
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._ping, daemon=True).start()

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self._patiently(lambda: self._send(sql, parameters).fetchall())

    def execute(self, sql: str, parameters: Sequence[object] = (), *, sync: bool = False) -> int:
        return self._patiently(lambda: self._send(sql, parameters).rowcount)

    def commit(self, statements: Sequence[Statement], *, sync: bool) -> bool:
        with self._lock:
            if self._in_transaction:
                return self._patiently(lambda: self._write(statements, sync=True))
            sync = sync or len(self._unsynced) >= _MAX_UNSYNCED
            added = self._patiently(lambda: self._write(statements, sync=sync))
            if not sync:
                self._unsynced.append(statements)
            elif added:
                self._unsynced.clear()
            return added

    @contextmanager
    def transaction(self, *, sync: bool, alone: bool = True) -> Iterator[None]:
        with self._lock:
            if self._in_transaction:
                yield  # It joins the one that this thread has open.
                return
            try:
                self.execute(f"BEGIN; SELECT pg_advisory_xact_lock({LOCKS}, {TURN})" if alone else "BEGIN")
                self._in_transaction = True
                yield
                self.execute("COMMIT")
            finally:
                self._in_transaction = False
                with suppress(psycopg.Error):
                    self._connection.rollback()

    def match_notes(self, words: Sequence[str], *, detail: bool) -> tuple[str, str]:
        sql = "SELECT id, -ts_rank(words, sought, 1) AS rank FROM notes, to_tsquery('stemmed', ?) AS sought"
        return f"{sql} WHERE words @@ sought", " | ".join(f"'{word}'{'' if detail else ':A'}" for word in words)

    def lease(self, run: int) -> _Lease:
        return _Lease(self, run)

    def lock_run(self, run: int) -> bool:
        with self._lock:
            if run in self._leases or not self._patiently(lambda: self._try_lock(run)):
                return False
            self._leases[run] = True
            return True

    def unlock_run(self, run: int) -> None:
        with self._lock, suppress(psycopg.Error):  # A session that has ended holds nothing.
            if self._leases.pop(run):
                self._send(f"SELECT pg_advisory_unlock({LOCKS}, ?)", (run,))

    def owns(self, run: int) -> bool:
        return run in self._leases

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._connection.close()

    def _connect(self) -> None:
        self._connection = psycopg.connect(**self._settings, autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            self._send(_SESSION)
            self._leases = {run: self._try_lock(run) for run in self._leases}
            for statements in self._unsynced:
                self._write(statements, sync=False)
        except BaseException:
            self._connection.close()
            raise

    def _set_up(self) -> str:
        uid, found = self._identity()
        if found != len(MIGRATIONS):
            self.execute(f"SELECT pg_advisory_lock({LOCKS}, {SETUP})")  # Whoever comes second finds the work done.
            found = self._identity()[1]
            with self.transaction(sync=True):
                if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'sluiceway'"):
                    self.execute("CREATE SCHEMA sluiceway")
                for statement in migration(self.name, found, OWN, **TYPES):
                    self.execute(statement)
                ((uid,),) = self.query("UPDATE store SET format = ? RETURNING uid", (len(MIGRATIONS),))
            self.execute(f"SELECT pg_advisory_unlock({LOCKS}, {SETUP})")
        return uid

    def _identity(self) -> tuple[str, int]:
        try:
            ((uid, found),) = self.query("SELECT uid, format FROM store")
        except StoreError as error:
            if not isinstance(error.__cause__, UndefinedTable):
                raise
            return "", 0
        return uid, found

    def _send(self, sql: str, parameters: Sequence[object] = ()) -> psycopg.Cursor[tuple[Any, ...]]:
        return self._connection.execute(_numbered(sql), parameters or None, prepare=None if parameters else False)

    def _write(self, statements: Sequence[Statement], *, sync: bool) -> bool:
        (first, row), *rest = statements
        first += " FOR NO KEY UPDATE ON CONFLICT DO NOTHING"  # So a change of owner comes wholly before or after.
        if not sync:
            first += " RETURNING set_config('synchronous_commit', 'off', true)"
        if not rest:
            return self._send(first, row).rowcount > 0
        with self._connection.transaction():
            if added := self._send(first, row).rowcount > 0:
                for statement in rest:
                    self._send(*statement)
        return added

    def _try_lock(self, run: int) -> bool:
        return bool(self._send(f"SELECT pg_try_advisory_lock({LOCKS}, ?)", (run,)).fetchall()[0][0])

    def _patiently[T](self, work: Callable[[], T]) -> T:
        """Do the work, on a new connection if need be. Part of a transaction cannot be done again."""
        with self._lock:
            nap = 0.0  # The first failure is often only that of a session which has been idle.
            while True:
                may_retry = not (self._in_transaction or self._closed.is_set())
                try:
                    if self._connection.closed and may_retry:
                        self._connect()
                        self._lost_at = None
                    return work()
                except KeyboardInterrupt:  # It may have come between a query and its answer.
                    self._connection.close()
                    raise
                except psycopg.Error as error:
                    if self._connection.closed:
                        self._lost_at = self._lost_at or time.monotonic()
                        if not may_retry or time.monotonic() > self._lost_at + OUTAGE_SECONDS:
                            raise self._explain(error, "Check that Postgres is running, then try again") from error
                    elif not (may_retry and isinstance(error, DeadlockDetected)):
                        raise self._explain(error, "See the server's log") from error
                    time.sleep(nap)
                    nap = 0.1

    def _ping(self) -> None:
        """Keep the session of an owner alive, and take back a lock that its last session had yet to give up."""
        while not self._closed.wait(_PING_SECONDS):
            with self._lock, suppress(StoreError, psycopg.Error):
                if self._leases:
                    self.query("SELECT 1")
                    self._leases = {run: held or self._try_lock(run) for run, held in self._leases.items()}

    def _explain(self, error: psycopg.Error, advice: str) -> StoreError:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return StoreError(f"cannot use the store {self.name}: {cause}. {advice}.")


class _Lease:
    def __init__(self, db: Postgres, run: int) -> None:
        self._db, self._run, self._mine = db, run, False

    def acquire(self, *, wait: bool = True) -> bool:
        while not (taken := self._db.lock_run(self._run)) and wait:
            time.sleep(0.01)
        self._mine |= taken
        return taken

    def release(self) -> None:
        if self._mine:
            self._mine = False
            self._db.unlock_run(self._run)

    def held(self) -> bool:
        if self._db.owns(self._run):
            return True
        # Looking takes the lock, shared, for an instant.
        sql = f"SELECT pg_try_advisory_xact_lock_shared({LOCKS}, ?)"
        return not self._db.query(sql, (self._run,))[0][0]


@lru_cache(512)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
