"""Which folder an agent's workspace is, and the state of its git repository."""

import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from sluiceway.steps.workspace.git import git

_UNFINISHED = {
    "MERGE_HEAD": "merge", "rebase-merge": "rebase", "rebase-apply": "rebase", "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert", "BISECT_LOG": "bisect",
}  # fmt: skip


class Tree(NamedTuple):
    """A git working tree, or a plain folder."""

    root: Path
    git_dir: Path | None = None

    @property
    def common(self) -> bool:
        """Whether all kinds of programs write here."""
        return str(self.root) in ("/", "/home", "/Users") or self.root in others_folders()


def others_folders() -> list[Path]:
    """The home folder and the temporary ones."""
    return [Path(folder).resolve() for folder in (Path.home(), tempfile.gettempdir(), "/tmp")]


class Repository(Struct, frozen=True):
    """`branch` is empty when HEAD is detached, and `head` before the first commit. `indexed` is the index's mtime.

    `stashes` has the message of each stash, by its commit.
    """

    git_dir: str
    branch: str
    head: str
    unfinished: str
    indexed: int
    stashes: dict[str, str] = {}


def locate(cwd: Path, base: Path | None = None) -> Tree:
    """The working tree that `cwd` is part of. Outside any, it is `base` if that holds `cwd`, or else `cwd` itself."""
    cwd = cwd.resolve()
    nearest = next((folder for folder in (cwd, *cwd.parents) if os.path.lexists(folder / ".git")), None)
    if nearest and (tree := _working_tree(cwd, nearest)):
        return tree
    around = Tree(base.resolve()) if base else None
    return around if around and cwd.is_relative_to(around.root) and not around.common else Tree(cwd)


@lru_cache(64)
def _working_tree(cwd: Path, nearest: Path) -> Tree | None:
    """Git is asked again only when another folder has the `nearest` repository."""
    found = git("rev-parse", "--show-toplevel", "--absolute-git-dir", cwd=cwd, check=False).split("\n")
    if len(found) != 2:
        return None
    tree = Tree(Path(found[0]), Path(found[1]))
    apart = tree.root != cwd and (tree.common or git("check-ignore", cwd, cwd=tree.root, check=False))
    return None if apart else tree


def repository(tree: Tree) -> Repository | None:
    if (git_dir := tree.git_dir) is None or not (pointer := _read(git_dir / "HEAD")):
        return None
    shared = git_dir / _read(git_dir / "commondir")
    tables = [_read(folder / "reftable" / "tables.list") for folder in (git_dir, shared)]
    loose = _read(shared / pointer.removeprefix("ref: "))
    branch, head = _head(git_dir, (pointer, loose, *tables, _modified(shared / "packed-refs")))
    unfinished = next((what for name, what in _UNFINISHED.items() if (git_dir / name).exists()), "")
    stashes = dict(re.findall(r"^\w+ (\w+) .*?\t(.*)", _read(shared / "logs" / "refs" / "stash"), re.MULTILINE))
    return Repository(str(git_dir), branch, head, unfinished, _modified(git_dir / "index"), stashes)


@lru_cache(64)
def _head(git_dir: Path, refs: object) -> tuple[str, str]:
    """Git is asked again only when the files that hold its `refs` have changed."""
    at = ("--git-dir", git_dir)
    head, _, branch = git(*at, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", check=False).partition("\n")
    return "" if branch == "HEAD" else branch or git(*at, "symbolic-ref", "HEAD", check=False), head


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip() if file.is_file() else ""


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
