"""Which arguments a callable takes. `inspect` is slow to import and to call, so plain functions are read directly."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any
lazy import inspect
lazy from annotationlib import Format

from sluiceway.kernel.tuples import Struct

_VAR_POSITIONAL, _VAR_KEYWORD = 0x04, 0x08


class Signature(Struct):
    """`keywords` is None if any keyword will do. `positional` says whether it takes an argument by position."""

    keywords: Sequence[str] | None
    required: Sequence[str]
    positional: bool


def layers(fn: Any) -> list[Any]:
    """A callable, and then each one that it wraps."""
    found = [fn]
    while fn := fn.func if isinstance(fn, partial) else getattr(fn, "__dict__", {}).get("__wrapped__"):
        if fn in found:
            break
        found.append(fn)
    return found


def signature(fn: Callable[..., object]) -> Signature:
    if type(fn) is not FunctionType or fn.__dict__:
        return _inspect(fn)
    code = fn.__code__
    count = code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    required = names[: count - len(fn.__defaults__ or ())]
    if code.co_kwonlyargcount:
        required += tuple(name for name in names[count:] if name not in (fn.__kwdefaults__ or ()))
    keywords = None if code.co_flags & _VAR_KEYWORD else names[code.co_posonlyargcount :]
    return Signature(keywords, required, bool(count or code.co_flags & _VAR_POSITIONAL))


def _inspect(fn: Callable[..., object]) -> Signature:
    def read(follow_wrapped: bool) -> Signature:
        try:
            found = inspect.signature(
                fn, follow_wrapped=follow_wrapped, annotation_format=Format.STRING
            ).parameters.values()
        except TypeError, ValueError:
            return Signature(None, (), True)
        named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        keywords = [p.name for p in named if p.kind is not p.POSITIONAL_ONLY]
        return Signature(
            None if any(p.kind is p.VAR_KEYWORD for p in found) else keywords,
            [p.name for p in named if p.default is p.empty],
            any(p.kind <= p.VAR_POSITIONAL for p in found),
        )

    # A decorator may supply arguments itself, so only the outermost function says what is required.
    outer = read(False)
    if outer.keywords is None and (inner := read(True).keywords) is not None:
        return outer._replace(keywords=[*inner, *outer.required])
    return outer
