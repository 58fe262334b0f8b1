"""A worker's runner processes. Each is forked from one that has done the importing, and holds one run.

The worker sends each a pulse. A runner whose worker has died or frozen cuts its steps short and lets the run go.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path

from sluiceway.control.attend import PATIENCE, attend
from sluiceway.control.cluster.berth import Berth
from sluiceway.control.runner import Runner
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.run import Run
from sluiceway.store.postgres import SILENCE_SECONDS
from sluiceway.store.runs import default_home
from sluiceway.store.shared import LOAN, open_shared

GO_ON, DRAIN, QUIT = b".", b"d", b"q"

_PULSE_SECONDS = 1.0
_PRELOADED = ["multiprocessing.popen_forkserver", "pkgutil", "psutil", "sluiceway.control.cluster.preload"]


class Runners:
    def __init__(self, loans: Path) -> None:
        self._loans = loans
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        forkserver.ensure_running()
        self._lines: set[Connection] = set()
        self._order = GO_ON

    async def attend(self, run: int) -> int:
        """Give a run a runner. Gives its exit code."""
        loop, exited = asyncio.get_running_loop(), asyncio.Event()
        theirs, ours = self._context.Pipe(duplex=False)
        loan = self._loans / str(run)
        process = self._context.Process(target=_run, args=(run, theirs, loan))
        with ours:
            with theirs:
                process.start()
            os.set_blocking(ours.fileno(), False)  # A frozen runner must not hold up its worker.
            self._lines.add(ours)
            loop.add_reader(process.sentinel, exited.set)
            while not exited.is_set():
                self._send(ours)
                with suppress(TimeoutError):
                    await asyncio.wait_for(exited.wait(), _PULSE_SECONDS)
            loop.remove_reader(process.sentinel)
            self._lines.remove(ours)
        loan.unlink(missing_ok=True)
        process.join()
        code = process.exitcode or 0
        process.close()
        return code

    def order(self, order: bytes) -> None:
        self._order = order
        for line in self._lines:
            self._send(line)

    def _send(self, line: Connection) -> None:
        with suppress(OSError):
            line.send_bytes(self._order)


def _run(run: int, line: Connection, loan: Path) -> None:
    os.environ[LOAN] = str(loan)
    os.setsid()  # Ctrl-C is for the worker.
    os.set_inheritable(line.fileno(), False)
    multiprocessing.set_start_method(None, force=True)  # How we were started is nothing to the flow's own Python.
    leaving, worker = threading.Event(), Run()
    signal.signal(signal.SIGTERM, lambda *_: leaving.set())  # A service manager may signal all of a worker's processes.

    def listen() -> None:
        with suppress(EOFError):
            while line.poll(SILENCE_SECONDS) and (order := line.recv_bytes()) != QUIT:
                if order == DRAIN:
                    leaving.set()
        leaving.set()
        worker.cancel()

    threading.Thread(target=listen, daemon=True).start()
    code = 0
    try:
        store = open_shared(default_home(), os.environ)
        runner = Runner(store, dict(os.environ), patience=PATIENCE, leaving=leaving.is_set)
        attend(runner, run, lambda runner, held: Berth(store, held, runner.env).drive(runner, within=worker))
        store.close()
    except StoreError as error:
        print(f"run {run}: {error}", file=sys.stderr)
        code = 1
    sys.stdout.flush()
    os._exit(code)  # A Python step that was cut short may still be going.
