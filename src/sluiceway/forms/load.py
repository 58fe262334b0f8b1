"""Reads a flow file, tells its form from its content, and hands it to that form."""

import io
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from sluiceway.forms.program import Program, Source
from sluiceway.kernel.errors import Refusal
lazy from sluiceway.forms.documents import parse

SUFFIXES = (".yaml", ".yml", ".json", ".flow", ".py")
MAX_FILE = 16 * 2**20

_FLOW_DECORATOR = re.compile(r"^\s*@(\w+\.)?flow\b(?!\.)", re.MULTILINE)


def read_text(path: Path, kind: str = "invalid_spec", limit: int = MAX_FILE) -> str:
    """A UTF-8 file's text, without a byte-order mark and with LF line ends. `kind` is that of any refusal."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise Refusal.of(kind, f"it is larger than the limit of {limit >> 20} MiB.", file=str(path))
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except OSError as error:
        raise Refusal.of(kind, f"cannot read it: {error.strerror}.", file=str(path)) from None
    except UnicodeDecodeError:
        raise Refusal.of(kind, "it is not UTF-8 text. Save it as UTF-8.", file=str(path)) from None


def read_source(path: Path, entry: str | None = None) -> Source:
    """A flow file as it is now, with the nearest `flows.json` above it."""
    if path.suffix in (".ts", ".mts", ".js", ".mjs"):
        message = "TypeScript flows do not run here. Write it as a Python code flow: see `flow new code`."
        raise Refusal.of("invalid_spec", message, file=str(path))
    text, path = read_text(path), path.resolve()
    config = next((found for folder in path.parents if (found := folder / "flows.json").is_file()), None)
    return Source(path, text, entry, config, read_text(config, "config_invalid") if config else None)


def identify(source: Source) -> tuple[str, Any]:
    """The form, and the parsed document unless the source is Python. None of the flow's code runs."""
    if source.path.suffix == ".py":
        return "code" if _FLOW_DECORATOR.search(source.text) else "graph", None

    document = parse(source.text, source.path)
    top = document.data if isinstance(document.data, dict) else {}
    return "machine" if "flow" in top or source.path.suffix == ".flow" else "stepfile", document


def load(source: Source) -> Program:
    """Each form is imported only when a file needs it."""
    form, document = identify(source)
    loader = import_module(f"sluiceway.forms.{form}.program").load
    program: Program = loader(source) if document is None else loader(source, document)
    return program
