"""Keeps the remote up with a run's workspace, so that another worker can go on from it.

The files are pushed first, and the checkpoint that names them goes in the same commit as the step's result. So the next
worker never has a result without its files, and a runner that has been replaced cannot move the checkpoint.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sluiceway.control.cluster.remote import Checkpoint, Remote, checkpoint, fetch_snapshots
from sluiceway.control.kept import kept_settings
from sluiceway.control.orders import family
from sluiceway.control.runner import Held
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.kernel.records import Ended, Finished, Marked, Noted, Output, Record, Retried, Waiting
from sluiceway.kernel.run import Run
from sluiceway.steps.workspace.changes import compare, names
from sluiceway.steps.workspace.checks import Ledger
from sluiceway.steps.workspace.git import Unfit, WorkspaceError
from sluiceway.steps.workspace.pulse import Pulse
from sluiceway.steps.workspace.rewrite import rewrite
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.tree import Repository, Tree
from sluiceway.store.database import Statement
from sluiceway.store.files import replace_file
from sluiceway.store.postgres import OUTAGE_SECONDS
from sluiceway.store.shared import SharedStore, stow

_FIRST_NAPS, _NAP_SECONDS = (2, 4, 8, 16), 30


class Porter:
    """`record` is a file for the checkpoint that the files in `root` are at, or past."""

    def __init__(self, store: SharedStore, held: Held, url: str, root: Path, record: Path) -> None:
        self._store, self._run, self._root, self._record = store, held.summary, root, record
        self._remote, self._snapshots = Remote(store.home, url, self._run.uid), Snapshots(store.home, self._run.uid)
        self._donor = kept_settings(held.began).donor
        self._start = msgspec.convert(held.began.settings["workspace"], Checkpoint)
        self._point = checkpoint(store, held.summary.id) or self._start
        self._epoch, self._version = held.journal.epoch, held.journal.epoch << 32
        self._journal = held.journal
        self._sent: Mapping[str, str] = {}
        self._repository: Repository | None = None
        self._lock = threading.Lock()

    def settle(self, run: Run, write_sources: Callable[[Mapping[str, str]], dict[str, str]]) -> None:
        """Lay the workspace out, and carry it from now on. Raises a Refusal."""
        if self._point is not self._start and self._point.root != str(self._root):
            message = f"it began in {self._point.root}, not {self._root}. Give all workers the same FLOW_WORK_DIR."
            raise Refusal.of("cluster_misconfigured", message)
        try:
            if stuck := _patiently(self._arrive):
                run.output(Output("", 0, "notice", f"Too large to come from the last worker: {names(stuck)}.\n"))
            written = write_sources(self._point.sources)
            sources = {path: it for path, it in written.items() if Path(path).is_relative_to(self._root)}
            self._point = replace(self._point, root=str(self._root), sources=sources, epoch=self._epoch)
            now = self._take()
        except WorkspaceError as error:
            raise Refusal.of("workspace_unavailable", f"{error}.") from error
        self._store.porter = self.carry
        if not Ledger.of(run.history).first:  # So that `flow diff` has all that the run changes, agents or not.
            Ledger(now.id, now.id).keep(run)
        run.mark("checkpoint", self._epoch, sync=True)
        threading.Thread(target=self._keep_up, daemon=True).start()

    def carry(self, records: Sequence[Record]) -> list[Statement]:
        if records and not any(map(_speaks_for_files, records)):
            return []
        with self._lock:
            try:
                _patiently(self._send)
            except WorkspaceError as error:
                raise StoreError(f"the files of run {self._run.id} cannot be kept: {error}.") from error
            replace_file(self._record, text := msgspec.json.encode(self._point))
            self._version += 1
            return [stow(self._run.id, "checkpoint", text, self._version)]

    def _keep_up(self) -> None:
        """Carry what a long step has done so far, as one machine would still have it after a crash."""
        with suppress(StoreError, WorkspaceError):  # The step's own result meets the same trouble, and reports it.
            for nap in chain(_FIRST_NAPS, repeat(_NAP_SECONDS)):
                time.sleep(nap)
                if self._take().id != self._point.snapshot:
                    self._journal.append([], sync=False)

    def _arrive(self) -> list[str]:
        """Gives the paths that could not be written."""
        point, shadow = self._point, self._snapshots.shadow
        if self._donor and (donor := self._store.get(self._donor)):  # Its results hold only for the files that it had.
            fetch_snapshots(self._store, donor, needed=False)
        if point.carrier:
            self._sent = self._remote.fetch_snapshots(point)
        if self._root.is_dir() and self._record.exists() and self._record.read_bytes() == msgspec.json.encode(point):
            return []
        self._root.mkdir(parents=True, exist_ok=True)
        if point.index:
            self._remote.fetch_repository(point, self._root)
        wanted = self._snapshots.load(point.snapshot) if point.snapshot else None
        stuck = rewrite(shadow, self._root, compare(shadow, self._take(), wanted)) if wanted else []
        pulse = Pulse(self._store.home, self._run.uid)  # These changes are the run's own, and not a person's.
        pulse.open()
        pulse.beat()
        pulse.close()
        return stuck

    def _take(self) -> Snapshot:
        # A repository that an agent has made could have settings that run commands when we push from it.
        return self._snapshots.take(Tree(self._root, self._root / ".git" if self._start.index else None))

    def _send(self) -> None:
        now, prefix, top = self._take(), f"refs/sluiceway/{self._run.uid}", self._snapshots.shadow.path
        if now.repository != self._repository:
            self._point = self._remote.send_repository(self._point, now.repository, prefix)
            self._repository = now.repository
        uids = [run.uid for run in family(self._store, self._run.id) if run.id == self._run.id or not run.background]
        files = (file for uid in uids for file in (top / "refs" / "runs" / uid).rglob("*") if _is_snapshot(file))
        unsent = {
            name: (top / name).read_text().strip()
            for file in files
            if (name := str(file.relative_to(top))) not in self._sent
        }
        if unsent or now.id != self._point.snapshot:
            self._point = self._remote.send_snapshots(self._point, now.id, unsent, f"{prefix}/{self._epoch}")
            self._sent = {**self._sent, **unsent}


def _speaks_for_files(record: Record) -> bool:
    """Whether it tells of work that is done, or names a snapshot."""
    named = isinstance(record, Noted | Marked) and record.name in ("workspace", "checkpoint")
    return named or isinstance(record, Finished | Retried | Waiting | Ended)


def _is_snapshot(ref: Path) -> bool:
    return ref.name.isalnum() and ref.name != "carrier" and ref.is_file()


def _patiently[T](work: Callable[[], T]) -> T:
    """A remote that is down for a while costs no step its result."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return work()
        except WorkspaceError as error:
            if isinstance(error, Unfit) or time.monotonic() > deadline:
                raise
            time.sleep(1)
