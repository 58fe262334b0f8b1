"""Structured answers: finding the JSON in what a model wrote, and schemas in the form that providers enforce."""

import json
import math
import re
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

from sluiceway.kernel.values import Json
from sluiceway.steps import schemas
from sluiceway.steps.agents.spec import Schema

_FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*)\n[ \t]*```\s*\Z", re.DOTALL | re.MULTILINE)
_LINE_END = re.compile(r"[ \t\r]*$", re.MULTILINE)
_OPENING = re.compile(r'\{\s*["}]|\[[-+\w.,\s]*+[]"{[]')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_STRICT_KEYS = {"type", "properties", "required", "additionalProperties", "items", "enum", "description", "title"}
_LEFT_TO_THE_GATE = {"minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern", "uniqueItems"}


def parse(text: str, schema: Schema) -> Json:
    """The JSON that the text is, or the answer among its prose. Raises ValueError."""
    fenced = _FENCED.search(text)
    for whole in (text, *(fenced.groups() if fenced else ())):
        try:
            return _load(whole)
        except ValueError:
            continue
    found, problem = [], "it holds none"
    for start, end in _bracketed(text):
        piece = text[start:end]
        try:
            apart = not text[max(start - 40, 0) : start].rpartition("\n")[2].strip() and _LINE_END.match(text, end)
            found.append(_Found(_load(piece), len(piece), bool(apart)))
        except ValueError as error:
            if piece.startswith("{"):  # Whatever came before was not the answer, if the model went on to this.
                found, problem = [], f"it is not valid: {error}"
    if not found:
        raise ValueError(problem)
    return _choose(found, schema)


class _Found(NamedTuple):
    """`apart` says that it has its lines to itself."""

    value: Json
    length: int
    apart: bool


def _choose(found: list[_Found], schema: Schema) -> Json:
    """The schema may be a gate, so it must not pick `{"ok": true}` from an answer that also says `{"ok": false}`."""
    fits = [schemas.violations(schema, it.value) is None for it in found]
    if not any(fits):
        return max(found, key=lambda it: it.length).value
    keys = {key for it in compress(found, fits) if isinstance(it.value, dict) for key in it.value}
    lists = any(isinstance(it.value, list) for it in compress(found, fits))

    def competes(value: Json) -> bool:
        if isinstance(value, dict):
            return not keys.isdisjoint(value)
        return lists and not all(type(item) is int for item in value)  # As in "see [1]".

    rivals = [it for it, fit in zip(found, fits, strict=True) if fit or competes(it.value)]
    last = rivals[-1]
    if any(it.value != last.value and (it.apart or not last.apart) for it in rivals):
        raise ValueError("it holds several values that differ. Give one alone")
    return last.value


def _load(text: str) -> Json:
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite, strict=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:40]} is no finite number")
    return number


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost object or array is, so that no part of a broken one is taken for the answer."""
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
        yield opening.start(), position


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
