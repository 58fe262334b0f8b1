"""Lines that are kept up to date below whatever else is written to the terminal.

A flow's own Python, and the programs that it starts, print to that terminal too. So the cursor never leaves the place
where they left it: the footer is drawn below, and taking it away cannot erase a word of theirs. rich's `Live` erases
upward, and sends what is printed through its own markup and wrapping.
"""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

_ERASE_BELOW, _SAVE, _RESTORE, _DOWN = "\x1b[J", "\x1b7", "\x1b8", "\x1bD"


class Footer:
    def __init__(self) -> None:
        self._begin()
        os.register_at_fork(after_in_child=self._begin)  # The painter may hold the lock, and is not in the child.
        self._terminal = sys.stderr.fileno()
        self._encoding = sys.stderr.encoding

    def _begin(self) -> None:
        self.lock = threading.RLock()
        self._shown = False

    def draw(self, text: str) -> None:
        """No line of it may wrap. A job that the shell has put in the background draws nothing."""
        lines = text.split("\n")
        with self.lock, suppress(OSError):
            if self._in_front():
                room = f"{_DOWN * len(lines)}\x1b[{len(lines)}A"  # Scrolls now, so that the saved place stays true.
                self._send(_ERASE_BELOW + room + _SAVE + "".join(f"\r\n{line}" for line in lines) + _RESTORE)
                self._shown = True

    def erase(self) -> None:
        with self.lock, suppress(OSError):
            if self._shown:
                self._shown = False
                self._send(_ERASE_BELOW)

    def _in_front(self) -> bool:
        try:
            return os.tcgetpgrp(self._terminal) == os.getpgrp()
        except OSError:  # It is not our controlling terminal, so no shell shares it with us.
            return True

    def _send(self, text: str) -> None:
        with open(self._terminal, "w", encoding=self._encoding, errors="replace", closefd=False) as terminal:
            terminal.write(text)


class _Above:
    """A stream whose writes come through unchanged, once the footer is out of their way."""

    def __init__(self, stream: IO[str], footer: Footer) -> None:
        self._stream, self._footer = stream, footer

    def write(self, text: str) -> int:
        with self._footer.lock:
            self._footer.erase()
            return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def footer() -> Iterator[Footer]:
    made, streams = Footer(), {name: getattr(sys, name) for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        if stream and stream.isatty():
            setattr(sys, name, _Above(stream, made))
    try:
        yield made
    finally:
        made.erase()
        for name, stream in streams.items():
            setattr(sys, name, stream)
