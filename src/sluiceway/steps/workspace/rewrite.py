"""Changes the files of a workspace. Nothing is overwritten or deleted until a rescue holds it."""

import json
import os
import stat
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from sluiceway.kernel.digest import to_json
from sluiceway.steps.workspace.changes import UNHELD, Change, Entry
from sluiceway.steps.workspace.git import WorkspaceError, git
from sluiceway.steps.workspace.shadow import Shadow, replace, spare_name
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.store.locks import FileLock

_UNDO_SECONDS = 60.0  # Longer than any undoing takes.


class Rescue(NamedTuple):
    """Files as they were just before they were rewritten: `paths` in `snapshot`.

    `commit` is where HEAD was, if that was moved back.
    """

    step: str
    attempt: int
    why: str
    paths: Sequence[str]
    snapshot: str = ""
    commit: str = ""
    number: int = 0


def rescues(snapshots: Snapshots) -> list[Rescue]:
    """A run's rescues, oldest first."""
    refs = f"{snapshots.refs}/rescues"
    if not snapshots.shadow.holds(refs):
        return []
    listed = snapshots.shadow.git("for-each-ref", "--format=%(contents)", refs)
    return sorted((Rescue(*json.loads(line)) for line in listed.splitlines()), key=lambda rescue: rescue.number)


def save(snapshots: Snapshots, rescue: Rescue) -> Rescue:
    """Keep a rescue under the run's next number."""
    shadow = snapshots.shadow
    with shadow.writing(), FileLock(shadow.path / "numbering"):
        number = next(number for number in count(1) if not shadow.holds(f"{snapshots.refs}/rescues/{number}"))
        rescue = rescue._replace(number=number)
        shadow.commit(f"{snapshots.refs}/rescues/{number}", (), to_json(rescue).encode())
    return rescue


def rewrite(shadow: Shadow, root: Path, changes: Sequence[Change]) -> list[str]:
    """Make each change, in order of path. Gives the paths of those that cannot be made without a loss."""
    stuck = [change.path for change in changes if UNHELD in (change.old, change.new)]
    changes = [change for change in changes if UNHELD not in (change.old, change.new)]
    files = [(path, new) for path, _, new, _ in changes if new and new.blob]
    folders = {root / change.path for change in changes if change.folder}
    modes: dict[Path, int] = {}  # Read-only folders are opened meanwhile, and get their modes last.
    try:
        for folder in filter(_is_real, sorted(folders | {(root / change.path).parent for change in changes})):
            if (mode := stat.S_IMODE(folder.stat().st_mode)) & stat.S_IRWXU != stat.S_IRWXU:
                folder.chmod(mode | stat.S_IRWXU)
                modes[folder] = mode
        for change in reversed(changes):
            place = root / change.path
            if change.new is None and _is_real(place.parent):
                if change.folder:
                    with suppress(OSError):  # It holds something that is not ours to delete.
                        place.rmdir()
                else:
                    place.unlink(missing_ok=True)
        with closing(shadow.blobs(new.blob for _, new in files)) as blobs:
            for (path, new), content in zip(files, blobs, strict=True):
                if not _write(root / path, new.mode, content):
                    stuck.append(path)
        for path, _, wanted, _ in reversed(changes):
            if wanted and path.endswith("/") and _make_folder(root / path):
                modes[root / path] = stat.S_IMODE(wanted.mode)
    except OSError as error:
        raise WorkspaceError(f"cannot rewrite the files of {root}: {error}") from error
    finally:
        for folder in filter(_is_real, sorted(modes, reverse=True)):
            with suppress(PermissionError):  # It is another user's.
                folder.chmod(modes[folder])
    return stuck


def _is_real(folder: Path) -> bool:
    """Whether this is a folder, reached through no link. A link could lead out of the workspace."""
    return folder.is_dir() and os.path.realpath(folder) == str(folder)


def _make_folder(folder: Path) -> bool:
    if not os.path.lexists(folder) and _make_folder(folder.parent):
        folder.mkdir()
    return _is_real(folder)


def _write(place: Path, mode: int, content: bytes) -> bool:
    if not _make_folder(place.parent) or _is_real(place):
        return False
    if stat.S_ISLNK(mode):
        (spare := spare_name(place)).symlink_to(os.fsdecode(content))
        spare.replace(place)
    else:
        replace(place, content, stat.S_IMODE(mode))
    return True


def obstacle(before: Snapshot, now: Snapshot) -> str | None:
    """Why the repository cannot be put back as it was, if it cannot."""
    was, state = before.repository, now.repository
    if was is None:
        return None
    if state is None:
        return f"{was.git_dir} is gone"
    if state.branch != was.branch:
        old, new = (name.removeprefix("refs/heads/") or "a detached HEAD" for name in (was.branch, state.branch))
        return f"the repository was on {old} and is now on {new}"
    if state.unfinished != was.unfinished:
        return f"a {state.unfinished} is unfinished" if state.unfinished else f"its {was.unfinished} has been ended"
    return f"{lock} is in the way" if (lock := Path(was.git_dir, "index.lock")).exists() else None


def rewind(shadow: Shadow, before: Snapshot, now: Snapshot) -> None:
    """Put HEAD and the index back. Commits that were made since stay reachable, under `refs/sluiceway/`."""
    was, state = before.repository, now.repository
    assert was and state
    if was.head != state.head:
        update = ("--git-dir", was.git_dir, "update-ref", "-m", "sluiceway: undo an attempt", "--no-deref")
        if state.head:
            git(*update, f"refs/sluiceway/{state.head[:12]}", state.head)
        if was.head:
            git(*update, was.branch or "HEAD", was.head, state.head)
        else:
            git(*update, "-d", was.branch, state.head)
    copy_index(shadow, before, Path(was.git_dir))


def restash(before: Snapshot, after: Snapshot, now: Snapshot) -> None:
    """Put back the stashes that went between `before` and `after`, and that are still gone."""
    if (was := before.repository) and after.repository and now.repository:
        for commit, message in was.stashes.items():
            if commit not in after.repository.stashes and commit not in now.repository.stashes:
                git("stash", "store", f"--message={message}", commit, cwd=now.root, check=False)


def copy_index(shadow: Shadow, snapshot: Snapshot, git_dir: Path) -> None:
    assert snapshot.repository
    index, indexed = git_dir / "index", snapshot.repository.indexed
    try:
        if indexed:
            replace(index, shadow.blob(f"{snapshot.id}:index"), stat.S_IMODE((git_dir / "HEAD").stat().st_mode))
            os.utime(index, ns=(indexed, indexed))  # Git trusts entries that are older than the index.
        else:
            index.unlink(missing_ok=True)
    except OSError as error:
        raise WorkspaceError(f"cannot write {index}: {error}") from error


def note_undone(shadow: Shadow, root: str, changes: Sequence[Change]) -> None:
    """Put on record that these changes are about to be made to undo a breach."""
    with open(shadow.path / "undone", "a") as record:
        record.writelines(f"{to_json([time.time(), root, change.path, change.new])}\n" for change in changes)


def undone_since(shadow: Shadow, moment: float) -> set[tuple[str, str, Entry | None]]:
    """The root, path and outcome of each such change."""
    record = shadow.path / "undone"
    rows = map(json.loads, record.read_text().split("\n")[:-1] if record.exists() else ())
    return {(root, path, new and Entry(*new)) for at, root, path, new in rows if at > moment - _UNDO_SECONDS}
