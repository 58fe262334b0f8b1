"""The store of runs: who they are, who owns them, their inboxes and what they have spent."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

lazy import platformdirs

from sluiceway.kernel.budget import Spend
from sluiceway.kernel.digest import to_json
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.history import History
from sluiceway.kernel.records import Began, Output, Phase, Received, Record, RunVerdict
from sluiceway.kernel.values import Json
from sluiceway.store.database import Database, Lease, positions
from sluiceway.store.journal import TELL_WATCHERS, SqlJournal, parse, read_chapter, read_inbox, read_records
lazy from sluiceway.store.shared import open_shared
lazy from sluiceway.store.sqlite import Sqlite

_FAMILY = (
    "WITH RECURSIVE family(id) AS "
    "(SELECT id FROM runs WHERE id = ? UNION SELECT runs.id FROM runs JOIN family ON runs.parent = family.id) "
)
_TOTALS = (
    "SELECT coalesce(sum(tokens_in), 0), coalesce(sum(tokens_out), 0), coalesce(sum(dollars), 0), "
    "coalesce(sum(seconds), 0), count(*) - count(dollars) FROM spending "
)


class Summary(NamedTuple):
    """A run at a glance, without reading its journal. `received` is the last message that it took from its inbox."""

    id: int
    uid: str
    flow: str
    form: str
    path: str
    cwd: str
    args: Json
    parent: int | None
    origin: str | None
    background: bool
    created: float
    updated: float
    phase: Phase
    state: str | None
    verdict: RunVerdict | None
    ready_at: float | None
    tokens: int
    dollars: float
    unmetered: int
    received: int

    @property
    def over(self) -> bool:
        return self.phase in ("finished", "stopped")


class Store:
    shared = False
    """Whether this is a cluster's store, which many hosts use. Then `home` holds only what is this host's own."""

    def __init__(self, db: Database, home: Path) -> None:
        self.db = db
        self.home = home

    def create(
        self,
        flow: str,
        form: str,
        path: str,
        cwd: str,
        args: Json,
        began: Began,
        *,
        parent: int | None = None,
        origin: str | None = None,
        background: bool = False,
    ) -> int:
        """Add a run, with its first record. There is only ever one run with a given `origin`, and that is returned."""
        sql = (
            "INSERT INTO runs (uid, flow, form, path, cwd, args, parent, origin, background, created, updated) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"
        )
        row = (os.urandom(12).hex(), flow, form, path, cwd, to_json(args), parent, origin, int(background))
        with self.db.transaction(sync=True, alone=False):
            if not (origin and self.find(origin)) and (added := self.db.query(sql, (*row, began.at, began.at))):
                run = int(added[0][0])
                SqlJournal(self.db, run, self.db.lease(run), epoch=0).append([began], sync=True)
                return run
        return int(self.db.query("SELECT id FROM runs WHERE origin = ?", (origin,))[0][0])

    def select(self, where: str = "", parameters: Sequence[object] = (), limit: int | None = None) -> list[Summary]:
        """Runs that meet a SQL condition, newest first."""
        sql = f"SELECT {', '.join(Summary._fields)} FROM runs {where and 'WHERE'} {where} ORDER BY id DESC"
        rows = map(Summary._make, self.db.query(sql if limit is None else f"{sql} LIMIT {limit:d}", parameters))
        return [row._replace(args=json.loads(row.args), background=bool(row.background)) for row in rows]

    def get(self, run: int) -> Summary | None:
        return next(iter(self.select("id = ?", (run,))), None) if 0 < run < 2**31 else None

    def summary(self, run: int) -> Summary:
        if (found := self.get(run)) is None:
            raise Refusal.of("run_unavailable", f"there is no run {run} in {self}. See `flow list`.")
        return found

    def find(self, origin: str) -> Summary | None:
        return next(iter(self.select("origin = ?", (origin,))), None)

    def children(self, run: int) -> list[Summary]:
        return self.select("parent = ?", (run,))[::-1]

    def ancestors(self, run: Summary) -> Iterator[Summary]:
        """Its parent, and so on up."""
        while run.parent is not None and (parent := self.get(run.parent)):
            yield (run := parent)

    def watchers(self, run: int) -> list[Summary]:
        """The runs that have waited for this one."""
        return self.select("id IN (SELECT watcher FROM watchers WHERE run = ?)", (run,))

    def own(self, run: int) -> SqlJournal | None:
        """Become the run's one owner, unless it has a living one."""
        lease = self.db.lease(run)
        for _ in range(10):  # Someone who only looks at the lease holds it for an instant.
            if lease.acquire(wait=False):
                break
            time.sleep(0.01)
        else:
            return None
        try:
            with self.db.transaction(sync=False, alone=False):
                self.summary(run)
                ((epoch,),) = self.db.query("UPDATE runs SET epoch = epoch + 1 WHERE id = ? RETURNING epoch", (run,))
            return self._journal(run, lease, epoch)
        except BaseException:
            lease.release()
            raise

    def _journal(self, run: int, lease: Lease, epoch: int) -> SqlJournal:
        return SqlJournal(self.db, run, lease, epoch)

    def owned(self, run: int) -> bool:
        return self.db.lease(run).held()

    def records(self, run: int) -> list[Record]:
        return read_records(self.db, run)[0]

    def records_from(self, run: int, start: int) -> tuple[list[Record], int]:
        """For following a run: its newer records, and the `start` that would give those that follow them."""
        return read_records(self.db, run, start)

    def history(self, run: int) -> History:
        return History(self.records(run))

    def recent(self, run: int) -> History:
        """The history that a runner has, which lacks the early steps of a long-lived state machine."""
        return History(read_chapter(self.db, run))

    def output(self, run: int, step: str | None = None, start: int = 0) -> Iterator[tuple[int, Output]]:
        """What the run printed, each part with the `start` that would give what follows it."""
        first, last = positions(run)
        sql = (
            "SELECT position, record FROM output WHERE position BETWEEN ? AND ? AND step = coalesce(?, step) "
            "ORDER BY position LIMIT 64"
        )
        while rows := self.db.query(sql, (first + start, last, step)):
            for (position, _), output in zip(rows, parse(self.db, run, [text for _, text in rows]), strict=True):
                start = position - first + 1
                yield start, output

    def last_output(self, run: int, step: str, attempt: int) -> Iterator[Output]:
        """What one attempt printed, newest part first. A part is only read when it is asked for."""
        first, last = positions(run)
        opening = to_json([["output", step, attempt]])[:-2] + ","
        sql = (
            "SELECT position, record FROM output WHERE position BETWEEN ? AND ? AND step = ? "
            f"AND substr(record, 1, {len(opening)}) = ? ORDER BY position DESC LIMIT 64"
        )
        while rows := self.db.query(sql, (first, last, step, opening)):
            last = rows[-1][0] - 1
            for _, text in rows:
                yield from parse(self.db, run, [text])

    def post(self, run: int, kind: str, body: Json = None, *, topic: str | None = None) -> bool:
        """Put a message in a run's inbox. Of all messages of one kind and topic, only the first gets in."""
        sql = "INSERT INTO inbox (run, kind, topic, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        return self.db.execute(sql, (run, kind, topic, to_json(body)), sync=True) > 0

    def inbox(self, run: int, after: int = 0) -> list[Received]:
        return read_inbox(self.db, run, after)

    def family_spend(self, run: int) -> Spend:
        """What a run and all of its descendants have spent."""
        return self._spend(f"{_FAMILY}{_TOTALS} WHERE run IN (SELECT id FROM family)", (run,))

    def flow_spend(self, flow: str, since: float, path: str = "") -> Spend:
        """What the runs of a flow, known by its name or its file, and their descendants have spent since a moment."""
        family = _FAMILY.replace("id = ?", "flow = ? OR path = ?")
        where = "WHERE at >= ? AND (flow = ? OR run IN (SELECT id FROM family))"
        return self._spend(f"{family}{_TOTALS}{where}", (flow, path, since, flow))

    def _spend(self, sql: str, parameters: Sequence[object]) -> Spend:
        ((tokens_in, tokens_out, dollars, seconds, unmetered),) = self.db.query(sql, parameters)
        return Spend(int(tokens_in), int(tokens_out), float(dollars), float(seconds), int(unmetered))

    def delete(self, run: int) -> None:
        """Remove a run. What it spent stays on the books, for daily budgets."""
        with self.db.transaction(sync=True):
            for table in ("journal", "output"):
                self.db.execute(f"DELETE FROM {table} WHERE position BETWEEN ? AND ?", positions(run))
            self.db.execute("UPDATE runs SET phase = 'stopped' WHERE id = ?", (run,))
            self.db.execute(TELL_WATCHERS, (run,))
            self.db.execute("DELETE FROM watchers WHERE ? IN (run, watcher)", (run,))
            self.db.execute("DELETE FROM inbox WHERE run = ?", (run,))
            self.db.execute("DELETE FROM runs WHERE id = ?", (run,))
            if self.db.execute("DELETE FROM blob_users WHERE run = ?", (run,)):
                unused = "SELECT address FROM blobs EXCEPT SELECT address FROM blob_users"
                self.db.execute(f"DELETE FROM blobs WHERE address IN ({unused})")

    def scratchpad(self, run: int) -> Path:
        return self.home / "scratchpads" / f"agent-{run}" / "scratchpad.md"

    def __str__(self) -> str:
        return str(self.home)

    def close(self) -> None:
        self.db.close()


def open_store(home: Path | None = None) -> Store:
    """The store in `home`, or else the one that the environment names."""
    if not home and (os.environ.get("FLOW_DATABASE_URL") or os.environ.get("FLOW_TEMPORAL_ADDRESS")):
        return open_shared(default_home(), os.environ)

    home = home or default_home()
    return Store(Sqlite(home), home)


def default_home() -> Path:
    if named := os.environ.get("FLOW_HOME"):
        return Path(named).expanduser().absolute()

    return platformdirs.user_state_path("sluiceway")
