"""Copies of a workspace, in which agents work side by side. Each begins with the files as they now are."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.steps.site import Site
from sluiceway.steps.workspace import git
from sluiceway.steps.workspace.changes import UNHELD, Change, Entry, compare, names
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.rewrite import Rescue, copy_index, rewrite, save
from sluiceway.steps.workspace.scan import LITTER, within
from sluiceway.steps.workspace.shadow import Shadow
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import latest_trace, tell
from sluiceway.steps.workspace.tree import Tree, locate


def branch_off(home: Path, cwd: Path, flow: str) -> tuple[Path, str]:
    """Give a run a git worktree on a new branch. Returns the folder in it that stands for `cwd`, and the branch."""
    tree, name = locate(cwd), f"{re.sub(r'[^A-Za-z0-9]+', '-', flow)[:40].strip('-') or 'run'}-{os.urandom(3).hex()}"
    snapshots = Snapshots(home, f"worktree-{name}")
    try:
        snapshot = snapshots.take(tree) if tree.git_dir else None
        if not (snapshot and snapshot.repository and snapshot.repository.head):
            raise WorkspaceError(f"{cwd} is not in a git repository that has a commit")
        folder = snapshots.shadow.home / "worktrees" / name
        _lay_out(snapshots.shadow, snapshot, folder, "-b", f"flow/{name}")
    finally:
        snapshots.shadow.forget([f"worktree-{name}"])
    return folder / cwd.resolve().relative_to(tree.root), f"flow/{name}"


def _lay_out(shadow: Shadow, snapshot: Snapshot, folder: Path, *how: str) -> None:
    folder.mkdir(parents=True)
    if (state := snapshot.repository) and state.head:
        git.git("worktree", "add", "--no-checkout", *how, folder, state.head, cwd=snapshot.root)
        git_dir = Path(git.git("rev-parse", "--absolute-git-dir", cwd=folder))
        for shared in Path(state.git_dir).glob("sharedindex.*"):
            shutil.copy(shared, git_dir)
        copy_index(shadow, snapshot, git_dir)
    for path in rewrite(shadow, folder, compare(shadow, Snapshot(snapshot.root), snapshot)):
        if not within(path, snapshot.ignored):  # It is too large for a snapshot, and git would miss it.
            shutil.copy2(Path(snapshot.root, path), folder / path)


def is_copy(home: Path, uid: str, root: str) -> bool:
    return root.startswith(str(home.resolve() / "worktrees" / f"{uid}-"))


def remove_copies(home: Path, uid: str) -> None:
    """Delete the copies that a run's unfinished steps have left."""
    for folder in (home / "worktrees").glob(f"{uid}-*/"):
        _remove(folder)


def _remove(folder: Path) -> None:
    folder.with_suffix(".base").unlink(missing_ok=True)
    if (folder / ".git").is_file():
        git.git("worktree", "remove", "--force", folder, cwd=folder, check=False)
    shutil.rmtree(folder, ignore_errors=True)


class Copy:
    """One step's copy of the `original`. It lasts until what the step changed has been merged back."""

    def __init__(self, snapshots: Snapshots, original: Tree, uid: str, step: str) -> None:
        self.folder = snapshots.shadow.home / "worktrees" / f"{uid}-{digest('step', step)[:12]}"
        self._snapshots, self._original = snapshots, original
        self._base = self.folder.with_suffix(".base")  # Names the snapshot that was copied, once all of it is there.
        self._new = self._merged = False

    @property
    def ready(self) -> bool:
        return self._base.exists() and self.folder.exists()

    def tree(self) -> Tree:
        return locate(self.folder) if (self.folder / ".git").exists() else Tree(self.folder)

    def open(self) -> None:
        _remove(self.folder)
        snapshot = self._snapshots.take(self._original)
        _lay_out(self._snapshots.shadow, snapshot, self.folder, "--force", "--detach")
        self._base.write_text(snapshot.id)
        self._new = True

    def take_up(self) -> bool:
        """Whether no attempt has worked here before this one."""
        new, self._new = self._new, False
        return new

    def close(self) -> None:
        if self._merged or self._new:
            _remove(self.folder)

    def merge(self, site: Site, attempt: Attempt) -> tuple[bool, str]:
        """Make all of the step's changes in the original, or none. After a conflict the next attempt starts afresh."""
        snapshots, shadow = self._snapshots, self._snapshots.shadow
        if self._new or not (found := latest_trace(attempt.log)):  # The attempt only checks an earlier result again.
            return True, "there is nothing to merge"
        base, left = snapshots.load(self._base.read_text()), snapshots.load(found[1].after)
        work = compare(shadow, snapshots.load(found[1].first), left)
        now = snapshots.take(self._original, base)
        theirs = {change.path: change.new for change in compare(shadow, base, now)}
        settled = {change.path: self._reconcile(change, theirs, now) for change in work}
        if conflicts := [change.path for change in work if not settled[change.path] and not change.ignored]:
            about = Rescue(attempt.step.id, attempt.number, "conflict", list(settled), left.id)
            number = save(snapshots, about).number
            _remove(self.folder)
            return False, (
                f"{names(conflicts)} changed meanwhile, so the work was not merged and must be done on the new files. "
                f"Get it back with `flow restore {site.run} {number}`."
            )
        for path in rewrite(shadow, self._original.root, [change for change in settled.values() if change]):
            if (self.folder / path).is_file() and not os.path.lexists(self._original.root / path):
                shutil.move(self.folder / path, self._original.root / path)
            else:
                raise WorkspaceError(f"cannot merge {path}, which is too large. The step's work is in {self.folder}")
        if dropped := [*self._carry_over(left), *(change.path for change in work if not settled[change.path])]:
            tell(attempt, f"Not merged, because git ignores it and the run's folder has its own: {names(dropped)}.")
        self._merged, merged = True, snapshots.take(self._original, base)
        if site.watch:
            site.watch.proof.look(now)
            site.watch.proof.look(merged)
        attempt.facts.update(first=now.id, left=merged.id)
        return True, f"merged {names(change.path for change in work if not change.folder) or 'nothing'}"

    def _carry_over(self, left: Snapshot) -> Iterator[str]:
        """Move what the step made that no snapshot holds, such as a build or a clone's history. Yields the rest."""
        bulky = (path for path in left.left_out if path.endswith("/") and Path(path).name not in LITTER)
        for path in (*bulky, *(f"{folder}.git" for folder in left.nested)):
            made, place = self.folder / path, self._original.root / path
            if os.path.lexists(place) or os.path.realpath(place) != str(place):
                yield path
            elif made.exists():
                shutil.move(made, place)

    def _reconcile(self, change: Change, theirs: dict[str, Entry | None], now: Snapshot) -> Change | None:
        """The change to make in the original, or None if that would lose something there."""
        path, old, new, _ = change
        twin = path.removesuffix("/") if change.folder else f"{path}/"
        if theirs.get(twin) or (within(path, now.left_out) and not change.folder):
            return None
        if change.folder or path not in theirs or (other := theirs[path]) == new:
            return change
        if not (old and new and other) or any(e == UNHELD or not stat.S_ISREG(e.mode) for e in (old, new, other)):
            return None
        shadow = self._snapshots.shadow
        with tempfile.TemporaryDirectory(dir=shadow.path) as folder:
            files = [Path(folder, name) for name in ("theirs", "base", "ours")]
            for file, entry in zip(files, (other, old, new), strict=True):
                file.write_bytes(shadow.blob(entry.blob))
            try:
                shadow.git("merge-file", *files)
            except WorkspaceError:
                return None
            blob = shadow.git("hash-object", "-w", "--no-filters", files[0]).decode().strip()
        return change._replace(new=Entry(other.mode if new.mode == old.mode else new.mode, blob))
