"""The screen of `flow top`."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.cells import cell_len
from rich.live import Live
from rich.text import Text

from sluiceway.cli import console, styles
from sluiceway.cli.progress import can_draw
from sluiceway.control import report
from sluiceway.store.runs import Store
from sluiceway.views.watch import Board, Glance, Watch
from sluiceway.views.wording import duration, one_line

_MOST_STEPS = 6
_PAUSE = 0.25
_UNBOUNDED = 10**6


def top(store: Store, as_json: bool, *, flow: str | None = None, run: int | None = None, recent: float = 3600) -> None:
    """Of all runs, of one flow's, or of one run. Those that ended in the last `recent` seconds count."""
    watch = Watch(store)

    def board() -> Board:
        return watch.board(flow, since=time.time() - recent) if run is None else Board.of([watch.look(run)])

    if as_json:
        needing, going, over, _, notices = board()
        console.emit({"runs": [_document(run) for run in (*needing, *going, *over)], "notices": notices})
    elif not can_draw(sys.stdout):
        console.say(styles.fitted(_lines(watch, board(), 200, _UNBOUNDED), _UNBOUNDED, _UNBOUNDED).plain)
    else:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # The terminal must be put back.
        screen = styles.terminal(sys.stdout)
        with (
            suppress(KeyboardInterrupt),
            _keys() as keys,
            Live(console=screen, screen=True, auto_refresh=False) as live,
        ):
            while True:
                began, (width, height) = time.monotonic(), screen.size
                lines = _lines(watch, board(), width, height)
                lines[0].append("  q quits", "dim")
                live.update(styles.fitted(lines, width, height), refresh=True)
                pause = max(_PAUSE, 4 * (time.monotonic() - began))
                if select.select(keys, [], [], pause)[0] and os.read(keys[0], 1) in (b"q", b"Q", b"\x04", b""):
                    return


@contextmanager
def _keys() -> Iterator[list[int]]:
    """The terminal's input, if there is one, giving each key as it is pressed."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _lines(watch: Watch, board: Board, width: int, height: int) -> list[Text]:
    groups = {"NEEDS YOU": board.needing, "IN PROGRESS": board.going, "ENDED LATELY": board.over}
    runs = [run for group in groups.values() for run in group[:height]]
    names = min(max((cell_len(f"#{run.id} {run.summary.flow}") for run in runs), default=0), max(width // 3, 14))
    needing = Text(f"{len(board.needing):,} for you", "bold yellow") if board.needing else ""
    lines = [styles.spaced(Text("Sluiceway", "bold"), needing, f"{len(board.going):,} in progress")]
    lines += [Text(f"! {one_line(notice)}", "yellow") for notice in board.notices[-_MOST_STEPS:]]
    for title, group in groups.items():
        lines += [Text(), Text(title, "dim")] if group else []
        for run in group:
            lines += _run(watch, run, names, width) if len(lines) <= height else [Text()]
    return lines if runs else [*lines, Text(), Text("Nothing is running. Start a run with `flow start FLOW`.", "dim")]


def _run(watch: Watch, run: Glance, names: int, width: int) -> Iterator[Text]:
    word = styles.column(run.status.word, 11, styles.COLOURS[run.status.tone]) if width >= 60 else ""
    name, clock = (
        styles.column(f"#{run.id} {run.summary.flow}", names, "bold"),
        Text(f"{(duration if run.summary.over else styles.clock)(run.seconds):>7}", "dim"),
    )
    about = one_line((run.summary.state or "") if run.questions else run.headline)
    yield Text.assemble(
        styles.sign(run.status), " ", styles.spaced(name, word, clock, styles.spending(run, width), about)
    )
    yield from styles.steps(watch, run, width, _MOST_STEPS, "    ")
    for asked in run.questions[:_MOST_STEPS]:
        yield Text(f"      {one_line(asked.command)}", "yellow")


def _document(run: Glance) -> report.Document:
    steps = [it._asdict() | {"status": it.status.word} for it in run.activities()]
    return report.glance(run.store, run.summary) | {"status": run.status.word, "spent": run.spent, "under_way": steps}
