"""Which folder an agent's workspace is, and the state of its git repository."""

from __future__ import annotations

import os
import tempfile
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
    """`branch` is empty when HEAD is detached, and `head` before the first commit. `indexed` is the index's mtime."""

    git_dir: str
    branch: str
    head: str
    unfinished: str
    indexed: int


def locate(cwd: Path, base: Path | None = None) -> Tree:
    """The working tree that `cwd` is part of. Outside any, it is `base` if that holds `cwd`, or else `cwd` itself."""
    cwd = cwd.resolve()
    if any(os.path.lexists(folder / ".git") for folder in (cwd, *cwd.parents)):
        found = git("rev-parse", "--show-toplevel", "--absolute-git-dir", cwd=cwd, check=False).split("\n")
        tree = Tree(Path(found[0]), Path(found[-1]))
        if len(found) == 2 and (tree.root == cwd or _covers(tree, cwd)):
            return tree
    around = Tree(base.resolve()) if base else None
    return around if around and cwd.is_relative_to(around.root) and not around.common else Tree(cwd)


def _covers(tree: Tree, folder: Path) -> bool:
    return not tree.common and not git("check-ignore", folder, cwd=tree.root, check=False)


def repository(tree: Tree) -> Repository | None:
    if tree.git_dir is None or not (tree.git_dir / "HEAD").exists():
        return None
    at = ("--git-dir", tree.git_dir)
    head, _, branch = git(*at, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", check=False).partition("\n")
    branch = branch or git(*at, "symbolic-ref", "HEAD", check=False)
    unfinished = next((what for name, what in _UNFINISHED.items() if (tree.git_dir / name).exists()), "")
    index = tree.git_dir / "index"
    indexed = index.stat().st_mtime_ns if index.exists() else 0
    return Repository(str(tree.git_dir), "" if branch == "HEAD" else branch, head, unfinished, indexed)
