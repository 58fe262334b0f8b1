"""Runs one subprocess for an attempt: feeds it, records what it prints, and never leaves it behind on a failure."""

import codecs
import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Retryable, StepError, StepTimeout
from sluiceway.steps import ownership
from sluiceway.steps.results import to_bytes
from sluiceway.steps.transcript import Transcript

MAX_OUTPUT = 256 * 2**20
"""Bytes that one stream of one process may carry."""

_TICK = 0.05
_DRAIN_SECONDS = 0.25  # How long to go on reading once the process has gone and something else holds its pipes.
_Decoder = codecs.getincrementaldecoder("utf-8")


class Exit(NamedTuple):
    """`code` is negative for a signal. Bytes that are not UTF-8 are kept in the text, for `to_bytes` to give back."""

    code: int
    stdout: str
    stderr: str


class Feed:
    """What a process is still to be sent. In a dialogue `on_line` adds to it, and says when it has `ended`."""

    def __init__(self, data: bytes = b"", *, ended: bool = True) -> None:
        self.unsent = bytearray(data)
        self.ended = ended


def run_process(
    attempt: Attempt,
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes | Feed = b"",
    timeout: float | None = None,
    on_timeout: Retryable = "never",
    on_line: Callable[[str], None] | None = None,
    on_tick: Callable[[], None] | None = None,
    streams: tuple[str, str] = ("stdout", "stderr"),
) -> Exit:
    """Run a program to its end. What it leaves running in the background lives until the step runs again.

    `on_line` takes each line of stdout, which is then neither logged nor returned. `on_tick` is called many times a
    second. Either may raise to stop the process. `streams` are the names under which its output is logged.
    """
    if attempt.number > 1 and "process" not in attempt.log.attempts[-1].notes:
        ownership.stop_processes(attempt.run, [attempt.step.id])
    process = _spawn(attempt, argv, cwd, env, bool(stdin))
    out = _Lines(on_line) if on_line else _Text(Transcript(attempt, streams[0]))
    err = _Text(Transcript(attempt, streams[1]))
    began = time.monotonic()

    def tick() -> None:
        attempt.run.check()
        if timeout is not None and time.monotonic() - began > timeout:
            raise StepTimeout(timeout, on_timeout)
        out.tick()
        err.tick()
        if on_tick:
            on_tick()

    try:
        ownership.claim(attempt, process.pid)
        _pump(process, stdin if isinstance(stdin, Feed) else Feed(stdin), out, err, tick)
        out.take(b"")
        err.take(b"")
    except BaseException:
        ownership.stop_processes(attempt.run, [attempt.step.id])
        process.kill()
        process.wait()
        raise
    finally:
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            pipe.close()
        stdout, stderr = out.close(), err.close()
    return Exit(process.returncode, stdout, stderr)


def _spawn(
    attempt: Attempt, argv: Sequence[str], cwd: Path, env: Mapping[str, str], fed: bool
) -> subprocess.Popen[bytes]:
    attempt.run.flush()  # Whoever resumes must know that this attempt began.
    try:
        return subprocess.Popen(
            list(map(to_bytes, argv)),
            bufsize=0,
            cwd=cwd,
            env={name: to_bytes(value) for name, value in {**env, **ownership.mark(attempt)}.items()},
            stdin=subprocess.PIPE if fed else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise StepError("worker_error", f"cannot start {argv[0]} in {cwd}: {error}") from error


class _Reader:
    def __init__(self) -> None:
        self._decoder = _Decoder("surrogateescape")
        self._parts: list[str] = []
        self._size = 0

    def take(self, data: bytes) -> None:
        """Empty data is the end of the stream."""
        self._size += len(data)
        if self._size > MAX_OUTPUT:
            raise StepError("worker_error", f"it printed more than {MAX_OUTPUT >> 20} MiB. Write that to a file.")
        self._read(self._decoder.decode(data, final=not data), final=not data)

    def _read(self, text: str, final: bool) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        pass

    def close(self) -> str:
        return ""


class _Text(_Reader):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript

    def _read(self, text: str, final: bool) -> None:
        self._parts.append(text)
        self._transcript.write(text)

    def tick(self) -> None:
        self._transcript.tick()

    def close(self) -> str:
        self._transcript.close()
        return "".join(self._parts)


class _Lines(_Reader):
    def __init__(self, on_line: Callable[[str], None]) -> None:
        super().__init__()
        self._on_line = on_line

    def _read(self, text: str, final: bool) -> None:
        *ended, rest = text.split("\n")
        for piece in ended:
            line, self._parts = "".join([*self._parts, piece, "\n"]), []
            self._on_line(line)
        self._parts.append(rest)
        if final and (line := "".join(self._parts)):
            self._on_line(line)


def _pump(process: subprocess.Popen[bytes], feed: Feed, out: _Reader, err: _Reader, tick: Callable[[], None]) -> None:
    assert process.stdout and process.stderr
    stdin = process.stdin
    give_up = float("inf")
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, out)
        pipes.register(process.stderr, selectors.EVENT_READ, err)
        if stdin:
            os.set_blocking(stdin.fileno(), False)
        while pipes.get_map() and time.monotonic() < give_up:
            if stdin and not stdin.closed and stdin not in pipes.get_map():
                if feed.unsent:
                    pipes.register(stdin, selectors.EVENT_WRITE)
                elif feed.ended:
                    stdin.close()
            for key, _ in pipes.select(_TICK):
                if key.data and (data := os.read(key.fd, 2**20)):
                    key.data.take(data)
                elif key.data or not _send(key.fd, feed.unsent):
                    pipes.unregister(key.fd)
            tick()
            if process.poll() is not None:
                give_up = min(give_up, time.monotonic() + _DRAIN_SECONDS)
        for key, _ in pipes.select(0):  # The last of what the process itself printed, however late we come to it.
            if key.data and (data := os.read(key.fd, 2**20)):
                key.data.take(data)
        for key in pipes.get_map().values():
            if key.data:
                threading.Thread(target=_discard, args=(os.fdopen(os.dup(key.fd), "rb", 0),), daemon=True).start()
    if stdin:
        stdin.close()
    pause = 1e-5
    while process.poll() is None:
        tick()
        time.sleep(pause := min(_TICK, pause * 2))


def _send(fd: int, unsent: bytearray) -> bool:
    """Whether any is left."""
    try:
        del unsent[: os.write(fd, unsent)]
    except BrokenPipeError:
        unsent.clear()
    return bool(unsent)


def _discard(pipe: IO[bytes]) -> None:
    """Keep a background process, such as a server, from blocking on a full pipe."""
    with pipe:
        while pipe.read(2**16):
            pass
