"""The flows that can be run by name. Describing one runs none of its code.

What was read of each file is kept in the store's folder, so only a changed file is read again.
"""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32
lazy import ast
lazy from os import DirEntry

from sluiceway.forms.load import SUFFIXES, identify, load, read_text
from sluiceway.forms.program import Param, Source
from sluiceway.kernel.errors import Refusal
from sluiceway.steps.flow_path import flow_folders
from sluiceway.store.files import replace_file
from sluiceway.store.runs import default_home
lazy from sluiceway.forms.code.survey import survey

MAX_FILES = 200_000
"""Files and folders under one catalog folder."""

_NOT_SEARCHED = ("node_modules", "__pycache__", "site-packages")
_SETTLED_SECONDS = 2.0  # A file can change twice within one tick of its clock.
_BUILDS_GRAPH = re.compile(r"^\s*(from|import)\s+(sluiceway|flowing)\b(?s:.*)\bFlow\(", re.MULTILINE)


class Listing(NamedTuple):
    """A flow or, with an `error`, a file that holds none. `args` is each argument's help by its name."""

    path: str
    name: str = ""
    form: str = ""
    entry: str | None = None
    description: str = ""
    args: Mapping[str, str] = {}
    end_states: Sequence[str] = ()
    error: str = ""

    def document(self) -> dict[str, Any]:
        if self.error:
            return {"path": self.path, "error": self.error}
        described = {"description": self.description} if self.description else {}
        rest = {"path": self.path, "args": dict(self.args), "end_states": list(self.end_states), "form": self.form}
        return {"name": self.name, **described, **rest}


class Catalog(NamedTuple):
    flows: list[Listing]
    broken: list[Listing]

    def document(self, *, broken: bool = False) -> dict[str, Any]:
        shown = {"flows": self.flows, "broken": self.broken} if broken else {"flows": self.flows}
        return {key: [listing.document() for listing in listings] for key, listings in shown.items()}


def read(folders: Sequence[Path]) -> Catalog:
    """The first flow of each name is listed, and later ones count as broken."""
    flows: dict[str, Listing] = {}
    broken = []
    for listing in _listings(folders):
        if listing.error:
            broken.append(listing)
        elif (first := flows.setdefault(listing.name, listing)) is not listing:
            broken.append(listing._replace(error=f"the name `{listing.name}` is taken by {first.path}. Rename one."))
    return Catalog(list(flows.values()), broken)


def find(name: str, env: Mapping[str, str], cwd: Path) -> tuple[Path, str | None] | None:
    """The file and Python entry of the flow with this name.

    Failing that, it is the first file so named, even a broken one: loading that says what is wrong with it.
    """
    namesake = None
    for listing in _listings(flow_folders(env, cwd)):
        if listing.name == name:
            return Path(listing.path), listing.entry
        if namesake is None and os.path.basename(listing.path).rpartition(".")[0] == name:
            namesake = Path(listing.path), None
    return namesake


def _listings(folders: Sequence[Path]) -> Iterator[Listing]:
    seen: set[tuple[int, int]] = set()
    for folder in folders:
        kept = default_home() / "catalog" / f"{crc32(os.fsencode(folder)):08x}.json"
        known: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            known = json.loads(kept.read_bytes())
        now, found, installed = {}, [], os.stat(__file__).st_mtime_ns
        for path, stat in _files(folder, seen):
            stamp = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, installed]
            rows = known[path][1] if path in known and known[path][0] == stamp else _describe(path)
            found += [Listing(*row) for row in rows]
            if stat.st_ctime < time.time() - _SETTLED_SECONDS:
                now[path] = [stamp, rows]
        if now != known:
            with suppress(OSError):  # An agent's sandbox forbids it.
                kept.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
                replace_file(kept, json.dumps(now))
        yield from found


def _files(root: Path, seen: set[tuple[int, int]]) -> list[tuple[str, os.stat_result]]:
    """The files that may hold flows, by suffix and then by path. One that is `seen` under another name is left out."""
    files, folders, count = [], [str(root)], 0
    while folders:
        entries: list[DirEntry[str]] = []
        with suppress(OSError), os.scandir(folders.pop()) as listed:
            entries = sorted(listed, key=lambda entry: (entry.is_symlink(), entry.name))
        if (count := count + len(entries)) > MAX_FILES:
            message = f"{root} holds more than the limit of {MAX_FILES:,} files. Set FLOW_PATH to your flows' folders."
            raise Refusal.of("invalid_invocation", message)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in (*_NOT_SEARCHED, "flows.json"):
                continue
            with suppress(OSError):
                if entry.is_dir() or (entry.name.endswith(SUFFIXES) and entry.is_file()):
                    stat = entry.stat()
                    if (identity := (stat.st_dev, stat.st_ino)) in seen:
                        continue
                    seen.add(identity)
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        files.append((entry.path, stat))
    return sorted(files, key=lambda file: (SUFFIXES.index(file[0][file[0].rindex(".") :]), file[0].split(os.sep)))


def _describe(path: str) -> list[Listing]:
    """The flows in a file. Data and helper modules have none."""
    try:
        source = Source(Path(path), read_text(Path(path)))
        if source.path.suffix == ".py":
            return _describe_python(source)
        if source.path.suffix == ".json" and not re.search(r'"(steps|flow)"\s*:', source.text):
            return []
        program = load(source)
    except Refusal as refusal:
        faults = (
            f"line {fault.line}: {fault.message}" if fault.line else fault.message for fault in refusal.diagnostics
        )
        return [Listing(path, error="\n".join(faults))]
    args, ends = _helps(getattr(program, "arguments", program.params)), getattr(program, "end_states", [])
    return [Listing(path, program.name, program.form, None, program.description.strip(), args, ends)]


def _describe_python(source: Source) -> list[Listing]:
    path = str(source.path)
    if identify(source)[0] == "code":
        return [
            Listing(path, it.name, "code", it.entry, it.description, _helps(it.params), []) for it in survey(source)
        ]
    if not _BUILDS_GRAPH.search(source.text):
        return []

    try:
        description = ast.get_docstring(ast.parse(source.text, path)) or ""
    except (SyntaxError, ValueError, RecursionError) as error:
        raise Refusal.of("invalid_spec", f"this is not valid Python: {error}") from None
    return [Listing(path, source.path.stem, "graph", None, description.partition("\n\n")[0], {}, [])]


def _helps(params: Sequence[Param]) -> dict[str, str]:
    return {param.name: param.help for param in params}
