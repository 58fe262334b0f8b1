"""Fits a document's values to a msgspec type, when they do not convert as they stand.

msgspec stops at the first fault and knows no lines. This walk reads `yes` and `42` as the type means them, and
reports every fault where it is.
"""

import re
from typing import Any

import msgspec
from msgspec import inspect as types

from sluiceway.forms.documents import MAX_FAULTS, Document, Key
from sluiceway.kernel.errors import Diagnostic, Refusal, did_you_mean
from sluiceway.steps.results import brief

_BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_SHAPES: dict[type, tuple[tuple[type, ...], str]] = {
    types.StructType: ((dict,), "a mapping"),
    types.DictType: ((dict,), "a mapping"),
    types.ListType: ((list,), "a list"),
    types.VarTupleType: ((list,), "a list"),
    types.StrType: ((str,), "text"),
    types.BoolType: ((bool,), "true or false"),
    types.IntType: ((int,), "a whole number"),
    types.FloatType: ((int, float), "a number"),
    types.NoneType: ((type(None),), ""),
}
_known: dict[Any, types.Type] = {}


def fit(document: Document, shape: Any, route: tuple[Key, ...]) -> Any:
    if shape not in _known:
        _known[shape] = types.type_info(shape)
    fitter = _Fitter(document)
    value = fitter.fit(document.at(*route), _known[shape], route)
    if fitter.faults:
        raise Refusal(*fitter.faults)
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise document.refusal(f"{_name(route)} is not valid: {error}", *route) from None


class _Fitter:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.faults: list[Diagnostic] = []

    def fit(self, value: Any, shape: types.Type, route: tuple[Key, ...]) -> Any:
        options = _options(shape)
        fitting: list[Any] = [option for option in options if _holds(option, value)]
        if not fitting:
            return self._reread(value, options, route)
        match fitting[0]:
            case types.StructType():
                return self._struct(value, fitting, route)
            case types.DictType(value_type=inner):
                value = {key: self.fit(item, inner, (*route, key)) for key, item in value.items()}
            case types.ListType(item_type=inner) | types.VarTupleType(item_type=inner):
                value = [self.fit(item, inner, (*route, index)) for index, item in enumerate(value)]
        if bound := _broken_bound(value, fitting[0]):
            self._fault(f"{_name(route)} {bound}.", route)
        return value

    def _reread(self, value: Any, options: list[Any], route: tuple[Key, ...]) -> Any:
        typed = self.document.text(*route)
        for option in options if typed is not None else ():
            if isinstance(option, types.BoolType) and str(typed).lower() in _BOOLEANS:
                return _BOOLEANS[str(typed).lower()]
            if _holds(option, typed):
                return self.fit(typed, option, route)
            if isinstance(option, types.IntType) and (whole := re.fullmatch(r"([0-9]{1,18})(\.0*)?", str(value))):
                return self.fit(int(whole[1]), option, route)
        words = [str(word) for option in options for word in getattr(option, "values", ())]
        shapes = [_SHAPES[type(option)][1] for option in options if type(option) in _SHAPES]
        found = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(value)) or brief(value, 80)
        advice = ""
        if words and typed and (guess := did_you_mean(typed, words)).startswith(" Did"):
            advice = guess
        elif "text" in shapes and isinstance(value, dict | list):
            advice = " Text that holds `: `, or begins with `[` or `{`, goes in quotes."
        elif "a list" in shapes and typed:
            advice = f" Write [{typed[:80]}]."
        wanted = " or ".join(dict.fromkeys(filter(None, [*words, *shapes])))
        self._fault(f"{_name(route)} must be {wanted}, and is {found}.{advice}", route)
        return value

    def _struct(self, value: dict[str, Any], structs: list[types.StructType], route: tuple[Key, ...]) -> Any:
        struct, fitted, tag = structs[0], {}, structs[0].tag_field
        if tag and (tag in value or len(structs) > 1):
            tagged = {str(option.tag): option for option in structs}
            if (given := str(value.get(tag))) not in tagged:
                problem = f"there is no {tag} `{given}`" if tag in value else f"{_name(route)} needs a `{tag}`"
                self._fault(f"{problem}.{did_you_mean(given, tagged)}", (*route, tag))
                return value
            struct, fitted = tagged[given], {tag: value[tag]}
        fields = {field.encode_name: field for field in struct.fields}
        guesses = ""
        for key, item in value.items():
            if key in fields and (item is not None or fields[key].required):
                fitted[key] = self.fit(item, fields[key].type, (*route, key))
            elif key not in fields and key != tag and struct.forbid_unknown_fields:
                guesses += (guess := did_you_mean(key, fields))
                self._fault(f"unknown key `{key}` in {_name(route)}.{guess}", (*route, key))
        for key, field in fields.items():
            if field.required and key not in value and f"`{key}`" not in guesses:
                self._fault(f"{_name(route)} needs `{key}`. Add it.", route)
        return fitted

    def _fault(self, message: str, route: tuple[Key, ...]) -> None:
        self.faults.append(self.document.diagnostic(message, *route))
        if len(self.faults) >= MAX_FAULTS:
            raise Refusal(*self.faults)


def _options(shape: types.Type) -> list[Any]:
    if isinstance(shape, types.Metadata):
        return _options(shape.type)
    return (
        [inner for part in shape.types for inner in _options(part)] if isinstance(shape, types.UnionType) else [shape]
    )


def _holds(shape: types.Type, value: Any) -> bool:
    if isinstance(shape, types.LiteralType):
        return any(value == word and type(value) is type(word) for word in shape.values)
    return type(shape) not in _SHAPES or type(value) in _SHAPES[type(shape)][0]


def _broken_bound(value: Any, shape: Any) -> str | None:
    if isinstance(shape, types.IntType | types.FloatType):
        if shape.ge is not None and value < shape.ge:
            return f"must be at least {shape.ge:,}"
        if shape.gt is not None and value <= shape.gt:
            return f"must be more than {shape.gt:,}"
        if shape.le is not None and value > shape.le:
            return f"must be at most {shape.le:,}"
    if getattr(shape, "min_length", None) and not value:
        return "must not be empty"
    if getattr(shape, "max_length", None) and len(value) > shape.max_length:
        return f"is longer than the limit of {shape.max_length:,}"
    if getattr(shape, "pattern", None) and not re.search(shape.pattern, value):
        return f"must match /{shape.pattern}/"
    return None


def _name(route: tuple[Key, ...]) -> str:
    """Such as `steps[2].input`."""
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in route)
    return f"`{path.removeprefix('.')}`" if route else "the file"
