"""Ends an agent when its runner dies. Left alone it would work on, and spend what no budget counts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sluiceway.steps.ownership import GRACE_SECONDS

# The watcher reads a pipe that only the runner writes, and signals only its own process group, which is the agent's.
# It outlives its own SIGTERM, to kill what has ignored that or was started just after it.
_SCRIPT = f"""\
exec 3<"$0"
end_group() {{ trap '' TERM; kill -TERM 0; trap - TERM; sleep {GRACE_SECONDS:g}; kill -KILL 0; }}
( {{ read -r _ <&3 || end_group; }} >/dev/null 2>&1 & )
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
