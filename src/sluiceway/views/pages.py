"""The documents made of the templates: the list of runs, a run's page, and the report that is exported."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sluiceway.control.questions import OpenQuestion
from sluiceway.kernel.history import StepLog
from sluiceway.kernel.records import Output
from sluiceway.kernel.values import plain
from sluiceway.store.runs import Store
from sluiceway.views import graph, status, story
from sluiceway.views.markup import render, require_extra
from sluiceway.views.watch import Look, Watch

WINDOW = 100
"""A page shows this many steps at once."""
MOST_EXPORTED = 500

_PRESSING = (status.NEEDS_YOU, status.FAILED, status.RUNNING, status.INTERRUPTED, status.WAITING)


class Pages:
    """Gives the values for each template. Like a `Watch`, it is for one thread at a time."""

    def __init__(self, store: Store) -> None:
        self.store, self.watch = store, Watch(store)
        self._diff = lru_cache(32)(lambda run, step, _version: story.diff(store, run, step))

    def board(self, flow: str | None, before: int | None) -> dict[str, Any]:
        return {"board": self.watch.board(flow, before=before), "flow": flow, "before": before}

    def run(self, run: int, step: str | None) -> dict[str, Any]:
        """With a step selected: the one asked for, or else the one that most needs a look."""
        look = self.watch.look(run)
        logs, pressing = look.logs, _pressing(look)
        begun = (log for log in reversed(logs) if log.attempts)
        asked_for = [log for log in logs if log.id == step]
        selected = next(iter([*asked_for, *pressing]), None) or next(begun, None) or next(iter(logs), None)
        first = logs.index(selected) // WINDOW * WINDOW if selected else 0

        def transcript(log: StepLog, attempt: int) -> story.Transcript:
            return story.transcript(self.store.last_output(run, log.id, attempt))

        paging = {"selected": selected, "pressing": pressing, "first": first, "WINDOW": WINDOW}
        return self._values(look, logs[first : first + WINDOW], transcript) | paging

    def report(self, run: int) -> dict[str, Any]:
        """Of a very long run, the steps that went wrong and then the latest."""
        look = self.watch.look(run)
        kept = set(list(dict.fromkeys([*_pressing(look), *reversed(look.logs)]))[:MOST_EXPORTED])
        ends: dict[tuple[str, int], deque[Output]] = defaultdict(deque)
        sizes: dict[tuple[str, int], int] = defaultdict(int)
        for _, part in self.store.output(run):
            (end := ends[key := (part.step, part.attempt)]).appendleft(part)
            sizes[key] += len(part.text)
            while sizes[key] - len(end[-1].text) > story.MOST_TEXT:
                sizes[key] -= len(end.pop().text)
        logs = [log for log in look.logs if log in kept]
        return self._values(look, logs, lambda log, attempt: story.transcript(ends[log.id, attempt]))

    def _values(
        self, look: Look, logs: list[StepLog], transcript: Callable[[StepLog, int], story.Transcript]
    ) -> dict[str, Any]:
        ended = look.history.ended
        return {
            "run": look,
            "logs": logs,
            "graph": graph.of_run(look, logs),
            "timeline": story.timeline(look, logs),
            "children": list(self.watch.glances(self.store.children(look.id))),
            "args": plain(look.summary.args),
            "value": story.spelt(plain(ended.value)) if ended and ended.value is not None else "",
            "detail": story.spelt(ended.detail) if ended else "",
            "story": story,
            "transcript": transcript,
            "diff_of": lambda log: self._diff_of(look.id, log),
            "diff_behind": self._diff_behind,
        }

    def _diff_of(self, run: int, log: StepLog) -> story.Diff:
        version = len(log.attempts), log.results, log.status, log.waiting and log.waiting.at
        return self._diff(run, log.id, version) if story.has_diff(log) else story.Diff()

    def _diff_behind(self, asked: OpenQuestion) -> story.Diff:
        log = self.watch.look(asked.run).history.steps.get(asked.question.id)
        return self._diff_of(asked.run, log) if log else story.Diff()


def export_html(store: Store, run: int) -> str:
    require_extra("`--html`")
    return render("report.html", **Pages(store).report(run), link=None, selected=None)


def _pressing(look: Look) -> list[StepLog]:
    unsettled = [(log, look.status_of(log)) for log in look.logs if log.status not in ("succeeded", "skipped")]
    return [log for wanted in _PRESSING for log, found in unsettled if found is wanted]
