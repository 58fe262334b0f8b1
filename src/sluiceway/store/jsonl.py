"""A journal in one append-only JSONL file.

Each line is one commit, or one large value, with a checksum. A line that fails its checksum is passed over, and so is
any line that another program wrote. Nothing in the file is ever executed.

A sync costs far less when the file does not grow. So a busy run keeps blank room at the end, which it writes over and
takes away when it closes. To a reader, room that a crash left behind is an empty torn line.
"""

import fcntl
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, BinaryIO
from zlib import crc32

from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.records import FORMAT, Output, Received, Record, from_row, to_row
from sluiceway.store import blobs
from sluiceway.store.locks import FileLock

_OURS = b'{"sluiceway":'
_LEAD = b'%s%d,"crc":"%%08x",' % (_OURS, FORMAT)
_BODY = len(_LEAD % 0)
_RECORDS, _BLOB = b'"records":', b'"blob":'
_BOM = b"\xef\xbb\xbf"
_BUSY = 32  # Commits.
_ROOM = 1 << 17


def _line(body: bytes) -> bytes:
    return b"%s%s}\n" % (_LEAD % crc32(body), body)


class _Contents:
    """What a file holds. `torn` is the length of a last line of ours that was cut short."""

    def __init__(self, file: BinaryIO, path: str | os.PathLike[str]) -> None:
        self.records: list[Any] = []
        self.blobs: dict[str, str] = {}
        self.foreign = self.damaged = self.torn = 0
        self._parsed: dict[str, Any] = {}
        commits: list[bytes] = []
        raw = b"\n"
        for raw in file:
            line = raw.strip().removeprefix(_BOM)
            body = line[_BODY:-1]
            if line[:_BODY] == _LEAD % crc32(body):
                if body.startswith(_BLOB):
                    text = body[len(_BLOB) :].decode(errors="replace")
                    self.blobs[blobs.address(text)] = text
                else:
                    commits.append(body.removeprefix(_RECORDS))
                continue
            version = line.removeprefix(_OURS).partition(b",")[0]
            if line.startswith(_OURS) and version.isdigit() and int(version[:9]) > FORMAT:
                raise StoreError(f"the journal {path} was written by a newer Sluiceway. Upgrade to open it.")
            if not raw.endswith(b"\n") and _OURS.startswith(line[: len(_OURS)].rstrip(b"\0")):
                self.torn = len(raw)
            elif line.startswith(b'{"') and not line.startswith(_OURS):
                self.foreign += 1
            elif line:
                self.damaged += 1
        self.ends_line = raw.endswith(b"\n") or self.torn > 0
        self._parse(commits)

    def _parse(self, commits: Sequence[bytes]) -> None:
        """All in one call, which is far faster. If that fails, each by itself, so that a bad one costs no other."""
        try:
            parsed = blobs.unpack(f"[{b','.join(commits).decode()}]", self.blobs.get, self._parsed)
            self.records += [from_row(row) for rows in parsed for row in rows if row[0] != "output"]
        except ValueError, TypeError, LookupError, RecursionError:
            if len(commits) == 1:
                self.damaged += 1
            else:
                for commit in commits:
                    self._parse([commit])


def read_records(path: str | os.PathLike[str]) -> list[Record]:
    """The records in a journal, without waiting for its owner. A missing one has none."""
    try:
        with open(path, "rb") as file:
            return _Contents(file, path).records
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _unusable(path, error) from error


def _unusable(path: str | os.PathLike[str], error: OSError) -> StoreError:
    return StoreError(f"cannot use the journal {path}: {error.strerror}. It must be a file on a disk that has room.")


def _sync(fd: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, a plain fsync stops at the drive's cache.
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(fd)


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class JsonlJournal:
    """Opening one waits until no other process has it. `notify` is told of that, and of lines that are passed over."""

    def __init__(self, path: str | os.PathLike[str], notify: Callable[[str], None] = lambda _: None) -> None:
        self._path = os.path.abspath(path)
        self._lease = FileLock(self._path)
        self._lock = threading.Lock()
        self._fd = -1
        self._commits = self._room = 0
        try:
            self._open(notify)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise _unusable(path, error) from error
            raise

    def _open(self, notify: Callable[[str], None]) -> None:
        changed = [os.path.dirname(self._path)]
        while not os.path.exists(changed[-1]):
            changed.append(os.path.dirname(changed[-1]))
        os.makedirs(changed[0], exist_ok=True)
        if not self._lease.acquire(wait=False):
            notify(f"waiting for another run to finish with {self._path}")
            self._lease.acquire()
        self._fd = os.open(self._path, os.O_RDWR)
        with open(self._fd, "rb", closefd=False) as file:
            found = _Contents(file, self._path)
            self._size = file.tell() - found.torn
            file.seek(0)
            if found.damaged and not (found.records or found.foreign or _OURS in file.read()):
                raise StoreError(f"{self._path} is not a journal, so it was left alone. Give the journal another path.")
        if found.foreign:
            notify(f"{self._path} has {found.foreign} line(s) from flowing or another program, which are not read")
        if found.damaged:
            notify(f"{self._path} has {found.damaged} damaged line(s), which are not read")
        if found.torn:
            os.ftruncate(self._fd, self._size)
        if not self._size:
            for folder in changed:
                _sync_folder(folder)
        self._unread: list[Record] | None = found.records
        self._blobs = set(found.blobs)
        self._ends_line = found.ends_line

    def read(self) -> list[Record]:
        records, self._unread = self._unread, None
        return read_records(self._path) if records is None else records

    def append(self, records: Sequence[Record], *, sync: bool) -> None:
        self._write(records, sync)

    def append_output(self, output: Output) -> None:
        self._write([output], False)

    def inbox(self, after: int) -> Sequence[Received]:
        return ()

    def close(self) -> None:
        with self._lock:
            if self._fd >= 0:
                if self._room:
                    self._trim()
                os.close(self._fd)
                self._fd = -1
            self._lease.release()

    def _write(self, records: Sequence[Record | Output], sync: bool) -> None:
        text, large = blobs.pack([to_row(record) for record in records])
        with self._lock:
            if self._fd < 0:
                raise StoreError(f"the journal {self._path} no longer belongs to this runner")
            lines = [] if self._ends_line else [b"\n"]
            lines += [_line(_BLOB + blob.encode()) for name, blob in large.items() if name not in self._blobs]
            if records:
                lines.append(_line(_RECORDS + text.encode()))
            self._commit(b"".join(lines), sync)
            self._blobs.update(large)
            self._ends_line, self._unread = True, None

    def _commit(self, data: bytes, sync: bool) -> None:
        self._commits += 1
        padded = data + b" " * _ROOM if self._commits > _BUSY and len(data) > self._room else data
        try:
            written = os.pwrite(self._fd, padded, self._size)
            while written < len(data):
                written += os.pwrite(self._fd, memoryview(data)[written:], self._size + written)
            if sync:
                _sync(self._fd)
        except OSError as error:
            self._trim()
            raise _unusable(self._path, error) from error
        self._size += len(data)
        self._room = max(self._room, written) - len(data)

    def _trim(self) -> None:
        self._room = 0
        with suppress(OSError):
            os.ftruncate(self._fd, self._size)
