"""Describes data as JSON that is the same in every process. Code that it holds is listed, to be read afterwards."""

import copyreg
import enum
import io
import itertools
import re
import sys
from _blake2 import blake2b
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS, cached_property, partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    LazyImportType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any
lazy from annotationlib import Format, call_evaluate_function

from sluiceway.forms.python.paths import SINKS, loaded
from sluiceway.forms.python.project import Project
from sluiceway.forms.python.uses import MUTATORS
from sluiceway.kernel import values
from sluiceway.kernel.digest import to_json

SCALARS = frozenset({str, bool, float, type(None)})
CODE = (FunctionType, MethodType, partial, type, ModuleType)
_CONTAINERS = frozenset({list, dict, frozendict, tuple, set, frozenset})
_HANDLE_METHODS = ("close", "acquire", "put", "fileno")
_IMMUTABLE_TYPE = 1 << 8  # A type written in C, whose instances can hold more than their fields.


class Opaque(Exception):
    """A value has contents that cannot be looked at."""


def library_name(module: str | None, name: str) -> str:
    """Private modules are left out, because libraries move things between them."""
    top, *rest = (module or "").split(".")
    return f"{'.'.join([top.lstrip('_'), *(part for part in rest if not part.startswith('_'))])}:{name}"


def exported(method: Any, project: Project) -> str | None:
    """The name of a method that a library offers as a function, as `random.choice` is one of a hidden generator."""
    module, name = type(method.__self__).__module__, getattr(method, "__name__", "")
    offered = getattr(sys.modules.get(module), "__dict__", {}).get(name) is method
    return library_name(module, name) if offered and not project.owns(module) else None


def is_large(value: Any) -> bool:
    """Such data is summed up once, like code, however many tasks reach it."""
    cls = type(value)
    return len(value) >= 32 if cls in _CONTAINERS else cls.__name__ in ("ndarray", "DataFrame", "Series")


class Contents:
    """`code` lists the code that `describe` has met, and the large data inside `root`, if one is given.

    `label` gives something stable to sort a piece of code by.
    """

    def __init__(self, project: Project, label: Callable[[Any], str], root: object = None) -> None:
        self.code: list[Any] = []
        self._project, self._label, self._root = project, label, root
        self._seen: dict[int, tuple[int, object]] = {}
        self._handles = self._depth = 0
        self._holders: dict[int, object] = {}

    def describe(self, value: Any) -> Any:
        cls = type(value)
        if cls is LazyImportType:
            return self.describe(loaded(value))
        if cls in SCALARS:
            return value
        if cls is int:
            return value if value.bit_length() < 64 else ["int", hex(value)]
        if is_large(value) and not self._depth and self._root is not None and value is not self._root:
            return self._mention(value)
        if cls is tuple:
            return ["tuple", self._each(value)]
        if cls is set or cls is frozenset:
            return [cls.__name__, self._each(sorted(value, key=self._order))]
        if issubclass(cls, CODE):
            return self._mention(value)
        if seen := self._seen.get(id(value)):
            return ["again", seen[0]]
        self._seen[id(value)] = len(self._seen), value
        if cls is list:
            return ["list", self._each(value)]
        if cls is dict and self._depth:
            value = _steady(value)
        if cls in (dict, frozendict, MappingProxyType):
            return [cls.__name__, self._each(value), self._each(value.values())]
        if "cython_function" in cls.__name__ or type(cls.__module__) is not str:  # The second is a function's proxy.
            wrapped = getattr(value, "__wrapped__", None)
            return library_name(value.__module__, value.__qualname__) if wrapped is None else self.describe(wrapped)
        if self._project.owns(cls.__module__):
            return ["object", self._mention(cls), self._own(value)]
        return [library_name(cls.__module__, cls.__qualname__), self._library(value)]

    def _each(self, items: Any) -> list[Any]:
        return [item if type(item) in SCALARS else self.describe(item) for item in items]

    def _order(self, item: object) -> str:
        return to_json(item if type(item) is str else Contents(self._project, self._label).describe(item))

    def _mention(self, code: Any) -> Any:
        if seen := self._seen.get(id(code)):
            return ["again", seen[0]]
        self._seen[id(code)] = len(self._seen), code
        self.code.append(code)
        return ["code", self._label(code)]

    def _own(self, value: Any) -> Any:
        """An instance of one of the project's classes: all of its fields, whatever it would give to pickle."""
        if isinstance(value, enum.Enum):
            return [value._name_, self.describe(value._value_)]
        fields = self.describe(_fields(value))
        if isinstance(value, set | frozenset):
            return [fields, self.describe(set(value))]
        built_in = any(base.__flags__ & _IMMUTABLE_TYPE for base in type(value).__mro__[:-1])
        return [fields, self._reduced(value)] if built_in else fields

    def _library(self, value: Any) -> Any:
        cls = type(value)
        if hook := getattr(cls, "_fingerprinted", None):
            return self.describe(hook(value))
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self._each((value.fget, value.fset, value.fdel))
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if isinstance(value, BuiltinFunctionType):
            owner = value.__self__
            unread = isinstance(owner, ModuleType) or (value.__name__ in MUTATORS and type(owner) in SINKS)
            name = library_name(value.__module__, value.__qualname__)
            return exported(value, self._project) or [name, None if unread else self.describe(owner)]
        if cls.__name__ == "TypeAliasType":
            return self.describe(call_evaluate_function(value.evaluate_value, Format.FORWARDREF))
        if cls.__name__ == "ForwardRef":
            return self._each((value.__forward_arg__, value.__extra_names__))
        if cls.__name__ == "ContextVar" and not self._depth:
            with suppress(LookupError):
                return self.describe(value.get())
        if cls.__name__ == "_lru_cache_wrapper":
            return self.describe(value.__wrapped__)
        if isinstance(value, enum.Enum):
            return value._name_ or self.describe(value._value_)
        if cls.__module__ in ("typing", "types") and hasattr(value, "__args__"):
            return self._each((getattr(value, "__origin__", None), value.__args__, getattr(value, "__metadata__", ())))
        if cls in (bytes, bytearray, memoryview):
            return blake2b(bytes(value), digest_size=16).hexdigest()
        if cls is itertools.count:
            return repr(value)
        if cls.__module__ == "itertools":  # These cannot be copied.
            return self._unreadable(value)
        if cls.__module__ in ("threading", "_thread", "logging") or cls.__name__ in ("ContextVar", "_Environ"):
            self._handles += cls.__module__ != "logging"
            return None
        if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
            self._handles += 1
            return path if isinstance(path := getattr(value, "name", None), str) else None
        if cls.__module__ not in ("collections", "numpy") and not hasattr(value, "__dict__"):
            with suppress(values.Unstorable):  # The codec spells paths, dates and the like alike on every version.
                return values.encode(value)
        return self._reduced(value)

    def _unreadable(self, value: Any) -> None:
        """What can be closed or locked is a handle on the outside world, and so is any part of a library's object."""
        self._handles += 1
        is_handle = not isinstance(value, Iterator) and any(hasattr(value, name) for name in _HANDLE_METHODS)
        if isinstance(value, GeneratorType) or not (is_handle or self._depth):
            raise Opaque(f"it uses a {type(value).__name__}, whose contents cannot be read. Make that inside the task")

    def _reduced(self, value: Any) -> Any:
        self._depth += 1
        described = self._open(value)
        self._depth -= 1
        return self._unreadable(value) if described is None else described

    def _open(self, value: Any) -> Any:
        """An object is data if `copy` could rebuild it. If it is or holds a handle, only what it shows counts."""
        if id(value) not in self._holders:
            handles, seen, code = self._handles, len(self._seen), len(self.code)
            parts = self._recipe(value)
            if self._handles == handles:
                return parts
            self._holders[id(value)] = value
            while len(self._seen) > seen:
                self._seen.popitem()
            del self.code[code:]
        self._handles += 1
        fields = _fields(value)
        shown = {name: field for name, field in fields.items() if _is_shown(type(value), name)}
        if fields:
            return self.describe(shown)
        return None if (text := repr(value)).startswith("<") or " at 0x" in text else text

    def _recipe(self, value: Any) -> Any:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self._handles += 1
            return None
        if isinstance(recipe, str):
            return [recipe, self.describe(getattr(value, "__wrapped__", None))]
        return self._each(list(part) if isinstance(part, Iterator) else part for part in recipe[1:] if part is not None)


def _steady(held: dict[Any, Any]) -> dict[Any, Any]:
    """A dict inside a library's object, less a module's globals and the addresses in pydantic's schemas."""
    if "__builtins__" in held:
        return {}
    return held | {key: re.sub(r":\d+", "", held[key]) for key in ("ref", "schema_ref") if type(held.get(key)) is str}


def _fields(value: object) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    fields = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})
    copied = WRAPPER_ASSIGNMENTS if "__wrapped__" in fields else ()
    return {name: field for name, field in fields.items() if name not in copied}


def _is_shown(cls: type, name: str) -> bool:
    """Whether a field is a setting of a client or the like, and not its private state or something it has cached."""
    if name.startswith("_"):
        endings = (name[at + 1 :] for at, letter in enumerate(name) if letter == "_")
        return name == "__wrapped__" or any(isinstance(getattr(cls, ending, None), property) for ending in endings)
    return not isinstance(getattr(cls, name, None), cached_property)
