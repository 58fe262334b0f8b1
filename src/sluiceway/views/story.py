"""What the page and the exported report tell of a run's steps: when they ran, and what they printed and changed."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from sluiceway.control import workspace
from sluiceway.control.questions import spell
from sluiceway.control.report import spending
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.history import AttemptLog, StepLog
from sluiceway.kernel.records import Finished, Output, Verdicts
from sluiceway.kernel.values import Json, plain
from sluiceway.steps.results import Result
from sluiceway.store.runs import Store
from sluiceway.views import status
from sluiceway.views.status import Status
from sluiceway.views.watch import Look
from sluiceway.views.wording import cost, duration, exposed

MOST_TEXT = 40_000
"""Of one attempt's output, or of one value, this many characters are shown."""
MOST_ATTEMPTS = 20
MOST_DIFF_LINES = 3000

_LONGEST_REST = 0.12


class Span(NamedTuple):
    """One attempt, on the clock."""

    attempt: AttemptLog
    status: Status
    start: float
    end: float


class Bar(NamedTuple):
    """A span on the timeline, in hundredths of its width."""

    span: Span
    left: float
    width: float


class Transcript(NamedTuple):
    """The end of an attempt's output, as (stream, text). It is `cut` if there was more."""

    parts: list[tuple[str, str]]
    cut: bool


class Change(NamedTuple):
    """What became of one file. `lines` are (`added`, `removed`, `hunk` or nothing, text), less `unshown` more."""

    name: str
    added: int
    removed: int
    lines: list[tuple[str, str]]
    unshown: int


class Diff(NamedTuple):
    """`ignored` files have changed too, and their content is not shown. `problem` says why there is no diff.

    It is `masked` if a secret was written to the files.
    """

    changes: Sequence[Change] = ()
    ignored: Sequence[str] = ()
    problem: str = ""
    masked: bool = False


def spans(look: Look, log: StepLog) -> list[Span]:
    """Those of a step's latest attempts."""
    found = []
    for attempt in log.attempts[-MOST_ATTEMPTS:]:
        start, end = attempt.start.at, attempt.end
        if end:
            good = type(end) is Finished and end.status != "failed"
            found.append(Span(attempt, status.SUCCEEDED if good else status.FAILED, start, end.at))
        elif attempt is log.attempts[-1] and (now := look.status_of(log)) is not status.INTERRUPTED:
            found.append(Span(attempt, now, start, look.now))
        else:
            let_go = next((ended.at for ended in look.history.endings if ended.at >= start), start)
            later = log.attempts[attempt.start.attempt :]
            found.append(Span(attempt, status.INTERRUPTED, start, min([let_go, *(it.start.at for it in later[:1])])))
    return found


def timeline(look: Look, logs: Sequence[StepLog]) -> dict[str, list[Bar]]:
    """Each step's bars. A stretch in which nothing worked is shortened, or a night's wait would hide all the work."""
    rows = {log.id: spans(look, log) for log in logs}
    arrivals: Counter[float] = Counter()
    for span in (span for row in rows.values() for span in row):
        works = span.attempt.start.kind not in status.IDLE_KINDS and not span.attempt.parked
        arrivals[span.start] += works
        arrivals[span.end] -= works
    working, stretches = 0, []
    for start, end in pairwise(moments := sorted(arrivals)):
        working += arrivals[start]
        stretches.append((end, end - start, working > 0))
    rest = _LONGEST_REST * sum(length for _, length, busy in stretches if busy) or 1.0
    places, total = dict.fromkeys(moments[:1], 0.0), 0.0
    for end, length, busy in stretches:
        places[end] = total = total + (length if busy else min(length, rest))
    scale = 100 / (total or 1)
    return {
        step: [Bar(it, places[it.start] * scale, (places[it.end] - places[it.start]) * scale) for it in row]
        for step, row in rows.items()
    }


def took(attempts: Iterable[Span]) -> str:
    """Nothing, if all that is known is when an attempt began: a runner that is killed records no end."""
    seconds = [it.end - it.start for it in attempts if it.end > it.start or it.status is not status.INTERRUPTED]
    return duration(sum(seconds)) if seconds else ""


def price(look: Look, span: Span) -> str:
    step = span.attempt.start.step
    calls = [it for it in look.history.spent if it.step == step and span.start <= it.at <= span.end]
    prices = [call.dollars for call in calls if call.dollars is not None]
    return cost(spending(sum(it.tokens_in + it.tokens_out for it in calls), sum(prices), len(calls) - len(prices)))


def transcript(newest_first: Iterable[Output]) -> Transcript:
    parts: list[Output] = []
    room = MOST_TEXT
    for part in newest_first:
        parts.append(part._replace(text=part.text[max(len(part.text) - room, 0) :]))
        if (room := room - len(part.text)) < 0:
            break
    streams = groupby(reversed(parts), lambda part: part.stream)
    texts = [(stream, "".join(part.text for part in group).replace("\r\n", "\n")) for stream, group in streams]
    return Transcript([(stream, text.replace("\r", "\n")) for stream, text in texts if text], room < 0)


def verdicts(log: StepLog) -> Verdicts:
    """Those of a result that no attempt here made, as when it was taken from another run."""
    return log.result.verdicts if log.result and not (log.attempts and log.attempts[-1].end is log.result) else ()


def result(log: StepLog) -> str:
    """What a step gave, unless that is the output which is shown anyway."""
    if not log.result or log.result.value is None or (log.kind == "shell" and log.attempts):
        return ""
    given = Result(log.kind, plain(log.result.value))
    if log.kind == "human":
        return (
            f"{given.value['by'] or 'Someone'} answered {spell(given.value['answer'])}. {given.value['note']}".strip()
        )
    return spelt(given.text if log.kind in ("shell", "agent") else given.value)


def spelt(value: Json) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > MOST_TEXT:
        return f"{text[:MOST_TEXT]}\n… and {len(text) - MOST_TEXT:,} more characters"
    return text if isinstance(value, str) or len(text) < 60 else json.dumps(value, ensure_ascii=False, indent=2)


def has_diff(log: StepLog) -> bool:
    """An agent that is at work has none yet."""
    return log.kind == "human" or (log.kind == "agent" and log.status != "running" and bool(log.attempts or log.result))


def diff(store: Store, run: int, step: str) -> Diff:
    try:
        found = workspace.diff(store, run, step)
    except Refusal as refusal:
        return Diff(problem=refusal.diagnostics[0].message)
    changes, room = [], MOST_DIFF_LINES
    for text in f"\n{found.patch.decode(errors='replace')}".split("\ndiff --git ")[1:]:
        changes.append(change := _change(text, room))
        room -= len(change.lines)
    ignored = [f"{file.path} ({file.status})" for file in found.files if file.ignored]
    return Diff(changes, ignored, masked=found.masked)


def _change(patch: str, room: int) -> Change:
    head, hunk, body = patch.removesuffix("\n").partition("\n@@")
    names, *facts = head.split("\n")
    half = names[len(names) // 2 + 1 :]
    name = half.strip('"')[2:] if names.replace("a/", "b/", 1) == f"{half} {half}" else names
    notes = [("hunk", fact) for fact in facts if not fact.startswith(("index ", "--- ", "+++ "))]
    lines = (hunk[1:] + body).split("\n") if hunk else []
    kinds = [{"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}.get(line[:1], "") for line in lines]
    shown = [(kind, _short(line.removesuffix("\r"))) for kind, line in zip(kinds, lines[: max(room, 0)], strict=False)]
    return Change(exposed(name), kinds.count("added"), kinds.count("removed"), notes + shown, len(lines) - len(shown))


def _short(line: str) -> str:
    return exposed(line[:2000]) + (f" … and {len(line) - 2000:,} more characters" if len(line) > 2000 else "")
