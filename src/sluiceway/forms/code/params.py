"""A flow's parameters, read from its function. Their annotations say how flags and `--input` are converted."""

import inspect
import json
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, TypeAliasType, get_args, get_origin

from sluiceway.forms.code.survey import help_in
from sluiceway.forms.program import Param
lazy from sluiceway.forms.code.shapes import build

_YES_AND_NO = {"yes": True, "on": True, "no": False, "off": False}


def vet_signature(fn: Callable[..., object]) -> None:
    """Raises TypeError if the function cannot be a flow."""
    found = list(inspect.signature(fn, annotation_format=Format.STRING).parameters.values())
    if not found or found[0].kind > found[0].POSITIONAL_OR_KEYWORD:
        raise TypeError(f"a flow's first parameter is `f`: write `async def {fn.__name__}(f, ...)`.")
    for parameter in found[1:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a flow's parameters become flags, so each needs a name of its own, unlike `{parameter}`.")


def read_params(fn: Callable[..., object]) -> list[Param]:
    _, *found = inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values()
    return [_param(parameter, fn) for parameter in found]


def _param(parameter: inspect.Parameter, fn: Callable[..., object]) -> Param:
    required = parameter.default is parameter.empty
    default, kind = None if required else parameter.default, parameter.annotation
    if isinstance(kind, str):
        kind = ForwardRef(kind).evaluate(globals=inspect.unwrap(fn).__globals__, format=Format.FORWARDREF)
    if isinstance(kind, TypeAliasType):
        kind = call_evaluate_function(kind.evaluate_value, Format.FORWARDREF)
    if kind is parameter.empty or "ForwardRef(" in repr(kind):  # It names what is imported only for type checkers.
        kind = Any if default is None else type(default)
    bare, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    noted = next((note for note in notes if isinstance(note, str)), "")
    help = noted or help_in(inspect.getdoc(fn) or "", parameter.name)
    convert = partial(_convert, kind, not required and default is None)
    return Param(parameter.name, help, required, default, convert, switch=bare in (bool, bool | None))


def _convert(kind: Any, optional: bool, value: object) -> Any:
    """Text is taken as it is if the type allows that, and otherwise as the JSON that it spells."""
    if kind is Any or type(value) is kind or (value is None and optional):
        return value

    try:
        return build(value, kind)
    except TypeError as error:
        raise ValueError(f"its type cannot be read from a flag or JSON: {error}") from None
    except ValueError as error:
        problem = error
    if isinstance(value, str):
        if value.lstrip().startswith(("[", "{")):
            return build(json.loads(value), kind)
        with suppress(ValueError):
            return build(_YES_AND_NO.get(value.lower(), value.strip()), kind, strict=False)
    advice = (
        " Write it as JSON." if isinstance(value, str) and ("array" in str(problem) or "object" in str(problem)) else ""
    )
    raise ValueError(f"{value!r:.80} will not do. {problem}.{advice}")
