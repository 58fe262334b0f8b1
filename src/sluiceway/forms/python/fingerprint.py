"""A digest of what some code does: its text, and all of the project's code and data that it reaches.

Code forms a graph, with cycles. Each node is summed up once, as a digest and the code that it mentions. A fingerprint
numbers the nodes in the order that it meets them, so it does not depend on what else has been fingerprinted.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

from sluiceway.forms.python import syntax
from sluiceway.forms.python.contents import CODE, SCALARS, Contents, library_name
from sluiceway.forms.python.paths import MISSING, WRITTEN, reached
from sluiceway.forms.python.project import Project, is_standard, package_digest
from sluiceway.forms.python.signatures import layers
from sluiceway.forms.python.uses import Use
from sluiceway.kernel.digest import digest

Summary: TypeAlias = tuple[object, Sequence[Any]]

_SEES_ALL_LOCALS = frozenset({"super", "locals", "vars", "eval", "exec"})
_SEES_ALL_GLOBALS = frozenset({"globals", "eval", "exec"})
_METHODS = (FunctionType, classmethod, staticmethod)
_COSMETIC = frozenset({"__doc__", "__module__", "__qualname__", "__firstlineno__"})
_GENERATED = frozenset({"_abc_impl", "_is_protocol", "_field_defaults", "model_fields", "model_computed_fields"})


def fingerprint(fn: Callable[..., object]) -> str:
    """The fingerprint of one callable, as things stand now. Raises `Opaque` if part of it cannot be read."""
    return Fingerprints([fn]).of([fn])


class Fingerprints:
    """Takes each object as it first finds it. The packages that `roots` are written in count as the project's."""

    def __init__(self, roots: Iterable[object]) -> None:
        modules = {getattr(layers(root)[-1], "__module__", None) or "" for root in roots}
        self._project = Project(module.partition(".")[0] for module in modules)
        self._summaries: dict[object, tuple[Summary, object]] = {}

    def of(self, parts: Iterable[object]) -> str:
        nodes: list[Any] = []
        summaries: list[object] = [[self._value(part, nodes) for part in parts]]
        numbers: dict[object, int] = {}
        for node in nodes:
            key = (id(node.__func__), id(node.__self__)) if type(node) is MethodType else id(node)
            if key in numbers:
                summaries.append(numbers[key])
                continue
            numbers[key] = len(numbers)
            if (known := self._summaries.get(key)) is None:
                mentions: list[Any] = []
                known = self._summaries[key] = (self._code(node, mentions), mentions), node  # Held, to keep its id.
            summaries.append(known[0][0])
            nodes += known[0][1]
        return digest("fingerprint", summaries)

    def package(self, fn: object) -> str | None:
        """If `fn` is an installed package's, a digest of all that package's code, which is too much to read."""
        module = getattr(layers(fn)[-1], "__module__", None)
        return None if self._project.owns(module) else package_digest(module or "")

    def _value(self, value: Any, mentions: list[Any]) -> object:
        cls = type(value)
        if len(value) < 256 if cls is str else cls in SCALARS or (cls is int and value.bit_length() < 64):
            return value
        if issubclass(cls, CODE):
            mentions.append(value)
            return ()
        if (known := self._summaries.get(id(value))) is None:
            contents = Contents(self._project, _label)
            known = self._summaries[id(value)] = ([digest("data", contents.describe(value))], contents.code), value
        mentions += known[0][1]
        return known[0][0]

    def _code(self, node: Any, mentions: list[Any]) -> object:
        if type(node) is FunctionType:
            return self._function(node, {}, mentions)
        if isinstance(node, type):
            return self._class(node, mentions)
        if isinstance(node, ModuleType):
            return self._scope(vars(node), mentions) if self._project.owns(node.__name__) else ["module", node.__name__]
        fn, args, keywords = (
            (node.__func__, (node.__self__,), {}) if type(node) is MethodType else (node.func, node.args, node.keywords)
        )
        if type(fn) is FunctionType and self._owns(fn) and len(args) <= (code := fn.__code__).co_argcount:
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            if keywords.keys() <= set(names[code.co_posonlyargcount :]):
                return self._function(fn, dict(zip(names, args, strict=False)) | keywords, mentions)
        return ["bound", self._value((fn, args, dict(keywords)), mentions)]

    def _owns(self, fn: FunctionType) -> bool:
        filename = fn.__code__.co_filename
        generated = filename.startswith("<") and not is_standard(filename)
        return self._project.owns(
            fn.__globals__.get("__name__"), fn.__globals__.get("__file__", filename) if generated else filename
        )

    def _function(self, fn: FunctionType, given: dict[str, Any], mentions: list[Any]) -> object:
        """`given` has the arguments that are already bound."""
        code, scope = fn.__code__, fn.__globals__
        cells = dict(zip(code.co_freevars, map(_held, fn.__closure__), strict=True)) if fn.__closure__ else {}
        if not self._owns(fn):
            return self._library_function(fn, cells, mentions)
        reading = syntax.read(code)
        parts: list[object] = [reading.text]
        around: dict[str, Any] = {}
        for use in reading.outer:
            name = _mangled(use.name, code.co_qualname) if use.name[:2] == "__" else use.name
            around[use.name] = cells[name] if name in cells else scope.get(name, MISSING)
        for use in reading.outer:
            parts.append(self._use(around[use.name], use, around, mentions))
        if not _SEES_ALL_GLOBALS.isdisjoint(around):
            parts.append(self._scope(scope, mentions))
        if fn.__defaults__ or fn.__kwdefaults__:
            positional = code.co_varnames[: code.co_argcount]
            defaults = dict(zip(reversed(positional), reversed(fn.__defaults__ or ()), strict=False))
            given = defaults | (fn.__kwdefaults__ or {}) | given
        if given:
            uses = [use for use in reading.parameters if use.name in given]
            indirect = not _SEES_ALL_LOCALS.isdisjoint(around)
            uses += [Use(name) for name in sorted(given) if indirect or type(given[name]) in (*SCALARS, int)]
            parts += [sorted(given), [self._use(given[use.name], use, around, mentions) for use in uses]]
        if fn.__dict__:
            uses = [use for use in reading.outer if use.writes]
            tallies = {use.path[0][1] if use.path else str(use.writes)[1:] for use in uses}
            if attributes := {name: it for name, it in vars(fn).items() if name[:2] != "__" and name not in tallies}:
                parts.append(self._value(attributes, mentions))
        if reading.imports:
            parts.append(self._project.imported(reading.imports, scope.get("__package__") or ""))
        return parts

    def _use(self, value: object, use: Use, around: Mapping[str, Any], mentions: list[Any]) -> object:
        if use.path or use.writes:
            value = reached(value, use, self._project)
        elif use.passed and self._only_writes(around.get(use.passed[0]), use.passed[1], value):
            value = WRITTEN
        return self._value(value, mentions)

    def _only_writes(self, fn: object, position: int, value: object) -> bool:
        """Whether a helper does nothing but write to this argument."""
        if type(fn) is not FunctionType or position >= fn.__code__.co_argcount or not self._owns(fn):
            return False
        reading = syntax.read(fn.__code__)
        uses = [use for use in reading.parameters if use.name == fn.__code__.co_varnames[position]]
        if not uses or any(use.name in _SEES_ALL_LOCALS for use in reading.outer):
            return False
        return all(use.writes and reached(value, use, self._project) is WRITTEN for use in uses)

    def _library_function(self, fn: FunctionType, cells: Mapping[str, Any], mentions: list[Any]) -> object:
        """It goes by its name, and by what it was made from: it may well be a decorator's wrapper."""
        name = library_name(fn.__globals__.get("__name__"), fn.__code__.co_qualname)
        held = [getattr(fn, "__wrapped__", None), getattr(fn, "registry", None)]
        if held[0] is None or not is_standard(fn.__code__.co_filename):
            held += cells.values()
        return [name, [self._value(value, mentions) for value in held]]

    def _scope(self, names: Mapping[str, Any], mentions: list[Any]) -> object:
        """A whole module, for code that picks from one by a name that it works out."""
        return [[name, self._value(names[name], mentions)] for name in sorted(names) if not name.startswith("__")]

    def _class(self, cls: type, mentions: list[Any]) -> object:
        if not self._project.owns(cls.__module__):
            return library_name(cls.__module__, cls.__qualname__)
        members: dict[str, Any] = {}
        for name, member in sorted(vars(cls).items()):
            fn = layers(getattr(member, "__func__", member))[-1] if isinstance(member, _METHODS) else None
            if isinstance(fn, FunctionType):
                if self._owns(fn) and not (
                    name.startswith("__") and fn.__code__.co_filename == "<string>" and _is_record(cls)
                ):
                    members[name] = member, syntax.read(fn.__code__).decorators
                elif not name.startswith("_"):
                    members[name] = member
            elif not _is_machinery(cls, name, member):
                members[name] = member
        return ["class", cls.__qualname__, self._value((cls.__bases__, type(cls), members, _schema(cls)), mentions)]


def _held(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _mangled(name: str, qualname: str) -> str:
    """Inside a class, Python turns `__name` into `_Class__name`."""
    if name.endswith("__"):
        return name
    parts = qualname.split(".")
    classes = [part for part, after in pairwise(parts) if "<locals>" not in (part, after)]
    return f"_{classes[-1].lstrip('_')}{name}" if classes else name


def _label(code: Any) -> str:
    if type(code) is FunctionType and not is_standard(code.__code__.co_filename):
        return syntax.read(code.__code__).text
    return code.__name__ if isinstance(code, type | ModuleType) else ""


def _is_record(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__") or issubclass(cls, tuple)


def _is_machinery(cls: type, name: str, member: object) -> bool:
    """Whether Python or a library put a member in a class. What these are made from is in `_schema`."""
    if name.startswith("__") and name.endswith("__"):
        return name in _COSMETIC or type(member) not in (str, int, property, partial)
    if issubclass(cls, enum.Enum) and (name[0] == "_" == name[-1] or name in cls.__members__):
        return True
    return name in _GENERATED or type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def _schema(cls: Any) -> object:
    """The fields or members that a class declares."""
    if issubclass(cls, enum.Enum):
        return dict(cls.__members__)
    own = vars(cls)
    declared = [getattr(cls, "__annotations__", {}), own.get("_field_defaults"), own.get("__pydantic_fields__")]
    if fields := own.get("__dataclass_fields__"):
        unset = sys.modules["dataclasses"].MISSING
        for field in fields.values():
            defaults = [None if it is unset else [it] for it in (field.default, field.default_factory)]
            declared.append((field.name, defaults, field.init, field.repr, field.compare, field.metadata))
        declared.append([getattr(own["__dataclass_params__"], flag) for flag in ("eq", "order", "frozen", "repr")])
    return declared
