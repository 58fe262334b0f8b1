"""The compiled spelling of step files: snake_case keys, and gates written as `{output_contains: text}`.

It is turned into the usual spelling, lines and all, so that there is one reader. A file may mix the two.
"""

import re
from collections.abc import Iterable
from typing import Any

from sluiceway.forms.documents import Document, Key, Place
from sluiceway.kernel.errors import Refusal

_COMPILED = (
    "access_preset", "dedupe_key_template", "depends_on", "event_type", "expected_duration_ms", "file_globs",
    "initial_backoff_ms", "jitter_percent", "max_backoff_ms", "max_dollars", "max_iterations", "max_tokens",
    "max_tokens_in", "max_tokens_out", "max_transport_retries", "max_wallclock_ms", "network_allowlist",
    "on_non_zero", "recovery_mode", "stale_after_ms", "timeout_ms", "transport_retries",
)  # fmt: skip
USUAL = {key: re.sub("_(.)", lambda letter: letter[1].upper(), key) for key in _COMPILED}
_OURS = {"steps", "triggers", "budget", "memory", "permissions", "requirements", "retry", "verification"}
"""The keys that lead on to our own keys. Under any other, such as a schema, the keys are the user's."""
FLAT_GATES = {"output_contains": "value", "json_schema": "schema"}


def respell(document: Document) -> Document:
    return document._replace(data=_respell(document, document.data))


def _respell(document: Document, node: Any) -> Any:
    places = document.places_in(node)
    if isinstance(node, list):
        return _tracked(document, [_respell(document, item) for item in node], places.items())
    if not isinstance(node, dict) or (node.keys().isdisjoint(USUAL) and node.keys().isdisjoint(_OURS)):
        return node
    spelt = {}
    for key, value in node.items():
        if key in USUAL and USUAL[key] in node:
            message = f"`{key}` and `{USUAL[key]}` are the same key. Keep one."
            raise Refusal.of("invalid_spec", message, file=str(document.path), line=places[key][0])
        if key == "verification" and isinstance(value, dict) and value.keys() <= FLAT_GATES.keys():
            value = _gates(document, value)
        spelt[USUAL.get(key, key)] = _respell(document, value) if key in _OURS else value
    return _tracked(document, spelt, ((USUAL.get(str(key), key), place) for key, place in places.items()))


def _gates(document: Document, flat: dict[str, Any]) -> list[Any]:
    gates, places = [], document.places_in(flat)
    for kind, value in flat.items():
        gate = {"type": kind, FLAT_GATES[kind]: value}
        gates.append(_tracked(document, gate, ((key, places[kind]) for key in gate)))
    return _tracked(document, gates, enumerate(places[kind] for kind in flat))


def _tracked[T](document: Document, container: T, places: Iterable[tuple[Key, Place]]) -> T:
    document.places[id(container)] = container, dict(places)
    return container
