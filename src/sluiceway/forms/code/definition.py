"""What `@flow` makes of a function, and how the flows of a file are found."""

import inspect
import linecache
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack
from weakref import WeakValueDictionary

from sluiceway.forms.code.params import read_params, vet_signature
from sluiceway.forms.code.survey import description_in
from sluiceway.forms.program import Param, Source
from sluiceway.forms.python.module import run_module
from sluiceway.forms.units import parse_budget
from sluiceway.kernel.errors import Halt, Refusal, did_you_mean

Body = Callable[..., Coroutine[Any, Any, Any]]


class Header(TypedDict, total=False):
    """`cli` and `model` are every model step's default. `secrets` names variables that must exist and are masked."""

    name: str
    description: str
    cli: str
    model: str
    budget: str | Mapping[str, Any]
    secrets: Sequence[str]


class Loaded(Halt):
    """A file that is being loaded has come to the line that runs its flow, which is for `python file.py` to do."""


class Definition:
    """`text` is that of the function's file, when the function was defined."""

    def __init__(self, fn: Body, **header: Unpack[Header]) -> None:
        if not inspect.iscoroutinefunction(fn):
            raise TypeError(f"@flow goes on an `async def`, and {getattr(fn, '__name__', fn)} is not one.")
        for key, value in header.items():
            if key not in Header.__optional_keys__:
                raise TypeError(f"@flow takes no `{key}`.{did_you_mean(key, Header.__annotations__)}")
            if key not in ("budget", "secrets") and not isinstance(value, str | None):
                raise TypeError(f"`{key}` of @flow is text, not {value!r}.")
        self.fn, self.entry = fn, fn.__name__
        self.name = header.get("name") or fn.__name__
        self.description = header.get("description") or description_in(inspect.getdoc(fn) or "")
        self.cli, self.model = header.get("cli"), header.get("model")
        self.budget = None if (budget := header.get("budget")) is None else parse_budget(budget)
        self.secrets = [secrets] if isinstance(secrets := header.get("secrets") or (), str) else list(secrets)
        vet_signature(fn)
        file = inspect.unwrap(fn).__code__.co_filename
        linecache.checkcache(file)
        self.path, self.text = Path(file).resolve(), "".join(linecache.getlines(file))
        if (found := _loading.get()) is not None:
            found.append(self)

    @cached_property
    def params(self) -> list[Param]:
        """Not read until they are needed, since their types may be defined below the function."""
        return read_params(self.fn)

    def address(self, parent: Path) -> str:
        """How the flow in the file `parent` names this one as a child. It is then run as it is, not loaded again."""
        _defined[self.path, self.text, self.entry] = self
        return f"./{os.path.relpath(self.path, parent.parent)}:{self.entry}"


_loading: ContextVar[list[Definition] | None] = ContextVar("loading", default=None)
_defined: WeakValueDictionary[tuple[Path, str, str], Definition] = WeakValueDictionary()


def stop_if_loading() -> None:
    if _loading.get() is not None:
        raise Loaded


def definitions(source: Source) -> list[Definition]:
    """The flows that a file defines."""
    if known := _defined.get((source.path, source.text, source.entry or "")):
        return [known]
    found: list[Definition] = []
    token = _loading.set(found)
    try:
        run_module(source)
    except Loaded:
        pass
    finally:
        _loading.reset(token)
    return list({flow.entry: flow for flow in found if flow.path == source.path}.values())


def pick(flows: Sequence[Definition], source: Source) -> Definition:
    """The one that is asked for, or the only one, or the one named as the file is, or `main`."""
    named = {flow.name: flow for flow in flows} | {flow.entry: flow for flow in flows}
    if len(flows) == 1 and source.entry is None:
        return flows[0]
    for name in [source.entry] if source.entry else [source.path.stem, source.path.stem.replace("-", "_"), "main"]:
        if name in named:
            return named[name]
    if not flows:
        message = "it defines no flow when it is imported. Put `@flow` on an `async def` at the top level."
    elif source.entry:
        message = f"it has no flow `{source.entry}`.{did_you_mean(source.entry, named)}"
    else:
        message = f"it has several flows. Pick one: {', '.join(f'{source.path.name}:{flow.entry}' for flow in flows)}."
    raise Refusal.of("invalid_invocation" if flows else "invalid_spec", message, file=str(source.path))
