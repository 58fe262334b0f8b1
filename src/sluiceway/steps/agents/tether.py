"""Ends an agent when its runner dies. Left alone it would work on, and spend what no budget counts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The watcher reads a pipe that only the runner writes, and signals only its own process group, which is the agent's.
_SCRIPT = """\
exec 3<"$0"
( { read -r _ <&3 || kill -TERM 0; } >/dev/null 2>&1 & )
exec "$@" 3<&-
"""


@contextmanager
def tether(folder: Path) -> Iterator[list[str]]:
    """The start of a command line, for a program that is started in a session of its own before this block ends."""
    os.mkfifo(path := folder / "tether", 0o600)
    with open(os.open(path, os.O_RDWR), "wb", 0) as pipe:
        try:
            yield ["/bin/sh", "-c", _SCRIPT, str(path)]
        finally:
            pipe.write(b"\n")
            path.unlink(missing_ok=True)
