"""A run's progress in a terminal: a line for each thing that has happened, above a footer of what is under way."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.text import Text

from sluiceway.cli import styles
from sluiceway.cli.footer import Footer, footer
from sluiceway.kernel import records as r
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Store
from sluiceway.views import status
from sluiceway.views.watch import Glance, Watch
from sluiceway.views.wording import clean, cost, duration, gist, one_line

_PAUSE = 0.12
_MOST_STEPS = 10

Piece = tuple[str, str]
"""Text, and its style."""


class _Line(NamedTuple):
    """A remark is cut to fit the terminal, unless it is wanted `whole`."""

    sign: str
    style: str
    name: str
    remark: str = ""
    whole: bool = False


@contextmanager
def live(store: Store, run: int, title: str) -> Iterator[Callable[[int, r.Record | r.Output], None]]:
    """An observer, like that of `progress`."""
    watch, screen, over = Watch(store), styles.terminal(sys.stderr), threading.Event()
    width, plain = screen.width, screen.color_system is None

    with footer() as below:
        stream = sys.stderr

        def tell(*pieces: Piece) -> None:
            """Rendering a `Text` would take longer than a quick step does."""
            line = "".join(clean(text) if plain else Style.parse(style).render(clean(text)) for text, style in pieces)
            with suppress(OSError):
                stream.write(f"{line}\n")

        def observe(source: int, record: r.Record | r.Output) -> None:
            if line := _describe(record):
                lead = "  " if source == run else f"    run {source}: "
                sign, name, remark = f"{line.sign} ", one_line(line.name), line.remark
                room = max(width - cell_len(lead + sign + name) - 2, 20)
                if not line.whole and cell_len(remark := one_line(remark)) > room:
                    remark = styles.column(remark, room).plain
                tell((lead, "dim"), (sign, line.style), (name, "none"), (remark and f"  {remark}", "dim"))

        if title:
            tell((title, "bold"))
        painter = threading.Thread(target=_paint, args=(watch, run, screen, below, over), daemon=True)
        painter.start()
        try:
            yield observe
        finally:
            over.set()
            painter.join()
        if (ended := Glance(store, store.summary(run))).summary.over:
            word, mark, tone = ended.status
            facts = ", ".join(filter(None, [duration(ended.seconds), cost(ended.spent)]))
            tell((f"{mark} {word}", f"bold {styles.COLOURS[tone]}"), (f"  {facts}", "dim"))


def _paint(watch: Watch, run: int, screen: Console, below: Footer, over: threading.Event) -> None:
    """It takes a twentieth of the run's time at most."""
    pause = _PAUSE
    while not over.wait(pause):
        began, (width, height) = time.thread_time(), screen.size
        with suppress(Refusal, StoreError):  # The runner will say what is wrong.
            look = watch.look(run)
            facts = [one_line(look.summary.state or ""), look.progress, styles.clock(look.seconds)]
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


def _describe(record: r.Record | r.Output) -> _Line | None:
    match record:
        case r.Started(step=step, why=why) if why:
            return _Line("↻", "dim", step, f"runs again, because {why}", whole=True)
        case r.Reused(steps=steps):
            return _Line(status.SUCCEEDED.sign, "dim", ", ".join(steps), "reused")
        case r.Retried(step=step, message=message):
            return _Line("↻", "yellow", step, gist(message))
        case r.Finished(step=step, status=word, kind=kind, seconds=seconds, verdicts=verdicts, message=message):
            it = {"succeeded": status.SUCCEEDED, "failed": status.FAILED, "skipped": status.SKIPPED}[word]
            took = word if it is status.SKIPPED else duration(seconds) * (kind not in status.IDLE_KINDS)
            gates = ", ".join(gate for gate, _, _ in verdicts if gate != "exit_code")
            remarks = [took, gist(message) or (gates and f"passed {gates}")]
            return _Line(it.sign, styles.COLOURS[it.tone], step, " · ".join(filter(None, remarks)))
        case r.Marked(name="state", value=state):
            return _Line("→", "cyan", state)
        case r.Output(step=step, stream="notice", text=text):
            return _Line("!", "yellow", step, text.strip(), whole=True)
    return None
