"""The code that goes with a flow to a worker: the flows, modules and scripts that it names, and that those name.

Data never goes this way. A file that is only read, such as a key or a settings file, is the workspace's.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sluiceway.control.kept import Secrets
from sluiceway.forms.load import SUFFIXES
from sluiceway.forms.program import Source
from sluiceway.kernel.errors import Refusal

MAX_BYTES = 16 * 2**20

_PATH = re.compile(r"(?<![\w./~-])[\w.-][\w./-]{0,300}")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_FLOW = re.compile(r'^(steps|flow):|"steps"\s*:', re.MULTILINE)


def gather(source: Source, cwd: Path, secrets: Secrets) -> dict[str, tuple[str, bool]]:
    """Each file's sealed text, and whether it is executable, by its path."""
    found, size = {source.path: _code(source.path) or source.text}, 0
    for path in (pending := [source.path]):
        for named in _named(path, found[path], cwd):
            if named not in found and (text := _code(named)) is not None:
                found[named] = text
                pending.append(named)
                if (size := size + len(text)) > MAX_BYTES:
                    message = f"the code that it names is larger than the limit of {MAX_BYTES >> 20} MiB."
                    raise Refusal.of("input_too_large", f"{message} Install it on the workers.", file=str(source.path))
    return {str(path): (secrets.seal(text), os.access(path, os.X_OK)) for path, text in found.items()}


def _named(path: Path, text: str, cwd: Path) -> Iterator[Path]:
    folders = {path.parent, cwd}
    for word in set(_PATH.findall(text)):
        if "." in word or "/" in word:
            yield from (Path(os.path.normpath(folder / word)) for folder in folders)
    for imported in _IMPORT.findall(text) if path.suffix == ".py" else ():
        for name in re.findall(r"\w+", " ".join(imported)):
            for folder in folders:
                yield folder / f"{name}.py"
                yield from (folder / name).rglob("*.py")


def _code(path: Path) -> str | None:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        text = path.read_bytes().decode()
    except OSError, ValueError:
        return None
    is_flow = path.suffix in SUFFIXES and _FLOW.search(text.removeprefix("\ufeff"))
    is_module = path.resolve().suffix == ".py"  # An agent could link such a name to a file that it may not read.
    return text if is_flow or is_module or text.startswith("#!") else None
