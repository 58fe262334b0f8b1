"""Follows a use of a name into the object that it names, to find the part that counts.

The only user code that runs here is that of a module which was imported lazily.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from types import FunctionType, LazyImportType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from sluiceway.forms.python.project import Project
from sluiceway.forms.python.uses import ANY, LABELS, Hop, Use

MISSING = "<missing>"
WRITTEN = "<only written to>"

_DICTS = frozenset({dict, frozendict, defaultdict, OrderedDict, Counter})
_SEQUENCES = frozenset({list, tuple, deque})
SINKS = _DICTS | _SEQUENCES | {set, bytearray, str, int, float, bool, type(None)}
_UNKNOWN = sentinel("_UNKNOWN")


def loaded(value: Any) -> Any:
    """What a lazy import stands for, so that a key does not depend on whether anything has used it yet."""
    if type(value) is not LazyImportType:
        return value
    try:
        return value.resolve()
    except Exception:  # The code may never need it. If it does, it fails with this error.
        return MISSING


def contents_of(module: ModuleType) -> dict[str, Any]:
    """A module's globals. After `lazy import package.part`, the part is among them only once it has been asked for."""
    for package, _, part in [name.rpartition(".") for name in sorted(sys.lazy_modules)]:
        if package == module.__name__:
            with suppress(Exception):
                getattr(module, part)
    return vars(module)


def reached(value: Any, use: Use, project: Project) -> Any:
    """The part of `value` that can change the outcome of a use."""
    for at, hop in enumerate(use.path):
        if (part := _hop(value, hop, project)) is _UNKNOWN or part is MISSING:
            if use.writes and _only_written(value, use.path[at:], use.writes, project):
                return WRITTEN
            # An item that is missing from a defaultdict or a Counter is made by it, so that counts whole.
            return MISSING if part is MISSING and (type(value) in (dict, frozendict) or hop[0] == ".") else value
        value = part
    if use.writes is None:
        return value
    if _only_written(value, (), use.writes, project):
        return WRITTEN
    method = _attribute(value, use.writes, project) if use.writes.isidentifier() else _UNKNOWN
    return value if method is _UNKNOWN else method


def _hop(value: Any, hop: Hop, project: Project) -> Any:
    how, key = hop
    if how == ".":
        return _attribute(value, key, project)
    if hop != ANY and type(value) in _DICTS:
        return value.get(key, MISSING)
    if how == "[]" and type(value) in _SEQUENCES and type(key) is int and key < len(value):
        return value[key]
    return _UNKNOWN


def _attribute(value: Any, name: str, project: Project) -> Any:
    cls = type(value)
    if cls is ModuleType:
        return _global(value, name, project)
    if cls is FunctionType and name in vars(value):
        return vars(value)[name]
    if name in LABELS and (cls is FunctionType or isinstance(value, type)):
        return getattr(value, name)
    if name == "__subclasses__" and isinstance(value, type):
        return value, type.__subclasses__(value)
    if name == "name" and hasattr(cls, "_fingerprinted"):
        return _fields(value).get(name, _UNKNOWN)
    if isinstance(value, type) or isinstance(_declared(cls, "__getattribute__"), FunctionType):
        return _UNKNOWN
    declared = _declared(cls, name)
    if isinstance(declared, MemberDescriptorType):
        return getattr(value, name, MISSING) if project.owns(cls.__module__) else _UNKNOWN
    if hasattr(type(declared), "__set__"):
        return _UNKNOWN
    if name in (fields := _fields(value)) and (project.owns(cls.__module__) or cls.__name__.endswith("Namespace")):
        return fields[name]
    if isinstance(declared, FunctionType) and project.wrote(declared):
        return MethodType(declared, value)
    return _UNKNOWN


def _global(module: ModuleType, name: str, project: Project) -> Any:
    """Of a library's module, only what the user has put there counts."""
    if project.owns(module.__name__):
        names = vars(module) if name in vars(module) else contents_of(module)
        return loaded(names.get(name, _UNKNOWN if "__getattr__" in names else MISSING))
    found = vars(module).get(name)
    if module is sys and name == "argv":
        return ["", *sys.argv[1:]]  # How the script's own path was typed changes nothing.
    return found if type(found) is FunctionType and project.wrote(found) else _UNKNOWN


def _declared(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _fields(value: object) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _only_written(value: Any, path: tuple[Hop, ...], writes: str, project: Project) -> bool:
    """Whether the write lands in a plain container or field, where no code of anyone's can act on what is there."""
    cls = type(value)
    if path:
        if path[0] == ANY and cls in _DICTS | _SEQUENCES:
            parts = list(value.values() if cls in _DICTS else value)
        elif (part := _hop(value, path[0], project)) is _UNKNOWN:
            held = _declared(value, path[0][1]) if isinstance(value, type) and path[0][0] == "." else None
            return held is not None and type(held) in SINKS and _only_written(held, path[1:], writes, project)
        else:
            parts = [] if part is MISSING else [part]
        return all(_only_written(part, path[1:], writes, project) for part in parts)
    if writes.startswith("."):
        hooked = isinstance(_declared(cls, "__setattr__"), FunctionType)
        return not hooked and not isinstance(_declared(cls, writes[1:]), property)
    return cls in SINKS or cls.__module__ in ("queue", "_queue") or cls.__name__ in ("StringIO", "BytesIO")
