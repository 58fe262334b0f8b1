"""Source files as they were when tasks were declared in them. A file can be edited while its old code still runs."""

import os
import sys
import time

BEGAN = time.time_ns()
_stamps: dict[str, tuple[int, int]] = {}
_versions: dict[str, list[bytes | str]] = {}


def remember(filename: str) -> None:
    try:
        status = os.stat(filename)
    except OSError:
        return
    if _stamps.get(filename) != (stamp := (status.st_ctime_ns, status.st_size)):
        _stamps[filename] = stamp
        read(filename)


def read(filename: str) -> None:
    """Take note of what a file holds now. A notebook's cells are not files, but it lists them in `linecache`."""
    text: bytes | str = ""
    if os.path.isfile(filename):
        with open(filename, "rb") as file:
            text = file.read()
    elif linecache := sys.modules.get("linecache"):
        text = "".join(linecache.getlines(filename))
    add(filename, text)


def add(filename: str, text: bytes | str) -> None:
    if text and text not in (known := _versions.setdefault(filename, [])):
        known.append(text)


def versions(filename: str) -> list[bytes | str]:
    """Each text that a file has been seen to hold, newest first."""
    return _versions.get(filename, [])[::-1]
