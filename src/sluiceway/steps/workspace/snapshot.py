"""Takes snapshots of a workspace.

A snapshot is a commit of `files/`, the repository's `index`, and `about.json`, which holds what git's trees cannot.
"""

import json
import marshal
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from sluiceway.kernel.digest import digest, to_json
from sluiceway.steps.workspace.git import Unfit, WorkspaceError
from sluiceway.steps.workspace.scan import Scan, TooLarge
from sluiceway.steps.workspace.shadow import Shadow, data, quote, replace
from sluiceway.steps.workspace.tree import Repository, Tree, repository

_USUAL = (0o644, 0o755)
_REFUSAL_SECONDS = 600
_refusals: dict[Path, tuple[float, str]] = {}  # A tree that proved too large is not walked again at every step.


class Snapshot(msgspec.Struct, frozen=True):
    """Paths start at `root`, and a folder's ends in a slash.

    `folders` has the mode of each, and `modes` those of the files whose mode git would lose. `ignored` paths are held
    like any others, unless they are `left_out`. `nested` folders are repositories of their own.
    `picked` is what a snapshot of single files was asked for.
    """

    root: str
    folders: dict[str, int] = {}
    modes: dict[str, int] = {}
    ignored: frozenset[str] = frozenset()
    left_out: dict[str, int] = {}
    nested: frozenset[str] = frozenset()
    repository: Repository | None = None
    picked: tuple[str, ...] = ()
    id: str = ""

    @property
    def tree(self) -> Tree:
        return Tree(Path(self.root), Path(self.repository.git_dir) if self.repository else None)


class _Last(NamedTuple):
    """The latest snapshot that any run took of some files, from which the next is made. It is kept in `record`."""

    record: Path
    snapshot: Snapshot
    stamps: Mapping[str, int] = frozendict()
    ref: str = ""
    tree: str = ""


class Snapshots:
    """One run's snapshots. Its methods raise WorkspaceError."""

    def __init__(self, home: Path, uid: str) -> None:
        self.shadow = Shadow(home)
        self.refs = f"refs/runs/{uid or 'none'}"

    def take(self, tree: Tree, like: Snapshot | None = None, check: Callable[[], None] = lambda: None) -> Snapshot:
        """Snapshot a workspace, leaving out what `like` does. `check` is called often, and may raise to give up."""
        until, refusal = _refusals.get(tree.root, (0.0, ""))
        if time.monotonic() < until:
            raise Unfit(refusal)
        with self._taking(str(tree.root)) as last:
            held, skipped = (like.folders, like.left_out) if like else ({}, {})
            scan = Scan(self.shadow, tree, last.stamps, check, held, skipped)
            try:
                scan.walk(last.snapshot.folders)
            except TooLarge as error:
                _refusals[tree.root] = (time.monotonic() + _REFUSAL_SECONDS, str(error))
                raise
            return self._keep(last, scan, repository(tree))

    def take_files(self, paths: Iterable[str]) -> Snapshot:
        """Snapshot just these absolute paths."""
        inner = tuple(sorted({path.removeprefix("/") for path in paths}))
        with self._taking("/", inner) as last:
            scan = Scan(self.shadow, Tree(Path("/")), last.stamps, lambda: None)
            scan.pick(inner)
            return self._keep(last, scan, None)

    def load(self, snapshot: str) -> Snapshot:
        return _parse(self.shadow.blob(f"{snapshot}:about.json"), snapshot)

    @contextmanager
    def _taking(self, root: str, picked: tuple[str, ...] = ()) -> Iterator[_Last]:
        last = _Last(self.shadow.path / "scans" / digest("scan", root, picked), Snapshot(root, picked=picked))
        try:
            with self.shadow.writing():
                with suppress(FileNotFoundError, ValueError, EOFError):
                    ref, _, rest = last.record.read_bytes().partition(b"\n")
                    commit, tree, about, stamps = marshal.loads(rest)
                    if self.shadow.holds(ref.decode()):
                        last = _Last(last.record, _parse(about, commit), stamps, ref.decode(), tree)
                yield last
        except OSError as error:
            raise WorkspaceError(f"cannot snapshot {root}: {error}") from error

    def _keep(self, last: _Last, scan: Scan, state: Repository | None) -> Snapshot:
        old, gone = last.snapshot, [path for path in last.stamps if path not in scan.files]
        modes = {path: mode for path, mode in old.modes.items() if path in scan.files and path not in scan.changed}
        for path, found in scan.changed.items():
            if stat.S_ISREG(found.st_mode) and (mode := stat.S_IMODE(found.st_mode)) not in _USUAL:
                modes[path] = mode
        new = Snapshot(
            old.root,
            scan.folders,
            modes,
            frozenset(scan.ignored),
            scan.left_out,
            frozenset(scan.nested),
            state,
            old.picked,
        )
        same = not gone and not scan.changed and msgspec.structs.replace(new, id=old.id) == old
        if same and last.ref.startswith(f"{self.refs}/"):
            return old
        about = to_json(msgspec.to_builtins(new, order="deterministic")).encode()
        ref = f"{self.refs}/{os.urandom(8).hex()}"
        commit, tree = self.shadow.commit(ref, _commands(last, new, scan, gone, about))
        replace(last.record, f"{ref}\n".encode() + marshal.dumps((commit, tree, about, scan.files)))
        return msgspec.structs.replace(new, id=commit)


def _parse(about: bytes, snapshot: str) -> Snapshot:
    # File names that are not UTF-8 are beyond msgspec's own JSON.
    return msgspec.convert({**json.loads(about), "id": snapshot}, Snapshot)


def _commands(last: _Last, taken: Snapshot, scan: Scan, gone: list[str], about: bytes) -> Iterator[bytes]:
    """What turns the last snapshot's tree into this one's."""
    if last.tree:
        yield f'M 040000 {last.tree} ""\n'.encode()
    for path in gone:
        yield b"D %b\n" % quote(f"files/{path}")
    for path, found in scan.changed.items():
        scan.check()
        source, name = os.path.join(taken.root, path), quote(f"files/{path}")
        try:
            if stat.S_ISLNK(found.st_mode):
                yield b"M 120000 inline %b\n" % name + data(os.fsencode(os.readlink(source)))
            else:
                with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
                    yield b"M %d inline %b\n" % (755 if found.st_mode & 0o100 else 644, name) + data(file.readall())
        except FileNotFoundError:
            del scan.files[path]
            yield b"D %b\n" % name
    state = taken.repository
    if not (state and state.indexed):
        yield b"D index\n"
    elif state != last.snapshot.repository:
        yield b"M 644 inline index\n" + data(Path(state.git_dir, "index").read_bytes())
    yield b"M 644 inline about.json\n" + data(about)
