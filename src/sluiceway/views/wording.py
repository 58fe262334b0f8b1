"""Short phrases that every view shares, and the rule that keeps control codes out of them."""

import re
from collections.abc import Mapping
from typing import Any

_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROLS = re.compile(_ESCAPE_SEQUENCE + r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def clean(text: str) -> str:
    return _CONTROLS.sub("", text)


def exposed(text: str) -> str:
    """With its control codes spelt out, for text that someone is to approve."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, length: int = 200) -> str:
    line = " ".join(clean(text[: 8 * length]).split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def opening(text: str) -> str:
    """Its first paragraph, in one line."""
    first, _, rest = text.strip().partition("\n\n")
    return one_line(first + " …" * bool(rest))


def gist(message: str) -> str:
    """A failure in one line. A command's evidence, like a traceback, has its conclusion at the end."""
    first, _, rest = message.strip().partition("\n")
    last = one_line(rest.rpartition("\n")[2])
    return last if first.startswith("Traceback") else f"{one_line(first, 100)} … {last}" if last else one_line(first)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def standing(run: Mapping[str, Any]) -> str:
    """The phase, with the verdict where that adds to it."""
    phase, verdict = run["phase"], run["verdict"]
    return f"{phase} ({verdict})" if verdict and phase == "finished" else str(phase)


def dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def cost(spent: Mapping[str, Any]) -> str:
    """Empty if no model was called. A cost that is unknown never reads as nothing."""
    if not (spent["tokens"] or spent["dollars"] or spent["unmetered"]):
        return ""
    if spent["dollars"] is None:
        return f"{spent['tokens']:,} tokens, unmetered"
    return f"{spent['tokens']:,} tokens, {dollars(spent['dollars'])}" + " and some unmetered" * bool(spent["unmetered"])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0) * 1000:.0f}ms" if seconds < 0.9995 else f"{seconds:.{int(seconds < 10)}f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if minutes < 60:
        return f"{minutes}m {int(seconds % 60):02}s"
    return f"{hours}h {minutes % 60:02}m" if hours < 48 else f"{hours // 24}d {hours % 24}h"


def ago(seconds: float) -> str:
    return "just now" if seconds < 60 else f"{duration(seconds).partition(' ')[0]} ago"
