"""Which code is the user's own, and so is read, and which is a library's, and so goes by its name."""

import ast
import os
import sys
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from types import FunctionType
lazy from hashlib import sha256
lazy from importlib.machinery import ModuleSpec, PathFinder
lazy from importlib.util import find_spec
lazy from pathlib import Path

from sluiceway.forms.python import texts
from sluiceway.forms.python.syntax import parse, shape
from sluiceway.forms.python.uses import Import, imports_of
from sluiceway.kernel.digest import digest

_STANDARD = os.path.dirname(os.__file__) + os.sep
_SLUICEWAY = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_unloaded_at: dict[str, int] = {}


@cache
def is_standard(filename: str) -> bool:
    """Whether a file is part of Python or of Sluiceway."""
    return filename.startswith(("<frozen ", _SLUICEWAY)) or (
        filename.startswith(_STANDARD) and not _installed(filename)
    )


@cache
def _installed(filename: str) -> bool:
    if "/site-packages/" in filename or "/dist-packages/" in filename:
        return True
    roots = (os.path.join(os.path.abspath(root), "") for root in sys.path)
    return any(filename[len(root) :].partition("/")[0] in _placed(root) for root in roots if filename.startswith(root))


@cache
def _placed(folder: str) -> frozenset[str]:
    """The packages that an installer has put in some other folder, as `pip install --target` does."""
    names: set[str] = set()
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        if name.endswith(".dist-info") and os.path.isfile(record := os.path.join(folder, name, "RECORD")):
            with open(record, encoding="utf-8") as file:
                names.update(line.partition(",")[0].partition("/")[0] for line in file)
    return frozenset(names)


@lru_cache(maxsize=4096)
def _read(text: bytes, filename: str) -> tuple[str, list[Import]]:
    tree = parse(text, filename)
    return digest("module", shape(tree)), [found for node in ast.walk(tree) for found in imports_of(node)]


def _load_mark(module: str, filename: str) -> str:
    """Text unique to this import of a module, if the file may have been edited since, as in a notebook.

    An import then gives the old code, whose result must not be filed under the new text.
    """
    if (spec := getattr(sys.modules.get(module), "__spec__", None)) is None:
        _unloaded_at[filename] = time.time_ns()
    elif os.stat(filename).st_ctime_ns > _unloaded_at.get(filename, texts.BEGAN):
        return str(vars(spec).setdefault("_sluiceway_mark", os.urandom(8).hex()))
    return ""


def locate(top: str, folders: list[str]) -> ModuleSpec | None:
    """Where a top-level module would be imported from, if some folders were put first on `sys.path`."""
    try:
        return PathFinder.find_spec(top, folders) or find_spec(top)
    except ImportError, ValueError:
        return None


@cache
def package_digest(module: str) -> str | None:
    """Stands for all the Python files of the package that a loaded module is in, unless that is part of Python."""
    filename = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    if filename is None or is_standard(filename):
        return None

    top = Path(filename)
    files = sorted(top.parent.rglob("*.py")) if top.stem == "__init__" else [top]
    return digest("package", [sha256(file.read_bytes()).hexdigest() for file in files])


class Project:
    """All code that is not installed, and the installed `packages` that the flow itself is written in."""

    def __init__(self, packages: Iterable[str]) -> None:
        self._packages = {"__main__", *packages}
        self._owned: dict[tuple[str | None, str | None], bool] = {}

    def owns(self, module: str | None, filename: str | None = None) -> bool:
        if (known := self._owned.get((module, filename))) is None:
            known = self._owned[module, filename] = self._owns(module or "", filename)
        return known

    def wrote(self, fn: FunctionType) -> bool:
        """A function that was generated belongs to the module that it was generated for."""
        filename, scope = fn.__code__.co_filename, fn.__globals__
        generated = filename.startswith("<") and not is_standard(filename)
        return self.owns(scope.get("__name__"), scope.get("__file__", filename) if generated else filename)

    def _owns(self, module: str, filename: str | None) -> bool:
        top = module.partition(".")[0]
        if filename is None:
            scope = getattr(sys.modules.get(module), "__dict__", {})
            filename = scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
        if filename is None:  # A module built into Python, one made by `exec`, or part of a compiled library.
            return top not in sys.stdlib_module_names and (top == module or top not in sys.modules or self.owns(top))
        return not is_standard(filename) and (not _installed(filename) or top in self._packages)

    def imported(self, imports: Iterable[Import], package: str, folders: list[str]) -> dict[str, str]:
        """The project's files that some imports would run, each as a digest. Nothing is imported to find out."""
        found: dict[str, str] = {}
        pending = [(wanted, package) for wanted in imports]
        for wanted, within in pending:
            for name in wanted.modules(within):
                for part, filename in self._files(name, folders):
                    if part not in found:
                        with open(filename, "rb") as file:
                            text, more = _read(file.read(), filename)
                        found[part] = text + _load_mark(part, filename)
                        inside = part if filename.endswith("__init__.py") else part.rpartition(".")[0]
                        pending += [(wanted, inside) for wanted in more]
        return found

    def _files(self, name: str, folders: list[str]) -> Iterable[tuple[str, str]]:
        """The files of a module and of the packages that hold it."""
        so_far, *rest = name.split(".")
        spec = locate(so_far, folders)
        while spec:
            if spec.origin and spec.origin.endswith(".py"):
                if not self.owns(so_far, spec.origin):
                    return
                yield so_far, spec.origin
            if not rest or not spec.submodule_search_locations:
                return
            so_far += f".{rest[0]}"
            spec = PathFinder.find_spec(rest.pop(0), list(spec.submodule_search_locations))
