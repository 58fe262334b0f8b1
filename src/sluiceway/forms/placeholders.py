"""A flow's `args`, and the `{{placeholders}}` that stand for them and for steps' outputs."""

import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from sluiceway.forms.documents import Document, Key
from sluiceway.forms.program import Param
from sluiceway.kernel.values import Json
from sluiceway.steps.results import as_text
lazy from sluiceway.forms.quoting import refer

PLACEHOLDER = re.compile(r"\{\{[ \t]*+(steps\.[^{}\n]{1,400}?|[A-Za-z_][A-Za-z0-9_]*+)[ \t]*+\}\}")


class Arg(Struct, forbid_unknown_fields=True, frozen=True):
    """An argument of the flow. One with no `default` is required."""

    help: str = ""
    default: str | float | bool | None = None


type WrittenArg = Arg | str | float | bool | None


def read_params(document: Document, *route: Key) -> list[Param]:
    """The `args` mapping at that route, if there is one. Every argument is text. Raises a Refusal."""
    params: dict[str, Param] = {}
    for name, arg in (document.convert(dict[str, WrittenArg] | None, *route) or {}).items():
        if not (name.isascii() and name.isidentifier()):
            message = f"`{name}` cannot name an argument. Use letters, digits and _, and begin with a letter."
            raise document.refusal(message, *route, name)
        default = document.text(*route, name, "default") if isinstance(arg, Arg) else document.text(*route, name)
        param = Param(name, arg.help if isinstance(arg, Arg) else "", default is None, default, _to_text)
        if twin := params.get(param.flag):
            raise document.refusal(f"`{twin.name}` and `{name}` both give {param.flag}. Rename one.", *route, name)
        params[param.flag] = param
    return list(params.values())


def _to_text(value: Any) -> str:
    if value is None:
        raise ValueError("it must be text, not null.")
    return as_text(value)


def names(text: str) -> list[str]:
    """What stands between the braces of each `{{name}}` and `{{steps...}}`, in order."""
    return PLACEHOLDER.findall(text) if "{{" in text else []


def fill(text: str, values: Mapping[str, Json]) -> str:
    """Put in the values by name, text as it is and the rest as JSON. Other `{{...}}` text stays, as does a value's."""
    return PLACEHOLDER.sub(lambda found: as_text(values[found[1]]) if found[1] in values else found[0], text)


class Script(NamedTuple):
    """A shell command that refers to variables. `variables` has the variable of each placeholder, by name."""

    command: str
    variables: Mapping[str, str] = {}

    def values(self, values: Mapping[str, Json]) -> dict[str, str]:
        """For `Shell.values`, from the values by name."""
        return {variable: as_text(values[name]) for name, variable in self.variables.items()}


def script(command: str, known: Container[str]) -> Script:
    """Turn each placeholder with a known name into a reference to a variable, so that no value is read as code.

    Raises ValueError, with the fix, for one that stands where its value could not arrive unchanged.
    """
    if not any(name in known for name in names(command)):
        return Script(command)

    found = [found for found in PLACEHOLDER.finditer(command) if found[1] in known]
    return Script(*refer(command, found))
