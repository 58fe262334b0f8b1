"""Runs and their steps as lines for a terminal. All text goes in as `Text`, so that none is taken for rich's markup."""

import os
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sluiceway.kernel.errors import Refusal
from sluiceway.views.status import RUNNING, Status
from sluiceway.views.watch import Glance, Watch
from sluiceway.views.wording import duration, one_line

COLOURS = {"good": "green", "bad": "red", "busy": "cyan", "urgent": "yellow", "patient": "blue", "quiet": "dim"}

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_METER = 10


def terminal(stream: IO[str]) -> Console:
    """With NO_COLOR there is no bold or faint either."""
    return Console(file=stream, color_system=None if os.environ.get("NO_COLOR") else "auto")


def sign(status: Status) -> Text:
    turning = _SPINNER[int(time.monotonic() * 8) % len(_SPINNER)]
    return Text(turning if status is RUNNING else status.sign, COLOURS[status.tone])


def clock(seconds: float) -> str:
    """In whole seconds, as finer digits would only flicker."""
    return f"{max(int(seconds), 0)}s" if seconds < 60 else duration(seconds)


def spaced(*parts: Text | str) -> Text:
    return Text("  ").join(Text(part) if isinstance(part, str) else part for part in parts if part)


def column(text: str, width: int, style: str = "") -> Text:
    cell = Text(one_line(text), style)
    cell.truncate(width, overflow="ellipsis", pad=True)
    return cell


def spending(run: Glance, width: int) -> Text:
    """Against the nearest limit, if the run has a budget."""
    if not (meter := max(run.meters(), key=lambda it: it.share, default=None)):
        return Text(run.price)
    colour = "red" if meter.share >= 1 else "yellow" if meter.share > 0.8 else "cyan"
    full = round(meter.share * _METER)
    bar = Text.assemble(("━" * full, colour), ("─" * (_METER - full), "dim"), " ")
    return Text.assemble(bar if width >= 70 else "", meter.text)


def steps(watch: Watch, run: Glance, width: int, most: int, indent: str = "  ") -> Iterator[Text]:
    """A line for each step that is under way, and below it those of its child."""
    activities = list(islice(rest := run.activities(), most))
    names = min(max((cell_len(it.step) for it in activities), default=0), max(width // 3, 8))
    for it in activities:
        age, attempt = Text(f"{clock(it.seconds):>3}", "dim"), Text(it.attempt, "yellow")
        note = Text(it.note or (f"run {it.child}" if it.child else ""), "" if it.status.tone == "urgent" else "dim")
        yield Text.assemble(indent, sign(it.status), " ", spaced(column(it.step, names), age, attempt, note))
        try:
            yield from steps(watch, watch.look(it.child), width, most, f"{indent}  ") if it.child else ()
        except Refusal:  # The child has been deleted.
            continue
    if next(rest, None):
        yield Text(f"{indent}  and more", "dim")


def fitted(lines: Sequence[Text], width: int, height: int) -> Text:
    """No line wraps, and the last says how many did not fit."""
    if len(lines) > height:
        lines = [*lines[: height - 1], Text(f"  and {len(lines) - height + 1:,} more lines", "dim")]
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join(lines)
