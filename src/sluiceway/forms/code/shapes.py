"""Python types as JSON Schemas, and JSON as instances of them: for a model's output and for a flow's arguments."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Any, cast

import msgspec
lazy import pydantic

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.values import Json
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import Check, JsonSchema, Judgement


class Shape:
    """What `output=` asks for: a JSON Schema, whose values stay JSON, or a type. None asks for nothing."""

    def __init__(self, output: object) -> None:
        self._type = None if isinstance(output, Mapping | bool) else output
        self.schema: Json = dict(output) if isinstance(output, Mapping) else output
        if self._type is not None:
            self.schema = _schema(self._type)
        elif output is not None:
            JsonSchema(cast(Json, self.schema)).vet()

    def build(self, data: Json) -> Any:
        return data if self._type is None else build(data, self._type)

    def guard(self, frame: Frame, key: str | None = None) -> Frame:
        """Add a gate for what the type checks beyond its schema, so that the model is told and asked again."""

        def judge(attempt: Attempt, value: Any) -> Judgement:
            try:
                self.build(value if key is None else value[key])
            except ValueError as error:
                return False, str(error)
            return True, f"the output is a {getattr(self._type, '__name__', self._type)}"

        return frame if self._type is None else frame._replace(gates=(Check("output", "type", judge), *frame.gates))


def build(data: object, kind: Any, *, strict: bool = True) -> Any:
    """An instance of `kind`. Raises ValueError. Unless `strict`, text will do for a number or a boolean."""
    return msgspec.convert(data, kind, strict=strict, str_keys=True, dec_hook=_custom)


def _custom(kind: type, data: object) -> object:
    if _is_model(kind):
        return kind.model_validate(data)  # type: ignore[attr-defined]
    if isinstance(data, str) and issubclass(kind, PurePath):
        return kind(data)
    if isinstance(data, kind):
        return data
    raise TypeError(f"Expected `{kind.__name__}`, got `{type(data).__name__}`")


def _is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


@lru_cache(maxsize=256)
def _schema(kind: Any) -> Json:
    models = []

    def custom(cls: type) -> dict[str, Any]:
        if _is_model(cls):
            models.append(cls)
        elif not issubclass(cls, PurePath):
            raise NotImplementedError
        return {"type": "string"}

    try:
        if isinstance(kind, str):
            raise TypeError("it is text")
        schema = msgspec.json.schema(kind, schema_hook=custom)
    except (TypeError, AttributeError) as error:
        message = f"`output` is a JSON Schema or a type such as a dataclass or a pydantic model, and {kind!r} is not"
        raise TypeError(f"{message}: {str(error).partition('. ')[0]}") from None
    if models:
        schema = pydantic.TypeAdapter(kind).json_schema()
    # Model APIs want to see an object at the top, not a reference to one.
    if top := schema.pop("$ref", None):
        name = top.rpartition("/")[2]
        recursive = f'"{top}"' in msgspec.json.encode(schema).decode()
        schema |= schema["$defs"][name] if recursive else schema["$defs"].pop(name)
    return {key: value for key, value in schema.items() if key != "$defs" or value}
