"""The JSON Schema of step files, for editors, made from the types that read them."""

from typing import Any

import msgspec

from sluiceway.forms.placeholders import WrittenArg
from sluiceway.forms.stepfile.spec import TYPES, HelperSpec, StepFile
from sluiceway.forms.stepfile.spelling import FLAT_GATES, USUAL
from sluiceway.forms.units import BUDGET_KEYS
from sluiceway.steps.gates import GATES
from sluiceway.steps.services.verbs import VERBS


def json_schema() -> dict[str, Any]:
    """Where a type says only `Any`, because the reader looks further by itself, this fills in the rest."""
    steps: list[type] = [*TYPES.values(), HelperSpec]
    (_, args, *refs), parts = msgspec.json.schema_components([StepFile, dict[str, WrittenArg], *steps, *GATES.values()])
    gate = {"$ref": "#/$defs/Gate"}
    parts["Gate"] = {"anyOf": refs[len(steps) :]}
    for step in steps:
        verification = [gate, {"type": "array", "items": gate}, _object({kind: {} for kind in FLAT_GATES})]
        parts[step.__name__]["properties"]["verification"] = {"anyOf": verification}
    helper = parts[HelperSpec.__name__]
    for provider, verbs in VERBS.items():
        calls = {verb: _object({key: {} for key in shape.__struct_encode_fields__}) for verb, shape in verbs.items()}
        helper["properties"][provider] = _object(calls) | {"minProperties": 1, "maxProperties": 1}
    helper["oneOf"] = [{"required": [provider]} for provider in (*VERBS, "mcp")]
    parts["Budget"] = _object({key: {"type": ["string", "number"]} for key in BUDGET_KEYS})
    top = parts[StepFile.__name__]["properties"]
    top["args"] = args
    top["budget"] = {"anyOf": [{"type": "string", "examples": ["$5/run", "$20/day"]}, {"$ref": "#/$defs/Budget"}]}
    top["steps"]["items"] = {"anyOf": refs[: len(steps)]}
    for part in parts.values():
        _drop_nulls(part)
        _allow_compiled(part)
    root = parts.pop(StepFile.__name__) | {"title": "Sluiceway step file"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": parts}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _drop_nulls(part: dict[str, Any]) -> None:
    """A key that is left out needs no null, and editors explain a mistake better without the choice."""
    for key in part.get("properties", {}).values():
        if key.get("default", "") is None:
            del key["default"]
        if len(options := [option for option in key.pop("anyOf", ()) if option != {"type": "null"}]) == 1:
            key.update(options[0])
        elif options:
            key["anyOf"] = options


def _allow_compiled(part: dict[str, Any]) -> None:
    """As one pattern, so that an editor accepts the snake_case keys and does not suggest them."""
    if compiled := [key for key, usual in USUAL.items() if usual in part.get("properties", ())]:
        part["patternProperties"] = {f"^({'|'.join(compiled)})$": {}}
