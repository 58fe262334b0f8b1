"""Agents take turns at a working tree, across all runs of a store. Those that only read may share one.

Each holds or awaits its turn through a ticket: a file that stays locked while its process lives.
"""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sluiceway.kernel.digest import to_json
from sluiceway.kernel.run import Run
from sluiceway.steps.ownership import stop_processes
from sluiceway.store.locks import FileLock
from sluiceway.store.runs import Store

_POLL_SECONDS = 0.05
_freed = threading.Condition()  # Within one process a turn is handed on at once.


class Ticket(NamedTuple):
    """`line` is the run and its ancestors. `alone` keeps a claim on `root` from reaching the folders inside it.

    A ticket with no `root` is a loan of its step's turn, to the run's descendants and to the runs in `lent_to`.
    """

    line: Sequence[int]
    step: str
    root: str = ""
    writes: bool = True
    alone: bool = False
    lent_to: Sequence[int] = ()
    held: bool = False

    def clashes(self, other: Ticket, home: Path) -> bool:
        if not (self.root and other.root and (self.writes or other.writes)):
            return False
        outer, inner = sorted((self, other), key=lambda ticket: len(ticket.root))
        apart = outer.alone or Path(inner.root).is_relative_to(home) > Path(outer.root).is_relative_to(home)
        return inner.root == outer.root or (not apart and Path(inner.root).is_relative_to(outer.root))

    def lends(self, holder: Ticket, borrower: Ticket) -> bool:
        if self.root or (self.line[0], self.step) != (holder.line[0], holder.step):
            return False
        return self.line[0] in borrower.line[1:] or any(run in self.lent_to for run in borrower.line)


class _Desk:
    def __init__(self, store: Store) -> None:
        self.store, self.home = store, store.home.resolve()
        self.folder = self.home / "locks" / "turns"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.home / "locks" / "desk")

    @contextmanager
    def issue(self, ticket: Ticket) -> Iterator[Path]:
        file = self.folder / f"{time.time_ns()}-{os.urandom(4).hex()}"
        alive = FileLock(file)
        try:
            with self.lock:
                alive.acquire()
                file.write_text(to_json(ticket))
            yield file
        finally:
            with self.lock:
                file.unlink(missing_ok=True)
                alive.release()
            with _freed:
                _freed.notify_all()

    def wait(self, ready: Callable[[dict[Path, Ticket]], bool], check: Callable[[], None]) -> None:
        while True:
            with self.lock:
                if ready(self._tickets()):
                    return
            check()
            with _freed:
                _freed.wait(_POLL_SECONDS)

    def _tickets(self) -> dict[Path, Ticket]:
        tickets = {}
        for file in self.folder.iterdir():
            if FileLock(file).held():
                tickets[file] = Ticket(*json.loads(file.read_text()))
                continue
            with suppress(ValueError):  # Its runner died, and its agent may still be at work.
                if (dead := Ticket(*json.loads(file.read_text()))).held and (run := self.store.get(dead.line[0])):
                    stop_processes(Run(history=self.store.history(run.id), uid=run.uid), [dead.step])
            file.unlink()
        return tickets


@contextmanager
def turn(
    store: Store, ticket: Ticket, check: Callable[[], None], on_wait: Callable[[Ticket], None] = lambda _: None
) -> Iterator[None]:
    """Wait for the turn, first come first served, and hold it. `check` may raise to stop waiting."""
    desk = _Desk(store)
    told = False

    def ready(tickets: dict[Path, Ticket]) -> bool:
        nonlocal told
        rivals = {file: other for file, other in tickets.items() if file != mine and ticket.clashes(other, desk.home)}
        holders = [other for other in rivals.values() if other.held]
        ahead = [other for other in holders if not any(loan.lends(other, ticket) for loan in tickets.values())]
        if len(ahead) == len(holders):  # A borrower goes before those who wait for the lender.
            ahead += [other for file, other in rivals.items() if file < mine and not other.held]
        if not ahead:
            mine.write_text(to_json(ticket._replace(held=True)))
        elif not told:
            told = True
            on_wait(ahead[0])
        return not ahead

    with desk.issue(ticket) as mine:
        desk.wait(ready, check)
        yield


@contextmanager
def lend(store: Store, run: int, step: str, to: Sequence[int] = ()) -> Iterator[None]:
    """Held while a step does nothing but wait for other runs. It has its turn back when this returns."""
    desk, loan = _Desk(store), Ticket([run], step, lent_to=to)

    def returned(tickets: dict[Path, Ticket]) -> bool:
        held = [ticket for ticket in tickets.values() if ticket.held]
        return not any(loan.lends(own, other) and own.clashes(other, desk.home) for own in held for other in held)

    with desk.issue(loan):
        yield
    desk.wait(returned, lambda: None)


def line_of(store: Store, run: int) -> list[int]:
    summary = store.get(run)
    return [run, *(ancestor.id for ancestor in store.ancestors(summary))] if summary else [run]
