"""YAML and JSON files as plain data that remembers its lines.

YAML is read by version 1.2's core schema, so `on`, `no` and dates are text. Every key is text, as it was typed.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple, overload

lazy import msgspec
lazy from yaml import CBaseLoader, YAMLError

from sluiceway.kernel.errors import Diagnostic, Refusal, Severity
lazy from sluiceway.forms.fitting import fit

MAX_DEPTH = 100
MAX_VALUES = 500_000
MAX_TEXT = 64 * 2**20
MAX_FAULTS = 20

type Key = str | int
type Place = tuple[int, str | None]
"""The line of a key or item, and how its value was typed if that was without quotes."""

type _Event = tuple[str, str, str | None, int]
"""What was read (one of `{`, `[`, `end`, `plain`, `quoted` and `alias`), its text, its anchor and its line."""


class Document(NamedTuple):
    """A route is the keys and indexes that lead from the top of `data` to a value. `kind` is that of refusals.

    An alias gives the very object that its anchor names, so `data` is not to be changed.
    """

    path: Path
    data: Any
    places: dict[int, tuple[object, dict[Key, Place]]]
    """By the id of each mapping and list, which is kept here so that no other object can get that id."""
    kind: str = "invalid_spec"

    def at(self, *route: Key) -> Any:
        """The value there, or None."""
        return self._follow(route)[0]

    def line(self, *route: Key) -> int:
        """The line of the key or item there, or of the last one on the way that exists."""
        return self._follow(route)[1][0]

    def text(self, *route: Key) -> str | None:
        """A single value as it was typed: `1.10` is not 1.1. None for a mapping, a list, or nothing."""
        value, (_, typed) = self._follow(route)
        return value if isinstance(value, str) or value is None else typed

    def diagnostic(
        self, message: str, *route: Key, kind: str = "", severity: Severity = "refusal", step: str | None = None
    ) -> Diagnostic:
        return Diagnostic(kind or self.kind, message, severity, step, str(self.path), self.line(*route))

    def refusal(self, message: str, *route: Key, kind: str = "") -> Refusal:
        return Refusal(self.diagnostic(message, *route, kind=kind))

    @overload
    def convert[T](self, shape: type[T], *route: Key) -> T: ...
    @overload
    def convert(self, shape: object, *route: Key) -> Any: ...
    def convert(self, shape: Any, *route: Key) -> Any:
        """The value there as a msgspec type, whose structs should forbid unknown fields. Raises a Refusal.

        `yes` is true where a boolean is wanted, `true` and `42` are text where text is wanted, and a key with no
        value is as good as absent.
        """
        try:
            return msgspec.convert(self.at(*route), shape)
        except msgspec.ValidationError:
            return fit(self, shape, route)

    def places_in(self, node: object) -> dict[Key, Place]:
        return found[1] if (found := self.places.get(id(node))) else {}

    def _follow(self, route: tuple[Key, ...]) -> tuple[Any, Place]:
        node = self.data
        place: Place = (1, None)
        for key in route:
            try:
                place = self.places[id(node)][1][key]
            except KeyError:
                return None, place
            node = node[key]
        return node, place


def parse(text: str, path: Path, kind: str = "invalid_spec") -> Document:
    """Raises a Refusal of the given kind, with the line, if the text is malformed."""
    builder = _Builder()
    try:
        data = builder.build(_json_events(text) if _is_json(text, path) else _yaml_events(text))
    except _Malformed as error:
        raise Refusal.of(kind, error.args[0], file=str(path), line=error.args[1]) from None
    return Document(path, data, builder.places, kind)


class _Malformed(Exception):
    """Its arguments are the message and the line."""


class _Builder:
    def __init__(self) -> None:
        self.places: dict[int, tuple[object, dict[Key, Place]]] = {}
        self.anchors: dict[str, tuple[Any, str | None, int, int, int]] = {}
        self.values = self.characters = self.deepest = 0

    def build(self, events: Iterator[_Event]) -> Any:
        self.events = events
        data = self._value(first, 0)[0] if (first := next(events, None)) else None
        if second := next((event for event in events if event[:2] != ("plain", "")), None):
            raise _Malformed("a second YAML document begins here. Keep one to a file, and remove the `---`.", second[3])
        return data

    def _value(self, event: _Event, depth: int) -> tuple[Any, str | None]:
        what, text, anchor, line = event
        if anchor:
            return self._anchored(anchor, (what, text, None, line), depth)
        self.values += 1
        self.characters += len(text)
        if what == "plain":
            return _resolve(text), text
        if what == "quoted":
            return text, None
        if what == "alias":
            if text not in self.anchors:
                message = f"`*{text}` names no anchor that is complete above it. If it is text, put it in quotes."
                raise _Malformed(message, line)
            value, typed, values, characters, height = self.anchors[text]
            self.values, self.characters = self.values + values, self.characters + characters
            self._limit(depth + height, line)
            return value, typed
        self._limit(depth + 1, line)
        return self._mapping(depth + 1) if what == "{" else self._list(depth + 1), None

    def _anchored(self, anchor: str, event: _Event, depth: int) -> tuple[Any, str | None]:
        """Weigh the value, since each alias of it counts in full."""
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, depth
        value, typed = self._value(event, depth)
        self.anchors[anchor] = value, typed, self.values - values, self.characters - characters, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return value, typed

    def _limit(self, depth: int, line: int) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise _Malformed(_TOO_DEEP, line)
        if self.values > MAX_VALUES or self.characters > MAX_TEXT:
            raise _Malformed(_TOO_MUCH, line)

    def _list(self, depth: int) -> list[Any]:
        items: list[Any] = []
        places = self._track(items)
        while (event := next(self.events))[0] != "end":
            value, typed = self._value(event, depth)
            places[len(items)] = event[3], typed
            items.append(value)
            if self.values > MAX_VALUES:
                self._limit(depth, event[3])
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        places = self._track(mapping)
        merged: list[Any] = []
        while (event := next(self.events))[0] != "end":
            what, key, anchor, line = event
            if anchor or what not in ("plain", "quoted"):
                name, typed = self._value(event, depth)
                if isinstance(name, dict | list):
                    raise _Malformed("a key must be text. If a value begins with `{{`, put it in quotes.", line)
                key = name if typed is None else typed
            if key in places:
                raise _Malformed(f"`{key}` is repeated: it is on line {places[key][0]} too. Keep one of them.", line)
            value, typed = self._value(next(self.events), depth)
            if key == "<<" and what == "plain":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, dict) for other in merged):
                    raise _Malformed("`<<` merges a mapping or a list of them, as in `<<: *defaults`.", line)
            else:
                mapping[key], places[key] = value, (line, typed)
            if self.values > MAX_VALUES:
                self._limit(depth, line)
        for other in merged:
            for key in other:
                if key not in mapping:
                    mapping[key], places[key] = other[key], self.places[id(other)][1][key]
        return mapping

    def _track(self, container: object) -> dict[Key, Place]:
        return self.places.setdefault(id(container), (container, {}))[1]


_TOO_DEEP = f"values are nested more deeply than the limit of {MAX_DEPTH} levels. Flatten them."
_TOO_MUCH = (
    f"with its aliases written out, the file is past the limits of {MAX_VALUES:,} values and {MAX_TEXT >> 20} MiB of "
    "text. Split it."
)
_JSON_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"([-+]?[0-9]+)|(0o[0-7]+|0x[0-9a-fA-F]+)|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)


def _resolve(text: str) -> Any:
    """What a value without quotes stands for. A number that JSON cannot hold stays text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400 or not (number := _NUMBER.fullmatch(text)):
        return text
    if number.lastindex:
        return int(text, 10 if number[1] else 0)
    return float(text) if isfinite(float(text)) else text


def _is_json(text: str, path: Path) -> bool:
    if path.suffix.lower() != ".json" and not text.lstrip().startswith("{"):
        return False
    commas = (found for found in re.finditer(f"{_JSON_STRING}|,", text) if found[0] == ",")
    if text.count(",") > MAX_VALUES and any(islice(commas, MAX_VALUES, None)):  # Before they fill the memory.
        raise _Malformed(_TOO_MUCH, 1)
    try:
        json.loads(text, parse_int=str)
    except RecursionError:
        raise _Malformed(_TOO_DEEP, 1) from None
    except json.JSONDecodeError as error:
        if path.suffix.lower() != ".json":
            return False
        advice = "JSON has double quotes only, no comments, and no comma before `}` or `]`."
        raise _Malformed(
            f"this is not valid JSON: {error.msg} (column {error.colno}). {advice}", error.lineno
        ) from None
    return True


def _json_events(text: str) -> Iterator[_Event]:
    line = 1
    for found in re.finditer(_JSON_STRING + r"|[][{}\n]|[-+.\w]+", text):
        token = found[0]
        if token[0] == '"':
            value = json.loads(token) if "\\" in token else token[1:-1]
            if "\\u" in token and re.search("[\ud800-\udfff]", value):
                raise _Malformed("a \\u escape here is half of a character. Complete it, or remove it.", line)
            yield "quoted", value, None, line
        elif token == "\n":
            line += 1
        else:
            yield token if token in "{[" else "end" if token in "]}" else "plain", token, None, line


_YAML_EVENTS = {
    "MappingStartEvent": "{",
    "SequenceStartEvent": "[",
    "MappingEndEvent": "end",
    "SequenceEndEvent": "end",
}
_YAML_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}

# libyaml follows YAML 1.1 in taking these three characters for line ends, so it is shown private-use ones instead.
_HIDE = {0x85: 0x10FFF0, 0x2028: 0x10FFF1, 0x2029: 0x10FFF2}
_SHOW = {shown: char for char, shown in _HIDE.items()}


def _yaml_events(text: str) -> Iterator[_Event]:
    hidden = any(chr(char) in text for char in _HIDE)
    events: Iterator[Any] = iter(CBaseLoader(text.translate(_HIDE) if hidden else text).get_event, None)
    try:
        for event in events:
            name, line = type(event).__name__, event.start_mark.line + 1
            if name == "ScalarEvent":
                tag = event.tag and _tag(event, line)
                quoted = tag.endswith("str") if tag else event.style
                value = event.value.translate(_SHOW) if hidden else event.value
                yield "quoted" if quoted else "plain", value, event.anchor, line
            elif name == "AliasEvent":
                yield "alias", event.anchor, None, line
            elif (what := _YAML_EVENTS.get(name)) == "end":
                yield what, "", None, line
            elif what:
                if event.tag:
                    _tag(event, line)
                yield what, "", event.anchor, line
    except YAMLError as error:
        raise _explain(error, text) from None


def _tag(event: Any, line: int) -> str:
    """YAML would drop the `!` of `command: ! grep x` without a word, and so turn the command's meaning round."""
    if (tag := str(event.tag)) not in _YAML_TAGS:
        raise _Malformed("YAML reads a value that begins with `!` as a tag. Put the whole value in quotes.", line)
    return tag


def _explain(error: Any, text: str) -> _Malformed:
    if not hasattr(error, "problem_mark"):
        line = text.encode()[: error.position].count(b"\n") + 1
        return _Malformed(f"there is a control character here (U+{error.character:04X}). Remove it.", line)
    lines = text.split("\n")
    opened = error.context_mark and ("end of stream" in error.problem or "simple key" in error.context)
    line = min((error.context_mark if opened else error.problem_mark).line + 1, len(lines))
    written = lines[line - 1]
    if "\t" in written.removesuffix(written.lstrip()):
        advice = "Indent with spaces, not tabs."
    elif odd := re.search(r"^ *([^\S \t\n])|[:-]([^\S \t\n])", "\n".join(lines[max(line - 2, 0) : line]), re.MULTILINE):
        advice = f"There is a U+{ord(odd[0][-1]):04X} here or on the line above. Use a plain space."
    elif written.startswith("```"):
        advice = "Remove the Markdown fence."
    elif "nesting" in error.problem:
        return _Malformed(_TOO_DEEP, line)
    elif "escape" in error.problem:
        advice = "In double quotes a backslash begins an escape: use single quotes."
    else:
        advice = "Check the indentation and the quotes. Text that holds `: ` or begins with a sign goes in quotes."
    return _Malformed(f"this is not valid YAML: {error.problem} {error.context or ''}".strip() + f". {advice}", line)
