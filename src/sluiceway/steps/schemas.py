"""JSON Schemas. A `$ref` never leads outside its own schema, so nothing is fetched and no file is read."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NoReturn
from urllib.parse import unquote

lazy import jsonschema_rs

from sluiceway.kernel.cycles import find_cycle
from sluiceway.kernel.values import Json
from sluiceway.steps.results import readable

_ASSERTIONS = frozenset(
    {"$dynamicRef", "$recursiveRef", "$ref", "additionalItems", "additionalProperties", "allOf", "anyOf", "const",
     "contains", "dependencies", "dependentRequired", "dependentSchemas", "else", "enum", "exclusiveMaximum",
     "exclusiveMinimum", "if", "items", "maxContains", "maxItems", "maxLength", "maxProperties", "maximum",
     "minContains", "minItems", "minLength", "minProperties", "minimum", "multipleOf", "not", "oneOf", "pattern",
     "patternProperties", "prefixItems", "properties", "propertyNames", "required", "then", "type",
     "unevaluatedItems", "unevaluatedProperties", "uniqueItems"}
)  # fmt: skip


def vet(schema: Json) -> None:
    """Raise ValueError, saying why, if this is no usable schema."""
    _validator(json.dumps(schema))


def violations(schema: Json, value: Json) -> str | None:
    """How a value breaks a schema, or None if it fits."""
    clean = json.loads(readable(json.dumps(value, ensure_ascii=False)))
    errors = _validator(json.dumps(schema)).iter_errors(clean)
    found = [
        f"at /{'/'.join(map(str, error.instance_path))}: {_short(error.message)}"
        for _, error in zip(range(5), errors, strict=False)
    ]
    return "; ".join(found) or None


def is_vacuous(schema: Json) -> bool:
    """Whether every value fits."""
    return schema is True or (isinstance(schema, dict) and _ASSERTIONS.isdisjoint(schema))


def _vet_keywords(schema: Json) -> None:
    """Validators pass over a keyword that they do not know, so a misspelt one would let wrong values through."""
    if isinstance(schema, list):
        for item in schema:
            _vet_keywords(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key in ("properties", "patternProperties", "$defs", "definitions") and isinstance(value, dict):
                _vet_keywords(list(value.values()))
            elif key in ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not"):
                _vet_keywords(value)
            elif key in _ASSERTIONS or key.startswith(("x-", "$")):
                continue
            elif near := get_close_matches(key, _ASSERTIONS, 1, 0.8):
                raise ValueError(f"`{key}` would be ignored. Write `{near[0]}`, or remove it")


def _short(message: str) -> str:
    return message if len(message) <= 400 else f"{message[:150]} ... {message[-250:]}"


@lru_cache(maxsize=256)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    if not isinstance(schema, dict | bool):
        raise ValueError("a schema is an object, true or false")
    _vet_keywords(schema)
    if loop := find_cycle(_references(schema)):
        raise ValueError(f"its references go round for ever: {' -> '.join(loop)}")
    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def _refuse(uri: str) -> NoReturn:
    raise ValueError("only references within the schema are allowed")


def _references(schema: Json) -> dict[str, list[str]]:
    """For each place in a schema, the references that apply to the very same value."""
    return {place: list(_in_place(node)) for place, node in _places(schema, "#")}


def _places(node: Json, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict):
        yield place, node
    if isinstance(node, dict | list):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _places(item, f"{place}/{str(key).replace('~', '~0').replace('/', '~1')}")


def _in_place(node: Json) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _in_place(item)
    elif isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            yield unquote(node["$ref"])
        yield from _in_place([node.get(key) for key in ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")])
