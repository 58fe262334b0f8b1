"""The working trees that runs and schedules start from, and when the remote can be rid of them.

Each is noted in the store before it is pushed, so that none is left there for good, whatever becomes of its sender.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sluiceway.control.cluster.remote import Remote, send_workspace
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.store.runs import Store
from sluiceway.store.shared import REMOTE

_UNCLAIMED_SECONDS = 86400
"""How long one is kept for a run or a schedule that has yet to be added."""
_SCHEDULED = "EXISTS (SELECT 1 FROM schedules WHERE strpos(job, starts.name) > 0)"
_AWAITED = (
    "EXISTS (SELECT 1 FROM luggage AS start WHERE name = starts.name "
    "AND NOT EXISTS (SELECT 1 FROM luggage WHERE run = start.run AND name = 'checkpoint'))"
)


def send(store: Store, url: str, cwd: Path) -> dict[str, Any]:
    """The settings by which a run finds this working tree."""
    name = f"start{os.urandom(8).hex()}"
    store.db.execute("INSERT INTO starts VALUES (?, ?)", (name, time.time() + _UNCLAIMED_SECONDS))
    return {"start": name, "workspace": send_workspace(store.home, url, cwd, name)}


def sweep(store: Store, deleted: Iterable[str] = ()) -> None:
    """Remove from the remote those that nothing needs, and all of the runs with these uids."""
    if not (url := os.environ.get(REMOTE)):
        return
    store.db.execute(f"UPDATE starts SET kept_until = 0 WHERE kept_until > 0 AND {_SCHEDULED}")
    sql = f"SELECT name FROM starts WHERE kept_until < ? AND NOT {_AWAITED} AND NOT {_SCHEDULED}"
    spent = [name for (name,) in store.db.query(sql, (time.time(),))]
    if names := [*spent, *deleted]:
        with suppress(WorkspaceError):
            Remote(store.home, url).forget(names)
            store.db.execute("DELETE FROM starts WHERE name = ANY(?)", (spent,))
