"""Drives a run in this terminal: progress, signals, questions asked on the spot, and the final report."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import click

from sluiceway.cli import console
from sluiceway.cli.progress import progress
from sluiceway.control import awaiting, questions
from sluiceway.control.driver import driver
from sluiceway.control.outcome import Outcome
from sluiceway.control.runner import Held, Runner
from sluiceway.forms.program import Program
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.history import History
from sluiceway.steps.results import as_text
from sluiceway.store.runs import Store
lazy from sluiceway.cli.prompt import prompt
lazy from sluiceway.control.workspace import waiting_for

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def drive_here(
    runner: Runner, run: int, prepare: Callable[[Held], tuple[Program, Sequence[Diagnostic]]], as_json: bool
) -> int:
    """`prepare` is called once the run is ours, and gives its program and any warnings. Gives the exit code."""
    catch_signals()
    driver(runner.store).revive()
    with console.reserved(as_json), _lending_turn(runner.store, run), runner.hold(run) as held:
        program, warnings = prepare(held)
        console.warn(*warnings)
        os.chdir(held.summary.cwd)
        with suppress(KeyboardInterrupt):
            while True:
                with progress(runner.store, run, held.history) as observer:
                    awaiting.drive_in_foreground(runner._replace(observer=observer), held, program)
                if as_json or not ask(runner.store, run, held.history):
                    break
    return report(awaiting.standing(runner.store, run, held.history), as_json, warnings)


def report(result: Outcome, as_json: bool, warnings: Sequence[Diagnostic] = ()) -> int:
    document = result.document
    console.warn(*result.diagnostics)
    if as_json:
        found = [*document["diagnostics"], *(warning.as_json() for warning in warnings)]
        console.emit({**document, "command": click.get_current_context().info_name, "diagnostics": found})
    elif document["value"] is not None:
        text = as_text(document["value"])
        print((console.clean(text) if sys.stdout.isatty() else text).removesuffix("\n"), flush=True)
    return result.exit_code


def _lending_turn(store: Store, run: int) -> AbstractContextManager[None]:
    """An agent that blocks on this command lets the run's own agents write meanwhile."""
    if "FLOW_STEP" not in os.environ:
        return nullcontext()

    return waiting_for(store, [run])


def catch_signals() -> None:
    """Make a KeyboardInterrupt of each way of being told to end."""
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN or number is signal.SIGINT:  # `nohup` means it.
            signal.signal(number, _interrupt)


def _interrupt(*_: object) -> None:
    """Only the first signal counts, so that a second cannot leave processes half stopped."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def ask(store: Store, run: int, history: History) -> bool:
    """Put the first open question to the person at the terminal. Whether there is now a reason to go on."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False

    ended, asked = history.ended, questions.open_questions(store, store.summary(run), history)
    if not (asked and ended and ended.verdict == "needs_human"):
        return False
    news = history.messages[-1].number if history.messages else 0
    while (text := prompt(asked[0], ended.ready_at, lambda: bool(store.inbox(run, news)))) is not None:
        if not text:
            return True
        try:
            reply, _, note = text.partition(":") if text not in asked[0].question.choices else (text, "", "")
            questions.answer(store, asked[0], reply, by=questions.actor(), note=note.strip())
        except Refusal as refusal:
            console.warn(*refusal.diagnostics)
        else:
            return True
    return False
