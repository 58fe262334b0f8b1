"""Copies what a task's body prints, and the traceback of what it raises, into the run's log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sluiceway.forms.python.tracebacks import user_traceback
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.records import Output


class _Log:
    """One attempt's output. It is stored a line at a time, so that no secret is split."""

    def __init__(self, attempt: Attempt) -> None:
        self.open = True
        self._attempt = attempt
        self._partial = {"stdout": "", "stderr": ""}

    def write(self, stream: str, text: str) -> None:
        self._partial[stream] += text
        if "\n" in text:
            ready, self._partial[stream] = self._attempt.run.mask.split(self._partial[stream])
            self._store(stream, ready)

    def close(self) -> None:
        self.open = False  # A body that ran out of time may go on printing.
        for stream, text in self._partial.items():
            self._store(stream, self._attempt.run.mask(text))

    def _store(self, stream: str, text: str) -> None:
        if text:
            self._attempt.run.output(Output(self._attempt.step.id, self._attempt.number, stream, text))


_log: ContextVar[_Log | None] = ContextVar("the attempt that is printing", default=None)


class _Tee:
    def __init__(self, stream: str) -> None:
        self._stream, self._real = stream, getattr(sys, stream)

    def write(self, text: str) -> Any:
        written = self._real.write(text)
        if (log := _log.get()) and log.open:
            log.write(self._stream, text)
        return written

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def tap_streams() -> None:
    """Call this before the script starts, since it may hand `sys.stderr` to a logger."""
    for stream in ("stdout", "stderr"):
        if not isinstance(getattr(sys, stream), _Tee):
            setattr(sys, stream, _Tee(stream))


@contextmanager
def logged(attempt: Attempt) -> Iterator[None]:
    outer = _log.set(log := _Log(attempt))
    try:
        yield
    except Exception as error:
        log.write("stderr", user_traceback(error))
        raise
    finally:
        _log.reset(outer)
        log.close()
