"""Results go to stdout, and all else to stderr. No control code from a step's output or a flow's text gets through."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sluiceway.kernel.errors import Diagnostic
from sluiceway.views.wording import clean as clean


def say(text: str) -> None:
    print(clean(text), flush=True)


def emit(document: object) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None), flush=True)


def tell(text: str) -> None:
    """A run does not fail because nobody is listening."""
    with suppress(OSError):
        sys.stderr.write(clean(text) + "\n")
        sys.stderr.flush()


def warn(*diagnostics: Diagnostic) -> None:
    here = ""
    with suppress(OSError):  # The folder may have been deleted.
        here = os.path.join(os.getcwd(), "")
    for diagnostic in diagnostics:
        tell(str(diagnostic._replace(file=diagnostic.file and diagnostic.file.removeprefix(here))))


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [[" ".join(clean(str(cell)).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


@contextmanager
def reserved(wanted: bool = True) -> Iterator[None]:
    """Send what users' Python prints to stderr, so that stdout holds nothing but our JSON."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
