"""Describes data as JSON that is the same in every process. Code that it holds is listed, to be read afterwards."""

from __future__ import annotations

import copyreg
import enum
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, GeneratorType, MappingProxyType, MethodType, ModuleType
from typing import Any

from sluiceway.forms.python.project import Project
from sluiceway.kernel import values
from sluiceway.kernel.digest import to_json

SCALARS = frozenset({str, bool, float, type(None)})
CODE = (FunctionType, MethodType, partial, type, ModuleType)


class Opaque(Exception):
    """A value has contents that cannot be looked at."""


def library_name(module: str | None, name: str) -> str:
    """Private modules are left out, because libraries move things between them."""
    top, *rest = (module or "").split(".")
    return f"{'.'.join([top.lstrip('_'), *(part for part in rest if not part.startswith('_'))])}:{name}"


class Contents:
    """`code` lists what `describe` has met, and `label` gives something stable to sort a piece of code by."""

    def __init__(self, project: Project, label: Callable[[Any], str]) -> None:
        self.code: list[Any] = []
        self._project, self._label = project, label
        self._seen: dict[int, tuple[int, object]] = {}
        self._handles = 0

    def describe(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return value
        if cls is int:
            return value if value.bit_length() < 64 else ["int", hex(value)]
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
        if cls is dict or cls is MappingProxyType:
            return ["dict", self._each(value), self._each(value.values())]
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
        cls = type(value)
        state: Any = object.__getstate__(value)
        fields = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})
        fields = {name: it for name, it in fields.items() if not isinstance(getattr(cls, name, None), cached_property)}
        base = next((base for base in (dict, list, tuple, set, frozenset) if isinstance(value, base)), None)
        if base is None and not all(self._project.owns(b.__module__) or b.__basicsize__ <= 64 for b in cls.__mro__):
            return [self.describe(fields), self._reduced(value)]
        held = (
            base(value) if base else next((b.__repr__(value) for b in (str, int, float) if isinstance(value, b)), None)
        )
        return [self.describe(fields), self.describe(held)]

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
            owner = None if isinstance(value.__self__, ModuleType) else self.describe(value.__self__)
            return [library_name(value.__module__, value.__qualname__), owner]
        if cls.__name__ == "_lru_cache_wrapper":
            return self.describe(value.__wrapped__)
        if isinstance(value, enum.Enum):
            return value._name_ or self.describe(value._value_)
        if cls.__module__ in ("typing", "types") and hasattr(value, "__args__"):
            return self._each((getattr(value, "__origin__", None), value.__args__, getattr(value, "__metadata__", ())))
        if isinstance(value, GeneratorType) or (cls.__module__ == "itertools" and cls.__name__ != "count"):
            raise Opaque(f"it uses a {cls.__name__}, which cannot be read without using it up. Make that a list")
        if cls.__module__ in ("os", "threading", "_thread", "logging", "itertools") or cls.__name__ == "ContextVar":
            self._handles += cls.__module__ != "logging"
            return None
        if isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO):
            self._handles += 1
            return name if isinstance(name := getattr(value, "name", None), str) else None
        if cls.__module__.partition(".")[0] != "collections":  # The codec would hide the code that those hold.
            with suppress(values.Unstorable):
                if not hasattr(value, "__dict__"):
                    return values.encode(value)
        return self._reduced(value)

    def _reduced(self, value: Any) -> Any:
        """An object is data if `copy` could rebuild it. If it is or holds a handle, only what it shows counts."""
        handles, seen, code = self._handles, len(self._seen), len(self.code)
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self._handles += 1
        else:
            if isinstance(recipe, str):
                return recipe
            parts = self._each(
                list(part) if isinstance(part, Iterator) else part for part in recipe[1:] if part is not None
            )
            if self._handles == handles:
                return [self.describe(recipe[0]) if isinstance(recipe[0], MethodType) else None, parts]
            while len(self._seen) > seen:
                self._seen.popitem()
            del self.code[code:]
        shown = {name: it for name, it in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
        text = "" if shown or (text := repr(value)).startswith("<") or " at 0x" in text else text
        return [text, self.describe(shown), self.describe(wrapped)]
