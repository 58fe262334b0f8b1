"""When a run's runner was last known to be alive, on the clock that stamps files.

That is what tells a change that the run made from one that somebody made while the run was down.
"""

import os
from pathlib import Path

BEAT_SECONDS = 0.2
GRACE_SECONDS = 2.0
"""How long after the last beat a change may still be that of an agent whose runner was killed."""


class Pulse:
    """A file that is touched, and never written."""

    def __init__(self, home: Path, uid: str) -> None:
        self._path = home / "private" / "pulses" / (uid or "none")
        self._handle: int | None = None

    def last(self) -> float:
        """The latest that the last runner can have been alive. A killed one may have lived nearly to its next beat."""
        try:
            found = self._path.stat()
        except FileNotFoundError:
            return 0.0
        return found.st_ctime + (1.5 * BEAT_SECONDS if found.st_mtime else 0)

    def open(self) -> None:
        self._path.parent.parent.mkdir(mode=0o700, exist_ok=True)
        self._path.parent.mkdir(exist_ok=True)
        self._handle = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)

    def beat(self) -> float:
        """A time that no file written so far is later than, and that the next one will be."""
        assert self._handle is not None
        # Linux stamps a file exactly, and not by the tick, if its time was just read. Later stamps are no earlier.
        os.fstat(self._handle)
        os.utime(self._handle)
        now = os.fstat(self._handle).st_ctime
        os.utime(self._handle)
        return now

    def close(self) -> None:
        if self._handle is not None:
            os.utime(self._handle, (0, 0))  # Says that this beat was the last.
            os.close(self._handle)
            self._handle = None

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
