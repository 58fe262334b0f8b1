"""How gates, bindings, placeholders and reports see the result of each kind of step.

A `shell` step's value is `{"exit_code", "stdout", "stderr"}`. An `agent` step's is `{"summary", "output",
"artifacts", "session"}`, where `output` is its structured answer or None. Any other step's value is its output.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sluiceway.kernel.values import Json

TAIL = 64 * 1024

Route = Sequence[str | int]


class Result(NamedTuple):
    """`value` is plain JSON."""

    kind: str
    value: Json

    @property
    def text(self) -> str:
        """All of a command's stdout, an agent's answer, or else the value: text as it is, and the rest as JSON."""
        if self.kind == "agent" and self.value["output"] is not None:
            return as_text(self.value["output"])
        return as_text(self.value[_TEXT[self.kind]] if self.kind in _TEXT else self.value)

    @property
    def artifacts(self) -> Sequence[str]:
        return list(self.value["artifacts"]) if self.kind == "agent" else ()

    @property
    def output(self) -> Json:
        """What a schema judges, and what a binding with no path gives."""
        if self.kind == "shell":
            return _envelope(self.value["exit_code"], self.value["stdout"], self.value["stderr"])
        if self.kind != "agent":
            return self.value
        if self.value["output"] is not None:
            return self.value["output"]
        try:
            if isinstance(parsed := json.loads(self.text), dict):
                return parsed
        except ValueError, RecursionError:
            pass
        return {**_envelope(0, self.text, ""), "artifacts": self.artifacts}

    def at(self, route: Route) -> Json:
        """Part of the output. Raises LookupError, saying what there is, if the route leads nowhere."""
        node = self.output
        if route and self.kind in _TEXT and isinstance(node, dict):
            whole = {"stderr": self.value["stderr"]} if self.kind == "shell" else {"artifacts": self.artifacts}
            node = {"stdout": self.text, **whole, **node}
        for depth, part in enumerate(route):
            if isinstance(node, dict) and str(part) in node:
                node = node[str(part)]
            elif isinstance(node, list) and isinstance(part, int) and 0 <= part < len(node):
                node = node[part]
            else:
                found = f"its keys are {', '.join(node)}" if isinstance(node, dict) and node else f"it is {brief(node)}"
                raise LookupError(f"the output has nothing at {list(route[: depth + 1])}: {found}")
        return node


_TEXT = {"shell": "stdout", "agent": "summary"}


def _envelope(code: int, stdout: str, stderr: str) -> dict[str, Any]:
    return {"exit_code": code, "stdout_tail": stdout[-TAIL:], "stderr_tail": stderr[-TAIL:]}


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_bytes(text: str) -> bytes:
    """UTF-8, with the bytes that a command printed and that were not UTF-8 as they were."""
    return text.encode(errors="surrogateescape")


def readable(text: str) -> str:
    """Text that any library accepts: bytes that were not UTF-8 become U+FFFD."""
    return text if text.isascii() else text.encode(errors="surrogatepass").decode(errors="replace")


def brief(value: Json, length: int = 200) -> str:
    """A value quoted in a message."""
    text = json.dumps(value[: length + 1] if isinstance(value, str) else value, ensure_ascii=False)
    return readable(text if len(text) <= length else f"{text[:length]}...")


def tail(*texts: str, length: int = 2000) -> str:
    """The ends of a command's streams, as evidence."""
    ends = (text if len(text) <= length else f"...{text[-length:]}" for text in map(str.strip, texts) if text)
    return readable("\n".join(ends))
