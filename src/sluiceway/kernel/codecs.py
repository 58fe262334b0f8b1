"""The closed table of types, beyond JSON's own, that the value codec knows.

A user's class is stored by name and looked for among the classes that are already defined. Its instance is rebuilt
from its fields, without running its constructor or validators.
"""

import base64
import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import os
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sluiceway.kernel.values import Json, Unreadable, Unstorable


class Codec(NamedTuple):
    pack: Callable[[Any], object]
    unpack: Callable[[Any], object]


def _moment_codec(cls: type[dt.datetime | dt.time]) -> Codec:
    def pack(moment: dt.datetime | dt.time) -> object:
        # A zone that has no name is kept as its offset, which the ISO text holds.
        zone = moment.tzinfo.key if isinstance(moment.tzinfo, zoneinfo.ZoneInfo) else None
        return [moment.isoformat(), zone, moment.fold] if zone or moment.fold else moment.isoformat()

    def unpack(stored: Any) -> object:
        text, zone, fold = (stored, None, 0) if isinstance(stored, str) else stored
        moment = cls.fromisoformat(text)
        return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)

    return Codec(pack, unpack)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


_BUILT_IN: dict[type, tuple[str, Codec]] = {
    int: ("int", Codec(hex, lambda text: int(text, 16))),
    float: ("float", Codec(repr, float)),
    complex: ("complex", Codec(lambda number: [number.real, number.imag], lambda parts: complex(*parts))),
    range: ("range", Codec(lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts))),
    bytes: ("bytes", Codec(_base64, base64.b64decode)),
    bytearray: ("bytearray", Codec(_base64, lambda text: bytearray(base64.b64decode(text)))),
    dt.datetime: ("datetime", _moment_codec(dt.datetime)),
    dt.time: ("time", _moment_codec(dt.time)),
    dt.date: ("date", Codec(dt.date.isoformat, dt.date.fromisoformat)),
    dt.timedelta: ("timedelta", Codec(lambda d: [d.days, d.seconds, d.microseconds], lambda p: dt.timedelta(*p))),
    decimal.Decimal: ("decimal", Codec(str, decimal.Decimal)),
    fractions.Fraction: ("fraction", Codec(lambda f: [f.numerator, f.denominator], lambda p: fractions.Fraction(*p))),
    uuid.UUID: ("uuid", Codec(str, uuid.UUID)),
    pathlib.PosixPath: ("path", Codec(str, pathlib.Path)),
    pathlib.PurePosixPath: ("purepath", Codec(str, pathlib.PurePosixPath)),
    frozendict: ("frozendict", Codec(dict, frozendict)),
    collections.OrderedDict: ("ordereddict", Codec(dict, collections.OrderedDict)),
    collections.Counter: ("counter", Codec(dict, collections.Counter)),
    collections.deque: ("deque", Codec(lambda q: [list(q), q.maxlen], lambda parts: collections.deque(*parts))),
}
_FACTORIES: dict[str, Any] = {cls.__name__: cls for cls in (list, set, dict, int, float, str)}
_BY_TAG = dict(_BUILT_IN.values())
_registered: dict[str, Codec] = {}
_seen: dict[str, type] = {}


def class_name(cls: type) -> str:
    """A script's classes go by its file's name, as they do when it is imported."""
    script = getattr(sys.modules["__main__"], "__file__", None) if cls.__module__ == "__main__" else None
    return f"{os.path.splitext(os.path.basename(script))[0] if script else cls.__module__}:{cls.__qualname__}"


def register(cls: type, pack: Callable[[Any], object], unpack: Callable[[Any], object]) -> None:
    _registered[class_name(cls)] = Codec(pack, unpack)


def _family(cls: type) -> str | None:
    """Which kind of user-defined class this is, if it is one that can be stored."""
    if issubclass(cls, enum.Enum):
        return "enum"
    if (pydantic := sys.modules.get("pydantic.main")) and issubclass(cls, pydantic.BaseModel):
        return "model"
    if dataclasses.is_dataclass(cls):
        return "dataclass"
    return "namedtuple" if issubclass(cls, tuple) and hasattr(cls, "_fields") else None


def pack(value: Any, encode: Callable[[object], Json], mask: Callable[[str], str] | None) -> Json:
    cls = type(value)
    if codec := _registered.get(class_name(cls)):
        return {"$": "custom", "of": class_name(cls), "v": encode(codec.pack(value))}
    if cls in _BUILT_IN:
        if mask and cls in (bytes, bytearray):
            value = mask(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        tag, codec = _BUILT_IN[cls]
        return {"$": tag, "v": encode(codec.pack(value))}
    if cls is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return {"$": "defaultdict", "of": value.default_factory.__name__, "v": encode(dict(value))}
    if (numpy := sys.modules.get("numpy")) and (cls is numpy.ndarray or isinstance(value, numpy.generic)):
        return {"$": "ndarray" if cls is numpy.ndarray else "numpy", "v": encode(_pack_array(numpy, value))}
    if family := _family(cls):
        _seen[class_name(cls)] = cls
        return {"$": family, "of": class_name(cls), "v": encode(_fields(family, value))}
    raise Unstorable(f"it is a {cls.__qualname__}. Return plain data, or call sluiceway.register_codec for the type")


def _fields(family: str, value: Any) -> object:
    if family == "enum":
        return value.value
    if family == "model":
        return sys.modules["pydantic.main"].BaseModel.__getstate__(value)
    if family == "namedtuple":
        return value._asdict()
    declared = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return declared | getattr(value, "__dict__", {})


def unpack(tag: str, name: Any, payload: Any) -> object:
    if tag in _BY_TAG:
        return _BY_TAG[tag].unpack(payload)
    if tag == "defaultdict":
        return collections.defaultdict(_FACTORIES[name], payload)
    if tag in ("ndarray", "numpy"):
        return _unpack_array(tag, payload)
    if tag == "custom":
        if name not in _registered:
            raise Unreadable(f"no codec is registered for {name}")
        return _registered[name].unpack(payload)
    if tag not in ("enum", "model", "namedtuple", "dataclass"):
        raise Unreadable(f"{tag!r} is not a known kind of value")
    cls = find_class(name)
    if cls is None or _family(cls) != tag:
        raise Unreadable(f"the {tag} {name} is not defined in this process")
    return _rebuild(tag, cls, payload)


def _rebuild(family: str, cls: Any, payload: Any) -> object:
    if family == "enum":
        return cls(payload)
    if family == "namedtuple" and tuple(payload) == cls._fields:
        return tuple.__new__(cls, payload.values())
    if family == "model" and payload["__dict__"].keys() >= cls.model_fields.keys():
        model = object.__new__(cls)
        sys.modules["pydantic.main"].BaseModel.__setstate__(model, payload)
        return model
    if family == "dataclass" and all(field.name in payload for field in dataclasses.fields(cls)):
        instance = object.__new__(cls)
        for field, item in payload.items():
            object.__setattr__(instance, field, item)
        return instance
    raise Unreadable(f"the fields of {cls.__qualname__} have changed")


def find_class(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # Not getattr, which a lazy module answers by importing.
    if isinstance(found, type):
        return found
    if name not in _seen and (defined := [cls for cls in _subclasses(object) if class_name(cls) == name]):
        _seen[name] = defined[-1]  # A class that was defined inside a function.
    return _seen.get(name)


def _subclasses(cls: type) -> Iterator[type]:
    child: type
    for child in type.__subclasses__(cls):
        yield child
        yield from _subclasses(child)


def _pack_array(numpy: Any, value: Any) -> object:
    if value.dtype.hasobject:
        raise Unstorable("it is a NumPy array of Python objects. Return a list, or an array of a fixed type")
    return [numpy.lib.format.dtype_to_descr(value.dtype), list(value.shape), _base64(value.tobytes())]


def _unpack_array(tag: str, payload: Any) -> object:
    if not (numpy := sys.modules.get("numpy")):
        raise Unreadable("the value holds a NumPy array, and NumPy has not been imported")
    descr, shape, data = payload
    array = numpy.frombuffer(bytearray(base64.b64decode(data)), numpy.lib.format.descr_to_dtype(descr)).reshape(shape)
    return array if tag == "ndarray" else array[()]
