"""The shadow repository, which holds every snapshot as an ordinary commit under `refs/runs/<run's uid>/`.

It shares nothing with the user's repository, and files go in through `git fast-import`, so that no filter, line-ending
rule or attribute changes a byte.
"""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sluiceway.steps.workspace import git
from sluiceway.steps.workspace.git import WorkspaceError

_CONFIG = """\
[core]
bare = true
compression = 1
bigFileThreshold = 8m
fsync = objects,pack-metadata,reference
protectHFS = false
protectNTFS = false
quotePath = false
[fastimport]
unpackLimit = 0
"""
_MAX_PACKS = 50


class Shadow:
    def __init__(self, home: Path) -> None:
        self.home = Path(os.path.realpath(home))
        self.path = self.home / "private" / "snapshots.git"
        self._env = {"GIT_DIR": str(self.path), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def start(self, *args: str | Path, cwd: Path | str = "/", fed: bool = False) -> subprocess.Popen[bytes]:
        return git.start(*args, cwd=cwd, env=self._env, fed=fed)

    def git(self, *args: str | Path, check: bool = True) -> bytes:
        return git.finish(self.start(*args), check=check)

    def blobs(self, names: Iterable[str]) -> Generator[bytes]:
        """The content of each object, in order."""
        process = self.start("cat-file", "--batch", fed=True)
        assert process.stdin and process.stdout
        try:
            for name in names:
                process.stdin.write(f"{name}\n".encode())
                process.stdin.flush()
                if len(header := process.stdout.readline().split()) != 3:
                    raise WorkspaceError(f"{self.path} does not hold {name}")
                yield process.stdout.read(int(header[2]))
                process.stdout.read(1)
        finally:
            git.abandon(process)

    def blob(self, name: str) -> bytes:
        return self.git("cat-file", "blob", name)

    def holds(self, ref: str) -> bool:
        return (self.path / ref).exists()  # Refs are never packed.

    def commit(self, ref: str, commands: Iterable[bytes], message: bytes = b"") -> tuple[str, str]:
        """Commit fast-import's file commands, with no parent or date. Gives the ids of the commit and of its tree."""
        process = self.start("fast-import", "--quiet", "--done", "--depth=0", fed=True)
        assert process.stdin
        # Git fails if two processes make the very same pack at once, so each pack gets a blob of its own.
        header = b"blob\n" + data(os.urandom(8))
        header += f"commit {ref}\nmark :1\ncommitter Sluiceway <> 0 +0000\n".encode() + data(message)
        try:
            with suppress(BrokenPipeError):  # Then git has failed, and says why below.
                process.stdin.write(header)
                process.stdin.writelines(commands)
                process.stdin.write(b'\nget-mark :1\nls :1 ""\ndone\n')
            commit, _, _, tree = git.finish(process).decode().split()
        finally:
            git.abandon(process)
        return commit, tree

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Held while objects are added, so that none is swept away before a ref names it."""
        with self._locked(fcntl.LOCK_SH):
            if not (self.path / "HEAD").exists():
                for folder in ("objects/pack", "refs", "scans"):
                    (self.path / folder).mkdir(parents=True, exist_ok=True)
                replace(self.path / "config", _CONFIG.encode())
                replace(self.path / "HEAD", b"ref: refs/heads/none\n")
            yield
            crowded = len(os.listdir(self.path / "objects" / "pack")) > 2 * _MAX_PACKS
        if crowded:
            with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                self.git("repack", "-d", "-n", "--geometric=2", "--window=0", check=False)

    def forget(self, uids: Iterable[str]) -> None:
        """Delete these runs' snapshots, and all content that no other run's snapshot holds."""
        runs = self.path / "refs" / "runs"
        if not (doomed := [runs / uid for uid in uids if uid and (runs / uid).exists()]):
            return
        with self._locked(fcntl.LOCK_EX):
            for folder in doomed:
                shutil.rmtree(folder, ignore_errors=True)
            if not any(runs.glob("*/*")):
                shutil.rmtree(self.path, ignore_errors=True)
                return
            for scan in (self.path / "scans").iterdir():
                with scan.open("rb") as file:
                    if not self.holds(os.fsdecode(file.readline().strip())):
                        scan.unlink()
            for leftover in ("objects/pack/*.keep", "fast_import_crash_*"):
                for path in self.path.glob(leftover):
                    path.unlink()
            self.git("repack", "-a", "-d", "-n", "--window=0")
            self.git("prune", "--expire=now")

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "ab") as lock:
            fcntl.flock(lock, how)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)


def data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)


def quote(path: str) -> bytes:
    return b'"%b"' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")


def spare_name(path: Path) -> Path:
    return path.with_name(f".sluiceway-{os.urandom(6).hex()}")


def replace(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Put a whole file in place of whatever has its name, never writing through a link."""
    spare = spare_name(path)
    try:
        with open(os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), mode)
        spare.replace(path)
    except BaseException:
        spare.unlink(missing_ok=True)
        raise
