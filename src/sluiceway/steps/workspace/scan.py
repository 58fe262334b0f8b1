"""Walks a workspace to find what a snapshot is to hold, and what has changed since the last one.

Git says what is ignored. The walk is our own, because git's passes over modes, empty folders and nested repositories,
misses a change made within a second, and has no limit on its size.
"""

import os
import stat
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from sluiceway.steps.workspace import git
from sluiceway.steps.workspace.git import Unfit, WorkspaceError
from sluiceway.steps.workspace.shadow import Shadow
from sluiceway.steps.workspace.tree import Tree, others_folders

MAX_FILES = 250_000
MAX_HOME_FILES = 1000
MAX_NEW_BYTES = 2 * 2**30
MAX_FILE = 64 * 2**20
MAX_IGNORED_FILE = 2**20
MAX_IGNORED_FOLDER = 200
"""Entries, at any depth."""
MAX_IGNORED_BYTES = 64 * 2**20
MAX_LISTING_SECONDS = 15

LITTER = frozenset((
    "__pycache__", "node_modules", ".venv", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis",
    ".coverage", ".DS_Store", ".relayflowd",
))  # fmt: skip
"""What tools leave behind. Unless it is tracked, it is no part of the workspace."""

_LIST_IGNORED = ("ls-files", "-zoi", "--directory", "--exclude-standard", *(f"--exclude={name}" for name in LITTER))


class TooLarge(Unfit):
    def __init__(self, tree: Tree, what: str) -> None:
        super().__init__(
            f"{tree.root} is too large to snapshot: {what}. Run the flow in a project's folder, "
            "or list the bulk in .gitignore"
        )


class Listing(NamedTuple):
    """One folder. Paths start at the root, and a folder's ends in a slash. A file's stamp changes when it does."""

    mode: int
    files: dict[str, int]
    folders: list[str]


class Scan:
    """`known` are the stamps of the last scan. A scan that is to be compared with an earlier one is given the folders
    that that one `held` and the paths that it `skipped`, so that a changed ignore rule hides or exposes nothing."""

    def __init__(
        self,
        shadow: Shadow,
        tree: Tree,
        known: Mapping[str, int],
        check: Callable[[], None],
        held: Collection[str] = (),
        skipped: Mapping[str, int] = {},
    ) -> None:
        self.files: dict[str, int] = {}
        self.changed: dict[str, os.stat_result] = {}
        self.folders: dict[str, int] = {}
        self.ignored: set[str] = set()
        self.nested: set[str] = set()
        self.left_out: dict[str, int] = {}
        """With the stamp of each file that is too large or cannot be read, and 0 for the rest."""
        self._shadow, self._tree, self._known, self.check = shadow, tree, known, check
        self._held, self._skipped = held, skipped
        self._root = os.path.join(tree.root, "")
        self._listings: dict[str, Listing] = {}
        self._hidden: set[str] = set()

    def walk(self, expected: Iterable[str]) -> None:
        """The `expected` folders are read while git works out what is ignored."""
        self._vet()
        listing = self._ask_git("")
        try:
            for folder in expected:
                with suppress(OSError):
                    self._listings[folder] = self._read(folder)
            self._take_ignored("", listing)
        finally:
            git.abandon(listing)
        self._descend()
        self._weigh()

    def pick(self, paths: Iterable[str]) -> None:
        """Take just these files, those that exist."""
        for path in paths:
            with suppress(OSError):
                self.files[path] = _stamp(os.lstat(self._root + path))
        self._weigh()

    def _vet(self) -> None:
        """A home folder is a workspace only if it is as bare as a container's, and then without its hidden files."""
        root = self._tree.root
        if root == Path.home().resolve():
            self._hidden = {name for name in os.listdir(root) if name.startswith(".")}
        if root == self._shadow.home or (
            self._tree.common and (root != Path.home().resolve() or self._exceeds("", MAX_HOME_FILES))
        ):
            raise Unfit(f"{root} is shared by other programs. Run the flow in a project's folder")

    def _ask_git(self, folder: str, plain: bool = False) -> subprocess.Popen[bytes]:
        command = ("--work-tree=.", *_LIST_IGNORED, *(["--exclude=/.*"] if self._hidden and not folder else []))
        if plain or not os.path.lexists(f"{self._root}{folder}.git"):
            return self._shadow.start(*command, cwd=self._root + folder)
        return git.start("--git-dir=.git", *command, cwd=self._root + folder)

    def _take_ignored(self, folder: str, listing: subprocess.Popen[bytes]) -> None:
        try:
            try:
                listed = git.finish(listing, timeout=MAX_LISTING_SECONDS)
            except WorkspaceError:  # The repository is broken, but its .gitignore files still count.
                listed = git.finish(self._ask_git(folder, plain=True), timeout=MAX_LISTING_SECONDS)
        except subprocess.TimeoutExpired:
            raise TooLarge(self._tree, f"git cannot list it in {MAX_LISTING_SECONDS} seconds") from None
        paths = sorted(os.fsdecode(listed).split("\0")[:-1])
        for path, following in zip_longest(paths, paths[1:], fillvalue=""):
            # Git also lists a folder that merely holds nothing but ignored files, and then those files.
            if not (path.endswith("/") and following.startswith(path)):
                self.ignored.add(folder + path)

    def _read(self, folder: str) -> Listing:
        self.check()
        files, folders = {}, []
        handle = os.open(self._root + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(handle) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                        continue
                    try:
                        found = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    files[folder + entry.name] = hash((found.st_ctime_ns, found.st_mtime_ns, found.st_size, found[1]))
            return Listing(stat.S_IMODE(os.fstat(handle).st_mode), files, folders)
        finally:
            os.close(handle)

    def _descend(self) -> None:
        foreign = {f"{folder}/".removeprefix(self._root) for folder in (self._shadow.home, *others_folders())}
        pending = [""]
        while pending:
            folder = pending.pop()
            try:
                mode, files, folders = self._listings.get(folder) or self._read(folder)
            except OSError:
                self.left_out[folder] = 0
                continue
            if (files.pop(f"{folder}.git", None) or f"{folder}.git/" in folders) and folder:
                self.nested.add(folder)
                if not within(folder, self.ignored):
                    self._take_ignored(folder, self._ask_git(folder))
            self.folders[folder] = mode
            self.files.update(files)
            if len(self.files) + len(self.folders) > MAX_FILES:
                raise TooLarge(self._tree, f"it has more than {MAX_FILES:,} files")
            for inner in folders:
                if inner in foreign or inner in self._skipped or (inner not in self._held and self._bulky(inner)):
                    self.left_out[inner] = 0
                elif inner != f"{folder}.git/":
                    pending.append(inner)
        if "" in self.left_out:
            raise WorkspaceError(f"cannot read {self._tree.root}")

    def _bulky(self, folder: str) -> bool:
        return folder in self.ignored and (self._is_litter(folder) or self._exceeds(folder, MAX_IGNORED_FOLDER))

    def _is_litter(self, path: str) -> bool:
        path = path.removesuffix("/")
        return path in self._hidden or path.rpartition("/")[2] in LITTER

    def _exceeds(self, folder: str, room: int) -> bool:
        pending = [folder]
        while pending:
            with suppress(OSError), os.scandir(self._root + (folder := pending.pop())) as entries:
                for entry in entries:
                    if folder or entry.name not in self._hidden:
                        if (room := room - 1) < 0:
                            return True
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(f"{folder}{entry.name}/")
        return False

    def _weigh(self) -> None:
        """Look closely at the files that are new or changed, and leave out those that a snapshot does not hold."""
        known, own_output = self._known, _own_output()
        for path in [path for path in self._skipped if path in self.files]:
            self._leave_out(path, self.files[path] if self._skipped[path] else 0)
        for path, stamp in [item for item in self.files.items() if known.get(item[0]) != item[1]]:
            try:
                found = os.lstat(self._root + path)
            except OSError:
                del self.files[path]
                continue
            regular = stat.S_ISREG(found.st_mode)
            if not (regular or stat.S_ISLNK(found.st_mode)) or (found.st_dev, found.st_ino) in own_output:
                self._leave_out(path, 0)
            elif found.st_size > MAX_FILE or (regular and not os.access(self._root + path, os.R_OK)):
                self._leave_out(path, stamp)
            else:
                self.changed[path] = found
        room = MAX_IGNORED_BYTES
        ignored = [(found.st_size, path) for path, found in self.changed.items() if within(path, self.ignored)]
        for size, path in sorted(ignored):
            room -= size
            if self._is_litter(path):
                self._leave_out(path, 0)
            elif (room < 0 or size > MAX_IGNORED_FILE) and not (self._held and path in known):
                self._leave_out(path, self.files[path])
        if sum(found.st_size for found in self.changed.values()) > MAX_NEW_BYTES:
            raise TooLarge(self._tree, f"its files come to more than {MAX_NEW_BYTES >> 30} GiB")
        now = time.time_ns()  # The files are read after this.
        for path, found in self.changed.items():
            # A file may be written again within one tick of its clock. Such a one is read again next time.
            tick = 2 * 10**7 if found.st_ctime_ns % 10**9 else 2 * 10**9
            self.files[path] = _stamp(found) if found.st_ctime_ns < now - tick else 0

    def _leave_out(self, path: str, stamp: int) -> None:
        self.left_out[path] = stamp
        del self.files[path]
        self.changed.pop(path, None)


def _stamp(found: os.stat_result) -> int:
    """`Scan._read` has this inline, where it is most of the cost of a snapshot."""
    return hash((found.st_ctime_ns, found.st_mtime_ns, found.st_size, found[1]))


def _own_output() -> set[tuple[int, int]]:
    """The files that this process's output goes to, as in `flow run x > log`."""
    found = set()
    for stream in (1, 2):
        with suppress(OSError):
            found.add(((output := os.fstat(stream)).st_dev, output.st_ino))
    return found


def within(path: str, paths: Collection[str]) -> bool:
    """Whether the path, or a folder above it, is one of `paths`."""
    while paths and path:
        if path in paths:
            return True
        path = path[: path.rfind("/", 0, -1) + 1]
    return False
