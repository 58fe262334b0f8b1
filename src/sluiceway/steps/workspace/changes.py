"""What differs between two snapshots: as a list, and as a diff to read."""

import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sluiceway.steps.workspace import git
from sluiceway.steps.workspace.scan import within
from sluiceway.steps.workspace.shadow import Shadow
from sluiceway.steps.workspace.snapshot import Snapshot

_BRIEF_LINES = 200
_BRIEF_CHARACTERS = 12_000


class Entry(NamedTuple):
    """A file, link or folder: its type and mode as `stat` gives them, and the id of its content."""

    mode: int
    blob: str = ""


UNHELD = Entry(stat.S_IFREG)
"""A file that is too large for a snapshot."""


class Change(NamedTuple):
    """A folder's path ends in a slash. `ignored` says that git ignores the path."""

    path: str
    old: Entry | None
    new: Entry | None
    ignored: bool = False

    @property
    def folder(self) -> bool:
        return self.path.endswith("/")

    @property
    def shown(self) -> bool:
        """Whether git would see it: it is a change to a file that is not ignored."""
        return not self.folder and not self.ignored


def compare(shadow: Shadow, old: Snapshot, new: Snapshot) -> list[Change]:
    """In order of path. What `old` left out is passed over, and what only `new` did counts if it is missing."""
    if old.id == new.id:
        return []
    found: dict[str, tuple[Entry | None, Entry | None]] = {}
    rows = _diff_tree(shadow.home, old.id, new.id)
    for row, name in zip(rows[::2], rows[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = row[1:].split()
        path = name.removeprefix("files/")
        found[path] = _entry(old, path, old_mode, old_blob), _entry(new, path, new_mode, new_blob)
    if remoded := {path for path, _ in old.modes.items() ^ new.modes.items()} - found.keys():
        for row in os.fsdecode(shadow.git("ls-tree", "-rz", f"{new.id}:files")).split("\0")[:-1]:
            details, _, path = row.partition("\t")
            if path in remoded:
                mode, _, blob = details.split()
                found[path] = _entry(old, path, mode, blob), _entry(new, path, mode, blob)
    for path in {path for path, _ in old.folders.items() ^ new.folders.items()} - {""}:
        found[path] = _folder(old, path), _folder(new, path)
    found = {path: pair for path, pair in found.items() if not _unseen(old, new, path)}
    for path, stamp in old.left_out.items() ^ new.left_out.items():
        if stamp:
            was, now = found.get(path, (None, None))
            found[path] = UNHELD if path in old.left_out else was, UNHELD if path in new.left_out else now
    return [
        Change(path, was, now, bool(was and within(path, old.ignored)) or bool(now and within(path, new.ignored)))
        for path, (was, now) in sorted(found.items())
    ]


@lru_cache(4)
def _diff_tree(home: Path, old: str, new: str) -> Sequence[str]:
    """Each changed file's details, and then its name. With no `old` snapshot, every file is new."""
    listed = Shadow(home).git(
        "diff-tree", "-r", "-z", "--root", "--no-commit-id", *filter(None, (old, new)), "--", "files"
    )
    return os.fsdecode(listed).split("\0")[:-1]


def _entry(snapshot: Snapshot, path: str, mode: str, blob: str) -> Entry | None:
    if not (usual := int(mode, 8)):
        return None
    return Entry(stat.S_IFREG | snapshot.modes[path] if path in snapshot.modes else usual, blob)


def _folder(snapshot: Snapshot, path: str) -> Entry | None:
    return Entry(stat.S_IFDIR | snapshot.folders[path]) if path in snapshot.folders else None


def _unseen(old: Snapshot, new: Snapshot, path: str) -> bool:
    if within(path, old.left_out) and not old.left_out.get(path):
        return True
    return within(path, new.left_out) and not new.left_out.get(path) and os.path.lexists(os.path.join(new.root, path))


def changed_at(root: str, path: str) -> float:
    """When a path last changed on disk. For one that is gone, that is when its folder did."""
    place = os.path.join(root, path)
    while True:
        try:
            return os.lstat(place).st_ctime
        except OSError:
            place = os.path.dirname(place)


def git_state_differs(shadow: Shadow, old: Snapshot, new: Snapshot) -> bool:
    """Whether HEAD or what is staged differs. The index's bytes alone change with every `git status`."""
    if old.repository is None or new.repository is None or old.repository == new.repository:
        return False
    heads = [(state.branch, state.head) for state in (old.repository, new.repository)]
    return heads[0] != heads[1] or _staged(shadow, old) != _staged(shadow, new)


def _staged(shadow: Shadow, snapshot: Snapshot) -> str:
    if not (snapshot.repository and snapshot.repository.indexed):
        return ""
    with tempfile.NamedTemporaryFile(dir=shadow.path) as index:
        Path(index.name).write_bytes(shadow.blob(f"{snapshot.id}:index"))
        listing = ("--git-dir", snapshot.repository.git_dir, "ls-files", "--stage", "-v")
        return git.git(*listing, cwd=snapshot.root, env={"GIT_INDEX_FILE": index.name})


def diff(shadow: Shadow, old: Snapshot, new: Snapshot, changes: Sequence[Change], *options: str) -> bytes:
    """A patch of these changes. Ignored files may hold secrets, so they are not in it."""
    patch = b""
    paths = [f":(literal)files/{change.path}" for change in changes if change.shown]
    for first in range(0, len(paths), 1000):
        command = ("diff", "--relative=files/", "--no-ext-diff", *options, old.id, new.id)
        patch += shadow.git(*command, "--", *paths[first : first + 1000])
    return patch


def brief_diff(shadow: Shadow, old: Snapshot, new: Snapshot, changes: Sequence[Change], more: str) -> str:
    """A diff that fits in a question. `more` is the command that shows all of it."""
    whole = diff(shadow, old, new, changes).decode(errors="replace").rstrip("\n")
    # Whole lines only, as part of a secret would not be masked.
    text = "\n".join(f"{whole}\n"[:_BRIEF_CHARACTERS].split("\n")[:-1][:_BRIEF_LINES])
    if text != whole:
        text += f"\n... See all of it with `{more}`."
    if ignored := [change.path for change in changes if change.ignored and not change.folder]:
        text += f"\nIgnored files that changed: {names(ignored)}"
    return text.strip("\n")


def names(paths: Iterable[str], most: int = 8) -> str:
    listed = sorted(os.fsencode(path).decode(errors="replace") for path in paths)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
