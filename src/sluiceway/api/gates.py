"""The named gates, for `.gate(...)`. Each gives the mapping that a step file would hold.

`at` is a path into the step's output, such as `["plan", 0]`. Without it a gate judges the whole text.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

lazy from sluiceway.forms.code.pending import Duration, seconds

__all__ = ["artifact_exists", "command", "contains", "regex", "schema", "steps_green", "word_count"]

type Gate = dict[str, Any]
type Route = Sequence[str | int] | None


def command(command: str | Sequence[str], *, at: Route = None, timeout: Duration | None = None) -> Gate:
    """The command exits 0. It has the text in $INPUT, and in the file that $INPUT_FILE names."""
    gate = _gate("subprocess_gate", command=command if isinstance(command, str) else shlex.join(map(str, command)))
    if timeout is not None:
        gate["timeoutMs"] = round(seconds(timeout, "timeout") * 1000)
    return gate if at is None else gate | {"from_output": at}


def contains(text: str) -> Gate:
    """The output contains this text."""
    return _gate("output_contains", value=text)


def regex(pattern: str, flags: str = "", *, at: Route = None) -> Gate:
    """The RE2 pattern is found in the output. `flags` are any of i, m and s."""
    return _gate("regex_match", pattern=pattern, flags=flags, in_output_at=at)


def schema(schema: Mapping[str, Any] | bool) -> Gate:
    """The output fits a JSON Schema."""
    return _gate("json_schema", schema=schema)


def word_count(min: int | None = None, max: int | None = None) -> Gate:
    """The output has from `min` to `max` words."""
    return _gate("word_count_bounds", min=min, max=max)


def artifact_exists(path: str | os.PathLike[str]) -> Gate:
    """The agent created or changed this file."""
    return _gate("artifact_exists", path=os.fspath(path))


def steps_green(*ids: str) -> Gate:
    """Each of these shell steps recorded exit 0."""
    return _gate("steps_green", ids=list(ids))


def _gate(kind: str, **fields: object) -> Gate:
    return {"type": kind} | {key: value for key, value in fields.items() if value is not None}
