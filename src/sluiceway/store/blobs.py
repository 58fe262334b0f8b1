"""Large values are stored once, under the hash of their content, and a record holds only a reference."""

import json
from _blake2 import blake2b
from collections.abc import Callable, Sequence

from sluiceway.kernel.digest import to_json
from sluiceway.kernel.values import Json

LARGE = 4096
_FEW = 32  # A container with more entries than this is stored whole, rather than searched for large parts.
_REFERENCE = '{"$":"blob",'


def address(text: str) -> str:
    return blake2b(text.encode(), digest_size=20).hexdigest()


def pack(rows: Sequence[Sequence[Json]]) -> tuple[str, dict[str, str]]:
    """Rows as JSON text, and the blobs that the text refers to."""
    blobs: dict[str, str] = {}
    if len(text := to_json(rows)) < LARGE:
        return text, blobs
    return to_json([[_stow(field, blobs) for field in row] for row in rows]), blobs


def _stow(node: Json, blobs: dict[str, str]) -> Json:
    if isinstance(node, dict) and len(node) <= _FEW:
        node = {key: _stow(item, blobs) for key, item in node.items()}
    elif isinstance(node, list | tuple) and len(node) <= _FEW:
        node = [_stow(item, blobs) for item in node]
    elif not isinstance(node, str | dict | list | tuple) or (isinstance(node, str) and len(node) < LARGE):
        return node
    if len(text := to_json(node)) < LARGE:
        return node
    blobs[name := address(text)] = text
    return {"$": "blob", "v": name}


def unpack(text: str, fetch: Callable[[str], str | None], cache: dict[str, Json]) -> Json:
    """Parse what `pack` wrote. Raises ValueError if it, or a blob that it needs, is damaged."""

    def resolve(node: dict[str, Json]) -> Json:
        if node.get("$") != "blob":
            return node
        if (name := str(node.get("v"))) not in cache:
            if (blob := fetch(name)) is None or address(blob) != name:
                raise ValueError(f"the large value {name} is missing or altered")
            cache[name] = unpack(blob, fetch, cache)
        return cache[name]

    return json.loads(text, object_hook=resolve if _REFERENCE in text else None)
