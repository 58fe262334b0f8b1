"""The value codec: Python values to JSON and back, exactly.

Plain JSON stays plain. Anything else becomes `{"$": tag, "v": payload}`, and so does a dict that has a `$` key of its
own. The decoder is closed: a tag only picks a row of `codecs`, so a journal cannot make it import or call anything.
"""

from collections.abc import Callable
from typing import Any

from sluiceway.kernel.digest import to_json
from sluiceway.kernel.errors import SluicewayError
lazy from sluiceway.kernel import codecs

type Json = Any

MAX_DEPTH = 100
_PLAIN_INT = 10**4000  # Python refuses to print ints much longer than this.
_INF = float("inf")
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Unstorable(SluicewayError, TypeError):
    """A value, or the part of it at `path`, has no stored form."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path = ""

    def __str__(self) -> str:
        return f"result{self.path[:200]} cannot be stored: {self.args[0]}"


class Unreadable(SluicewayError, ValueError):
    """A stored value cannot be rebuilt in this process."""


def register_codec[T](cls: type[T], encode: Callable[[T], object], decode: Callable[[Any], T]) -> None:
    """Make instances of `cls` storable. `encode` gives any storable value, and `decode` gets that value back."""
    codecs.register(cls, encode, decode)


def encode(value: object, mask: Callable[[str], str] | None = None, depth: int = 0) -> Json:
    """The stored form of a value, with `mask` applied to all of its text."""
    it: Any = value
    kind = type(it)
    if kind is str:
        return mask(it) if mask else it
    if it is None or kind is bool or (kind is int and abs(it) < _PLAIN_INT) or (kind is float and abs(it) < _INF):
        return it
    if depth > MAX_DEPTH:
        raise Unstorable(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
    if kind is list:
        return _encode_items(it, mask, depth)
    if kind is tuple:
        return {"$": "tuple", "v": _encode_items(it, mask, depth)}
    if kind is set or kind is frozenset:
        return {"$": kind.__name__, "v": sorted(_encode_items(it, mask, depth), key=to_json)}
    if kind is dict:
        return _encode_dict(it, mask, depth)

    return codecs.pack(it, lambda part: encode(part, mask, depth + 1), mask)


def _encode_items(items: Any, mask: Callable[[str], str] | None, depth: int) -> list[Json]:
    encoded: list[Json] = []
    try:
        for item in items:
            encoded.append(encode(item, mask, depth + 1))
    except Unstorable as error:
        error.path = f"[{len(encoded)}]{error.path}"
        raise
    return encoded


def _encode_dict(mapping: dict[Any, Any], mask: Callable[[str], str] | None, depth: int) -> Json:
    pairs = []
    for key, item in mapping.items():
        try:
            pairs.append([encode(key, mask, depth + 1), encode(item, mask, depth + 1)])
        except Unstorable as error:
            error.path = f"[{to_json(key) if type(key) is str else repr(key)}]{error.path}"
            raise
    if all(type(key) is str and key != "$" for key in mapping):
        return dict(pairs)
    return {"$": "dict", "v": pairs}


_CONTAINERS: dict[str, Callable[[Any], object]] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}


def decode(data: Json) -> Any:
    """A fresh copy of the value that `encode` was given."""
    kind = type(data)
    if kind is list:
        return [item if type(item) in _SCALARS else decode(item) for item in data]
    if kind is not dict:
        return data
    if "$" not in data:
        return {key: item if type(item) in _SCALARS else decode(item) for key, item in data.items()}
    try:
        if container := _CONTAINERS.get(data["$"]):
            return container(decode(data["v"]))

        return codecs.unpack(data["$"], data.get("of"), decode(data["v"]))
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"a stored {data['$']!r} value is not valid: {error!r}") from error


def plain(data: Json) -> Json:
    """A stored value without its tags, for people and for programs that read JSON."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: plain(item) for key, item in data.items()}
    inner = plain(data.get("v"))
    if data["$"] == "dict":
        return {key if type(key) is str else to_json(key): item for key, item in inner}
    return inner["__dict__"] if data["$"] == "model" else inner
