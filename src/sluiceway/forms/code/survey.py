"""Describes the flows in a Python file without running any of it."""

import ast
import re
from typing import Any, NamedTuple

from sluiceway.forms.program import Param, Source
from sluiceway.kernel.errors import Refusal

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\s*$|^:param\b", re.MULTILINE)


class Sketch(NamedTuple):
    """`entry` is the function's name. A default that is not a literal is given as it is written."""

    entry: str
    name: str
    description: str
    params: list[Param]


def survey(source: Source) -> list[Sketch]:
    try:
        tree = ast.parse(source.text)
    except (SyntaxError, ValueError) as error:
        message = f"it is not valid Python: {getattr(error, 'msg', error)}"
        raise Refusal.of("invalid_spec", message, file=str(source.path), line=getattr(error, "lineno", None)) from None
    return [
        _sketch(node, decorator)
        for node in tree.body
        if isinstance(node, ast.AsyncFunctionDef)
        for decorator in node.decorator_list
        if _last_name(getattr(decorator, "func", decorator)) == "flow"
    ]


def description_in(doc: str) -> str:
    """A docstring, up to where it lists the parameters."""
    return _SECTION.split(doc)[0].strip()


def help_in(doc: str, name: str) -> str:
    """What a docstring says of a parameter, under `Args:` or as `:param name:`."""
    section = _SECTION.search(doc)
    entry = rf"^([ \t]*)(?::param (?:\S+ )?)?{name}(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)"
    found = section and re.search(entry, doc[section.start() :], re.MULTILINE)
    return " ".join(found[2].split()) if found else ""


def _sketch(node: ast.AsyncFunctionDef, decorator: ast.expr) -> Sketch:
    header = {word.arg: word.value for word in getattr(decorator, "keywords", ())}
    header |= dict(zip(["name"], getattr(decorator, "args", ()), strict=False))
    said = {key: value.value for key, value in header.items() if isinstance(value, ast.Constant)}
    doc, args = ast.get_docstring(node) or "", node.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    params = [
        Param(
            arg.arg,
            _annotated_help(arg.annotation) or help_in(doc, arg.arg),
            default is None,
            value := default and _literal(default),
            switch=isinstance(value, bool) or _last_name(arg.annotation) == "bool",
        )
        for arg, default in zip([*positional, *args.kwonlyargs], defaults, strict=True)
    ]
    name, description = said.get("name") or node.name, said.get("description") or description_in(doc)
    return Sketch(node.name, str(name), str(description), params[1:])


def _last_name(node: ast.expr | None) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _annotated_help(node: ast.expr | None) -> str:
    if isinstance(node, ast.Subscript) and _last_name(node.value) == "Annotated" and isinstance(node.slice, ast.Tuple):
        notes = (part.value for part in node.slice.elts[1:] if isinstance(part, ast.Constant))
        return next((note for note in notes if isinstance(note, str)), "")
    return ""


def _literal(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
    except ValueError, TypeError:
        return ast.unparse(node)
    return ast.unparse(node) if isinstance(value, set | bytes | complex) else value
