"""A run's progress in a terminal: a line for each thing that has happened, above a footer of what is under way."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.style import Style
from rich.text import Text

from sluiceway.cli import styles
from sluiceway.cli.footer import Footer, footer
from sluiceway.kernel import records as r
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Store
from sluiceway.views import status
from sluiceway.views.watch import Watch
from sluiceway.views.wording import clean, cost, duration, one_line

_PAUSE = 0.12
_MOST_STEPS = 10

Piece = tuple[str, str]
"""Text, and its style."""


@contextmanager
def live(store: Store, run: int) -> Iterator[Callable[[int, r.Record | r.Output], None]]:
    """An observer, like that of `progress`."""
    watch, over, plain = Watch(store), threading.Event(), bool(os.environ.get("NO_COLOR"))

    with footer() as below:
        stream = sys.stderr

        def tell(*pieces: Piece) -> None:
            """Rendering a `Text` would take longer than a quick step does."""
            line = "".join(clean(text) if plain else Style.parse(style).render(clean(text)) for text, style in pieces)
            with suppress(OSError):
                stream.write(f"{line}\n")

        def observe(source: int, record: r.Record | r.Output) -> None:
            if pieces := _describe(record):
                tell(("  " if source == run else f"    run {source}: ", "dim"), *pieces)

        tell((f"run {run}: {one_line(store.summary(run).flow)}", "bold"))
        painter = threading.Thread(target=_paint, args=(watch, run, below, over), daemon=True)
        painter.start()
        try:
            yield observe
        finally:
            over.set()
            painter.join()
        if (look := watch.look(run)).summary.over:
            facts = ", ".join(filter(None, [look.progress, duration(look.seconds), cost(look.spent)]))
            tell(
                (f"{look.status.sign} {look.status.word}", f"bold {styles.COLOURS[look.status.tone]}"),
                (f"  {facts}", "dim"),
            )


def _paint(watch: Watch, run: int, below: Footer, over: threading.Event) -> None:
    """It takes a twentieth of the run's time at most."""
    screen, pause = styles.terminal(sys.stderr), _PAUSE
    while not over.wait(pause):
        began, (width, height) = time.thread_time(), screen.size
        with suppress(Refusal, StoreError):  # The runner will say what is wrong.
            look = watch.look(run)
            facts = [one_line(look.summary.state or ""), look.progress, duration(max(int(look.seconds), 1))]
            total = styles.spaced(Text(" · ".join(filter(None, facts)), "dim"), styles.spending(look, width))
            room = max(min(height // 2, 2 * _MOST_STEPS), 1)
            lines = [*styles.steps(watch, look, width, _MOST_STEPS)]
            text = Text("\n").join(
                [styles.fitted(part, width - 1, room) for part in (lines, [Text("  ") + total]) if part]
            )
            with screen.capture() as drawn:
                screen.print(text, end="", soft_wrap=True)
            below.draw(drawn.get())
        pause = max(_PAUSE, 20 * (time.thread_time() - began))


def _describe(record: r.Record | r.Output) -> list[Piece]:
    def line(sign: str, style: str, name: str, *remarks: str) -> list[Piece]:
        return [(f"{sign} ", style), (one_line(name), "none"), ("".join(f"  {it}" for it in remarks if it), "dim")]

    match record:
        case r.Started(step=step, why=why) if why:
            return line("↻", "dim", step, f"runs again, because {one_line(why)}")
        case r.Reused(steps=steps):
            return line(status.SUCCEEDED.sign, "dim", ", ".join(steps), "reused")
        case r.Retried(step=step, message=message):
            return line("↻", "yellow", step, one_line(message, 120))
        case r.Finished(step=step, status=word, kind=kind, seconds=seconds, verdicts=verdicts, message=message):
            it = {"succeeded": status.SUCCEEDED, "failed": status.FAILED, "skipped": status.SKIPPED}[word]
            gates = " ".join(f"{'✓' if passed else '✗'} {gate}" for gate, passed, _ in verdicts)
            took = word if it is status.SKIPPED else duration(seconds) * (kind not in status.IDLE_KINDS)
            return line(it.sign, styles.COLOURS[it.tone], step, took, gates, one_line(message.partition("\n")[0]))
        case r.Marked(name="state", value=state):
            return line("→", "cyan", state)
        case r.Output(step=step, stream="notice", text=text):
            return line("!", "yellow", step, text.strip())
    return []
