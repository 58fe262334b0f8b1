"""A digest of what some code does: its text, and all of the project's code and data that it reaches.

Code forms a graph, with cycles. Each node is summed up once, as a digest and the code that it mentions. A fingerprint
numbers the nodes in the order that it meets them, so it does not depend on what else has been fingerprinted.
"""

import enum
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
lazy from annotationlib import Format, get_annotations

from sluiceway.forms.python import syntax
from sluiceway.forms.python.contents import CODE, SCALARS, Contents, Opaque, exported, is_large, library_name
from sluiceway.forms.python.paths import MISSING, WRITTEN, contents_of, loaded, reached
from sluiceway.forms.python.project import Project, is_standard, locate, package_digest
from sluiceway.forms.python.signatures import layers, signature
from sluiceway.forms.python.uses import Import, Use
from sluiceway.kernel.digest import digest

type Summary = tuple[object, Sequence[Any]]

_SEES_ALL_LOCALS = frozenset({"super", "locals", "vars", "eval", "exec"})
_SEES_ALL_GLOBALS = frozenset({"globals", "eval", "exec"})
_PLAIN = SCALARS | {int}
_METHODS = (FunctionType, classmethod, staticmethod)
_COSMETIC = frozenset({"__doc__", "__module__", "__qualname__", "__firstlineno__", "__annotate_func__"})
_GENERATED = frozenset({"_abc_impl", "_is_protocol", "_field_defaults", "model_fields", "model_computed_fields"})


class _Label(str):
    """Mentioned by code that reads this attribute of some function or class, which could be any that is in reach."""


class _Module(str):
    """Mentioned by code that imports this as it runs."""


class Fingerprints:
    """Takes each object as it first finds it. The packages that `roots` are written in count as the project's."""

    def __init__(self, roots: Iterable[object]) -> None:
        modules = {getattr(layers(root)[-1], "__module__", None) or "" for root in roots}
        self._project = Project(module.partition(".")[0] for module in modules)
        self._summaries: dict[object, tuple[Summary, object]] = {}

    def of(self, parts: Iterable[object]) -> str:
        """Raises `Opaque` if something that the parts reach cannot be read."""
        return self.with_imports(parts)[0]

    def with_imports(self, parts: Iterable[object]) -> tuple[str, list[str]]:
        """The fingerprint, and the modules that the code imports only when it runs."""
        nodes: list[Any] = []
        summaries: list[object] = [[None if part is None else self._value(part, nodes) for part in parts]]
        numbers: dict[object, int] = {}
        roots, labels, imports = len(nodes), set(), []
        for node in nodes:
            if type(node) is _Label:
                labels.add(node)
                continue
            if type(node) is _Module:
                imports.append(str(node))
                continue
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
        for label in sorted(labels):
            texts = [getattr(node, label, None) for node in nodes[roots:] if self._is_labelled(node)]
            summaries.append([text for text in texts if type(text) is str])
        return digest("fingerprint", summaries), imports

    def _is_labelled(self, node: Any) -> bool:
        return isinstance(node, FunctionType | MethodType | type) and self._project.owns(node.__module__)

    def package(self, fn: object) -> str | None:
        """If `fn` is an installed package's, a digest of all that package's code, which is too much to read."""
        module = getattr(layers(fn)[-1], "__module__", None)
        return None if self._project.owns(module) else package_digest(module or "")

    def _value(self, value: Any, mentions: list[Any]) -> object:
        cls = type(value)
        if len(value) < 256 if cls is str else cls in SCALARS or (cls is int and value.bit_length() < 64):
            return value
        if issubclass(cls, CODE) or is_large(value):
            mentions.append(value)
            return ()
        return self._data(value, mentions)

    def _data(self, value: Any, mentions: list[Any]) -> object:
        if (known := self._summaries.get(id(value))) is None:
            contents = Contents(self._project, _label, value)
            known = self._summaries[id(value)] = ([digest("data", contents.describe(value))], contents.code), value
        mentions += known[0][1]
        return known[0][0]

    def _code(self, node: Any, mentions: list[Any]) -> object:
        if type(node) is FunctionType:
            return self._function(node, {}, mentions)
        if not issubclass(type(node), CODE):
            return self._data(node, mentions)
        if isinstance(node, type):
            return self._class(node, mentions)
        if isinstance(node, ModuleType):
            name = node.__name__
            return self._scope(contents_of(node), mentions) if self._project.owns(name) else ["module", name]
        if type(node) is MethodType and (offered := exported(node, self._project)):
            return offered
        fn, args, keywords = (
            (node.__func__, (node.__self__,), {}) if type(node) is MethodType else (node.func, node.args, node.keywords)
        )
        if type(fn) is FunctionType and self._project.wrote(fn) and len(args) <= (code := fn.__code__).co_argcount:
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            if keywords.keys() <= set(names[code.co_posonlyargcount :]):
                return self._function(fn, dict(zip(names, args, strict=False)) | keywords, mentions)
        return ["bound", self._value((fn, args, dict(keywords)), mentions)]

    def _function(self, fn: FunctionType, given: dict[str, Any], mentions: list[Any]) -> object:
        """`given` has the arguments that are already bound."""
        code, scope = fn.__code__, fn.__globals__
        cells = dict(zip(code.co_freevars, map(_held, fn.__closure__), strict=True)) if fn.__closure__ else {}
        if not self._project.wrote(fn):
            return self._library_function(fn, cells, mentions)
        reading = syntax.read(code)
        parts: list[object] = [reading.text]
        around: dict[str, Any] = {}
        for use in reading.outer:
            name = _mangled(use.name, code.co_qualname) if use.name[:2] == "__" else use.name
            around[use.name] = cells[name] if name in cells else loaded(scope.get(name, MISSING))
        for use in reading.outer:
            value = around[use.name]  # A builtin is missing.
            parts.append(None if value is MISSING else [self._use(value, use, around, mentions)])
        if not _SEES_ALL_GLOBALS.isdisjoint(around) or _picks_from_own_module(code.co_names):
            parts.append(self._scope(scope, mentions))
        given = _defaults(fn) | given
        for name in sorted(given):
            value = given[name]
            if type(value) in _PLAIN or not _SEES_ALL_LOCALS.isdisjoint(around):
                parts += name, self._value(value, mentions)
            else:
                uses = [use for use in reading.parameters if use.name == name]
                parts += name, [self._use(value, use, around, mentions) for use in uses]
        if fn.__dict__:
            uses = [use for use in reading.outer if use.writes]
            tallies = {use.path[0][1] if use.path else str(use.writes)[1:] for use in uses}
            if attributes := {name: it for name, it in vars(fn).items() if name[:2] != "__" and name not in tallies}:
                parts.append(self._value(attributes, mentions))
        if reading.imports:
            parts.append(self._imports(reading.imports, scope, _added_folders(code, around), mentions))
        if reading.labels:
            mentions += map(_Label, reading.labels)
        return parts

    def _imports(
        self, imports: Sequence[Import], scope: Mapping[str, Any], folders: list[str] | None, mentions: list[Any]
    ) -> object:
        """`folders` is None unless the function adds to `sys.path`."""
        package = scope.get("__package__") or ""
        parts: list[object] = [self._project.imported(imports, package, folders or [])]
        for wanted in imports:
            name, *_ = modules = wanted.modules(package)
            mentions += map(_Module, modules)
            top = name.partition(".")[0]
            if folders is not None and not locate(top, folders):
                raise Opaque(f"it imports {top} from a folder that it adds to sys.path. Add that at the top level")
            if loaded(scope.get(top)) is sys.modules.get(top) and name in sys.modules and self._project.owns(name):
                # The script holds the module too, and so may have set things in it.
                uses = [Use(name, ((".", taken),)) for taken in wanted.names] or [Use(name)]
                parts += [self._use(sys.modules[name], use, {}, mentions) for use in uses]
        return parts

    def _use(self, value: object, use: Use, around: Mapping[str, Any], mentions: list[Any]) -> object:
        if use.path or use.writes:
            value = reached(value, use, self._project)
        elif use.passed and self._only_writes(around.get(use.passed[0]), use.passed[1], value):
            value = WRITTEN
        return self._value(value, mentions)

    def _only_writes(self, fn: object, at: int | str, value: object) -> bool:
        """Whether a helper does nothing but write to this argument."""
        if type(fn) is not FunctionType or not self._project.wrote(fn):
            return False
        code = fn.__code__
        positional, reading = code.co_varnames[: code.co_argcount], syntax.read(code)
        name = at if at in (signature(fn).keywords or ()) else dict[object, str](enumerate(positional)).get(at)
        uses = [use for use in reading.parameters if use.name == name]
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
        return [
            [name, self._value(loaded(names[name]), mentions)] for name in sorted(names) if not name.startswith("__")
        ]

    def _class(self, cls: type, mentions: list[Any]) -> object:
        if not self._project.owns(cls.__module__):
            return library_name(cls.__module__, cls.__qualname__)
        members: dict[str, Any] = {}
        for name, member in sorted(vars(cls).items()):
            if name in _COSMETIC:
                continue
            fn = layers(getattr(member, "__func__", member))[-1] if isinstance(member, _METHODS) else None
            if isinstance(fn, FunctionType):
                if self._project.wrote(fn) and not (
                    name.startswith("__") and fn.__code__.co_filename == "<string>" and _is_record(cls)
                ):
                    members[name] = member, syntax.read(fn.__code__).decorators
                elif name[0] != "_" or not (name[-1] == "_" or _is_record(cls)):
                    members[name] = member
            elif not _is_machinery(cls, name, member):
                members[name] = member
        return ["class", cls.__qualname__, self._value((cls.__bases__, type(cls), members, _schema(cls)), mentions)]


def _added_folders(code: CodeType, around: Mapping[str, Any]) -> list[str] | None:
    """If the code adds to `sys.path`, the folders that it names outright."""
    names = set(code.co_names)
    if not {"sys", "path"} <= names or names.isdisjoint(("insert", "append", "extend")):
        return None
    paths = [it for it in (*code.co_consts, *around.values()) if isinstance(it, str | os.PathLike)]
    return [os.path.abspath(path) for path in paths if os.path.isdir(path)]


def _picks_from_own_module(names: Sequence[str]) -> bool:
    return "modules" in names and "sys" in names and "__name__" in names


def _defaults(fn: FunctionType) -> dict[str, Any]:
    found = dict(fn.__kwdefaults__) if fn.__kwdefaults__ else {}
    names, at = fn.__code__.co_varnames, fn.__code__.co_argcount
    for value in (fn.__defaults__ or ())[: -at - 1 : -1]:
        at -= 1
        found[names[at]] = value
    return found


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
        return type(member) not in (str, int, property, partial)
    if issubclass(cls, enum.Enum) and (name[0] == "_" == name[-1] or name in cls.__members__):
        return True
    return name in _GENERATED or type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def _schema(cls: Any) -> object:
    """The fields or members that a class declares."""
    if issubclass(cls, enum.Enum):
        return dict(cls.__members__)
    own = vars(cls)
    annotations = get_annotations(cls, format=Format.FORWARDREF)
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    declared = [annotations, *map(own.get, ("_field_defaults", "__pydantic_fields__", "__private_attributes__"))]
    for hint in annotations.values():
        if isinstance(text := getattr(hint, "__forward_arg__", hint), str):  # A library may look these names up.
            declared += [loaded(scope.get(name)) for name in re.findall(r"\w+", text)]
    if fields := own.get("__dataclass_fields__"):
        unset = sys.modules["dataclasses"].MISSING
        for field in fields.values():
            defaults = [None if it is unset else [it] for it in (field.default, field.default_factory)]
            declared.append((field.name, defaults, field.init, field.repr, field.compare, field.metadata))
        declared.append([getattr(own["__dataclass_params__"], flag) for flag in ("eq", "order", "frozen", "repr")])
    return declared
