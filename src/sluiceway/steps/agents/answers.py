"""Structured answers: finding the JSON in what a model wrote, and schemas in the form that providers enforce."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from sluiceway.kernel.values import Json
from sluiceway.steps import schemas
from sluiceway.steps.agents.spec import Schema

_FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*)\n[ \t]*```\s*\Z", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r'\{\s*["}]|\[[-+\w.,\s]*+[]"{[]')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_STRICT_KEYS = {"type", "properties", "required", "additionalProperties", "items", "enum", "description", "title"}
_LEFT_TO_THE_GATE = {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern", "uniqueItems"}


def parse(text: str, schema: Schema) -> Json:
    """The JSON that the text is, or the last in it that fits the schema, or else the longest. Raises ValueError."""
    fenced = _FENCED.search(text)
    for whole in (text, *(fenced.groups() if fenced else ())):
        try:
            return _load(whole)
        except ValueError:
            continue
    found, problem = [], "it holds none"
    for piece in _bracketed(text):
        try:
            found.append((len(piece), _load(piece)))
        except ValueError as error:
            if piece.startswith("{"):  # Whatever came before was not the answer, if the model went on to this.
                found, problem = [], f"it is not valid: {error}"
    if not found:
        raise ValueError(problem)
    fitting = (value for _, value in reversed(found) if schemas.violations(schema, value) is None)
    return next(fitting, max(found, key=lambda entry: entry[0])[1])


def _load(text: str) -> Json:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite, strict=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:40]} is no finite number")
    return number


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost object or array, so that no part of a broken one is taken for the answer."""
    position = 0
    while opening := _OPENING.search(text, position):
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                break
        if depth:
            raise ValueError("it is cut off")
        position = token.end()
        yield text[opening.start() : position]


def strict(schema: Schema | None) -> dict[str, Any] | None:
    """An object's schema as OpenAI's strict mode takes it, with null for a key left out, or None if it can't be."""
    try:
        return _strict(schema) if isinstance(schema, dict) and schema.get("type") == "object" else None
    except ValueError:
        return None


def _strict(node: Json) -> dict[str, Any]:
    if not isinstance(node, dict) or node.keys() - _STRICT_KEYS - _LEFT_TO_THE_GATE:
        raise ValueError
    made = {key: value for key, value in node.items() if key in _STRICT_KEYS}
    if "type" not in made and all(isinstance(choice, str) for choice in made.get("enum", [None])):
        made["type"] = "string"
    if made.get("type") not in ("object", "array", "string", "number", "integer", "boolean"):
        raise ValueError
    if made["type"] == "array":
        made["items"] = _strict(node.get("items"))
    if made["type"] == "object":
        keys, required = node.get("properties", {}), node.get("required", ())
        if not keys or isinstance(node.get("additionalProperties"), dict) or set(required) - keys.keys():
            raise ValueError
        made["properties"] = {
            key: _strict(item) if key in required else {"anyOf": [_strict(item), {"type": "null"}]}
            for key, item in keys.items()
        }
        made |= {"required": list(keys), "additionalProperties": False}
    return made


def loosened(text: str, schema: Schema) -> str:
    """An answer to the `strict` form of a schema, without the nulls that stand for keys left out."""
    try:
        return json.dumps(_without_nulls(parse(text, schema)), ensure_ascii=False)
    except ValueError:
        return text


def _without_nulls(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
