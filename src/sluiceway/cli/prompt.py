"""Asks a question at the terminal, without missing an answer that comes from elsewhere."""

import os
import select
import sys
import time
from collections.abc import Callable

from sluiceway.cli import console
from sluiceway.control.questions import OpenQuestion


def prompt(asked: OpenQuestion, until: float | None, has_news: Callable[[], bool]) -> str | None:
    """The line that was typed; "" if the run has something else to do first; None at the end of input."""
    to = f" (for {asked.question.to})" if asked.question.to else ""
    console.tell(f"\n{asked.question.text}{to}")
    while True:
        choices = "/".join(asked.question.choices or ("yes", "no"))
        print(console.clean(f"[{choices}, or ANSWER: a note] "), end="", file=sys.stderr, flush=True)
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            if has_news() or (until is not None and until <= time.time()):
                console.tell("")
                return ""
        if not (line := os.read(sys.stdin.fileno(), 4096)):
            console.tell("")
            return None
        if text := os.fsdecode(line).strip():
            return text
