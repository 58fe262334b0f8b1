"""`flow run` in a cluster: a worker drives the run, and this terminal shows it as if it were here."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from sluiceway.cli import console
from sluiceway.cli.foreground import ask, catch_signals, report
from sluiceway.cli.progress import progress
from sluiceway.control import awaiting, orders, resuming, starting
from sluiceway.control.kept import kept_settings
from sluiceway.control.outcome import outcome
from sluiceway.control.runner import Busy, Launch, Runner
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.records import Noted, Output, Record
from sluiceway.store.runs import Store


def run_on_workers(runner: Runner, launch: Launch, as_json: bool) -> int:
    launch = launch._replace(settings=launch.settings._replace(followed=True))
    warnings = runner.approve(launch.program, launch.cwd, launch.settings)
    console.warn(*warnings)
    return _follow(_Tail(runner.store, starting.start(runner, launch).id), as_json, warnings)


def is_followed(store: Store, run: int) -> bool:
    began = store.recent(run).began
    return bool(began and kept_settings(began).followed)


def resume_on_workers(runner: Runner, run: int, changes: resuming.Changes, as_json: bool) -> int:
    tail = _Tail(runner.store, run)
    tail.read(lambda *_: None)
    try:
        with console.reserved(as_json):
            warnings = resuming.resume_in_background(runner, run, changes)
    except Busy:  # An answer has woken it already.
        if any(changes):
            raise
        warnings = []
    console.warn(*warnings)
    return _follow(tail, as_json, warnings)


class _Tail:
    """Reads on in the journals of a run and of the children that it drives."""

    def __init__(self, store: Store, run: int) -> None:
        self.store, self.run = store, run
        self._places = {run: (0, 0)}

    def read(self, observer: Callable[[int, Record | Output], None]) -> None:
        for run in (runs := list(self._places)):
            commit, part = self._places[run]
            records, commit = self.store.records_from(run, commit)
            for record in records:
                observer(run, record)
                if isinstance(record, Noted) and record.name == "child" and record.value not in self._places:
                    self._places[record.value] = (0, 0)
                    runs.append(record.value)
            for part, output in self.store.output(run, None, part):  # noqa: B007, B020
                observer(run, output)
            self._places[run] = commit, part


def _follow(tail: _Tail, as_json: bool, warnings: Sequence[Diagnostic]) -> int:
    store, run = tail.store, tail.run
    catch_signals()
    with suppress(KeyboardInterrupt):
        while True:
            with progress(store, run) as observer:
                try:
                    awaiting.wait(store, [run], tick=lambda: tail.read(observer))
                except KeyboardInterrupt:
                    with suppress(Refusal):  # It has just ended.
                        orders.interrupt(store, run)
                    raise
                tail.read(observer)
            if as_json or not ask(store, run, store.history(run)):
                break
    return report(outcome(store, run), as_json, warnings)
