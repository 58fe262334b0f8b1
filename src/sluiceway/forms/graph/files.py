"""The files that a task declares as its inputs and outputs. They are compared by content, never by time."""

import glob
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence


def survey(patterns: Sequence[str], without: str | None = None) -> dict[str, str]:
    """A hash of each file that the patterns name. A folder stands for all the files in it."""
    paths = (path for pattern in patterns for path in sorted(_files(os.path.expanduser(pattern))))
    left_out = without and os.path.abspath(without)
    return {path: _hash(path) for path in paths if os.path.abspath(path) != left_out}


def absent(patterns: Sequence[str]) -> list[str]:
    """The plain paths that do not exist. A glob may match nothing."""
    return [path for path in patterns if not glob.has_magic(path) and not os.path.exists(os.path.expanduser(path))]


def change(before: Mapping[str, str], patterns: Sequence[str]) -> str | None:
    """How the outputs differ from those that the task left, if they do."""
    now = survey(patterns)
    for path in (*absent(patterns), *before):
        if path not in now and not os.path.isdir(os.path.expanduser(path)):
            return f"its output {path} is missing"
    return next((f"its output {path} has changed" for path in before if before[path] != now.get(path)), None)


def _files(pattern: str) -> Iterator[str]:
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if os.path.isdir(path):
            seen = {os.path.realpath(path)}
            for folder, folders, names in os.walk(path, followlinks=True):
                yield from (os.path.join(folder, name) for name in names)
                inner = {os.path.realpath(os.path.join(folder, name)): name for name in sorted(folders)}
                folders[:] = [name for real, name in inner.items() if real not in seen and name != "__pycache__"]
                seen.update(inner)  # A link may lead back to a folder above it.
        else:
            yield path


def _hash(path: str) -> str:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return "not a file"
    except OSError:
        return os.urandom(16).hex()  # What cannot be read cannot be shown to be unchanged.
