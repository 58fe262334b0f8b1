"""A cluster's store: runs in Postgres, with the `luggage` that would otherwise lie on one machine's disk."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.records import Began, Received, Record
from sluiceway.kernel.values import Json
from sluiceway.store.database import Lease, Statement
from sluiceway.store.files import replace_file
from sluiceway.store.journal import SqlJournal
from sluiceway.store.runs import Store
lazy from sluiceway.store.postgres import Postgres

SETTINGS = ("FLOW_DATABASE_URL", "FLOW_TEMPORAL_ADDRESS")
REMOTE = "FLOW_WORKSPACE_REMOTE"
LOAN = "FLOW_WORKER_LOAN"
"""Names the file by which a run's commands lend its slot on a worker."""
MAX_SCRATCHPAD = 16 * 2**20


def open_shared(home: Path, env: Mapping[str, str]) -> SharedStore:
    for given, missing in (SETTINGS, SETTINGS[::-1]):
        if not env.get(missing):
            message = f"{given} is set, but {missing} is not. Set both for a cluster, or neither for this machine."
            raise Refusal.of("cluster_misconfigured", message)
    try:
        from sluiceway.store.postgres import Postgres
    except ImportError:
        message = "a cluster needs more packages. In your clone of Sluiceway, run: pip install '.[cluster]'"
        raise Refusal.of("cluster_misconfigured", message) from None
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "locks").mkdir(mode=0o700, exist_ok=True)
    return SharedStore(Postgres(env["FLOW_DATABASE_URL"]), home)


def work_folder(env: Mapping[str, str]) -> Path:
    """Where workers keep runs' files."""
    return Path(env.get("FLOW_WORK_DIR") or "/var/tmp/sluiceway").resolve()


def stow(run: int, name: str, content: bytes, version: int = 0) -> Statement:
    """Puts a piece of luggage in place of an earlier version."""
    sql = (
        "INSERT INTO luggage VALUES (?, ?, ?, ?) ON CONFLICT (run, name) "
        "DO UPDATE SET version = excluded.version, content = excluded.content WHERE excluded.version > luggage.version"
    )
    return sql, (run, name, version, content)


class SharedStore(Store):
    db: Postgres
    shared = True
    porter: Callable[[Sequence[Record]], list[Statement]] | None = None
    """Is asked before each commit to a journal for luggage to go with it."""

    def create(self, flow: str, form: str, path: str, cwd: str, args: Json, began: Began, **more: Any) -> int:
        with self.db.transaction(sync=True, alone=False):
            run = super().create(flow, form, path, cwd, args, began, **more)
            if queue := began.settings.get("queue"):
                self.db.execute(*stow(run, "queue", queue.encode()))
            if start := began.settings.get("start"):  # From now on, the run's need of that tree is what keeps it.
                self.db.execute(*stow(run, start, b""))
                self.db.execute("UPDATE starts SET kept_until = 0 WHERE name = ?", (start,))
        return run

    def luggage(self, run: int, name: str) -> bytes:
        rows = self.db.query("SELECT content FROM luggage WHERE run = ? AND name = ?", (run, name))
        return next((bytes(content) for (content,) in rows), b"")

    def scratchpad(self, run: int) -> Path:
        """This host's copy, brought up to date."""
        pad = _Scratchpad(self, run)
        if not self.db.owns(run):
            pad.fetch(">")
        return pad.path

    def drop_scratchpads(self) -> None:
        """Remove this host's copies of those whose runs have been deleted."""
        here = [int(folder.name.removeprefix("agent-")) for folder in _scratchpads(self).glob("agent-*[0-9]")]
        for (run,) in self.db.query("SELECT unnest(CAST(? AS BIGINT[])) EXCEPT SELECT id FROM runs", (here,)):
            _Scratchpad(self, run).drop()

    def _journal(self, run: int, lease: Lease, epoch: int) -> SqlJournal:
        return _SharedJournal(self, run, lease, epoch)

    def __str__(self) -> str:
        return self.db.name


def _scratchpads(store: SharedStore) -> Path:
    return store.home / "scratchpads" / store.db.uid


class _Scratchpad:
    """A run's scratchpad on this host. A file beside its folder has the version that it was last in step with."""

    def __init__(self, store: SharedStore, run: int) -> None:
        self._db, self._run = store.db, run
        self.path = _scratchpads(store) / f"agent-{run}" / "scratchpad.md"
        self._version = self.path.parent.with_suffix(".version")
        self._sent: bytes | None = None

    def fetch(self, comparison: str) -> None:
        """Take the store's, if its version compares so with ours."""
        ours = int(self._version.read_text()) if self._version.exists() and self.path.exists() else 0
        sql = f"SELECT version, content FROM luggage WHERE run = ? AND name = 'scratchpad' AND version {comparison} ?"
        for version, content in self._db.query(sql, (self._run, ours)):
            replace_file(self.path, content)
            replace_file(self._version, str(version))

    def drop(self) -> None:
        self._version.unlink(missing_ok=True)
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def changes(self, version: int) -> list[Statement]:
        try:  # An agent could leave a link here, to have us publish a file that it cannot read.
            with open(os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                content = file.read(MAX_SCRATCHPAD)
        except OSError:
            return []
        if content is None or content == self._sent:
            return []
        self._sent = content
        replace_file(self._version, str(version))
        return [stow(self._run, "scratchpad", content, version)]


class _SharedJournal(SqlJournal):
    def __init__(self, store: SharedStore, run: int, lease: Lease, epoch: int) -> None:
        super().__init__(store.db, run, lease, epoch)
        self._store, self._scratchpad = store, _Scratchpad(store, run)
        self._scratchpad.fetch("!=")
        self._packing = threading.Lock()

    def append(self, records: Sequence[Record], *, sync: bool) -> None:
        with self._packing:  # So that luggage is committed in the order that it is packed.
            super().append(records, sync=sync)

    def inbox(self, after: int) -> list[Received]:
        """A runner looks here all the time, so this is how one that was frozen learns that it has been replaced."""
        news = "SELECT 1 FROM inbox WHERE run = runs.id AND number > ?"
        sql = f"SELECT 1 FROM runs WHERE id = ? AND epoch = ? AND NOT EXISTS ({news})"
        if self._db.query(sql, (self._run, self.epoch, after)):
            return []
        self._check_epoch()
        return super().inbox(after)

    def _beside(self, records: Sequence[Record]) -> list[Statement]:
        luggage = self._store.porter(records) if self._store.porter else []
        return [*super()._beside(records), *self._scratchpad.changes(self._next["journal"]), *luggage]
