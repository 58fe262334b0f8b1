"""A function's source, reduced to what matters and spelt the same on every version of Python.

Source is trusted only if it compiles to the very code that is loaded. Otherwise the bytecode is read.
"""

import ast
import warnings
from functools import lru_cache
from types import CodeType
from typing import Any

from sluiceway.forms.python import texts
from sluiceway.forms.python.uses import Reading, scan
from sluiceway.kernel.digest import digest
lazy from sluiceway.forms.python import bytecode

type Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUTURE_ANNOTATIONS, _TOP_LEVEL_AWAIT = 0x1000000, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_COSMETIC = frozenset({"ctx", "kind", "type_comment", "type_ignores", "simple"})
_readings: dict[int, tuple[CodeType, Reading]] = {}


def read(code: CodeType) -> Reading:
    if (known := _readings.get(id(code))) is None:
        known = _readings[id(code)] = code, _read(code)  # Holding the code keeps its id from being used again.
    return known[1]


def _read(code: CodeType) -> Reading:
    if (node := _find(code)) is None:
        texts.read(code.co_filename)
        node = _find(code)
    if node is None:
        return bytecode.read(code)
    # The name, the decorators and the defaults' expressions stay out. What the last two made counts as values.
    args = {field: shape(value) for field, value in ast.iter_fields(node.args) if "defaults" not in field}
    body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    text = digest("source", isinstance(node, ast.AsyncFunctionDef), args, shape(body))
    decorators = getattr(node, "decorator_list", None)
    return scan(node, text, digest("decorators", shape(decorators)) if decorators else "")


def shape(node: Any) -> Any:
    """A syntax tree as JSON, without positions, docstrings, or the empty fields that differ between versions."""
    if isinstance(node, list):
        return [shape(item) for item in node if not _says_nothing(item)]
    if isinstance(node, ast.Constant):
        return ["=", hex(node.value) if type(node.value) is int else ascii(node.value)]
    if isinstance(node, ast.AST):
        fields = ((field, shape(value)) for field, value in ast.iter_fields(node) if field not in _COSMETIC)
        return [type(node).__name__, {field: value for field, value in fields if value is not None and value != []}]
    return node


def _says_nothing(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def parse(text: bytes | str, filename: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Python has already said them once.
        return ast.parse(text, filename)


def _find(code: CodeType) -> Function | None:
    for text in texts.versions(code.co_filename):
        codes, nodes = _index(text, code.co_flags & _FUTURE_ANNOTATIONS)
        place = code.co_firstlineno, code.co_name
        if any(other == code and other.co_linetable == code.co_linetable for other in codes.get(place, ())):
            found = nodes.get(place, [])
            if len(found) > 1:
                found = [node for node in found if _holds(node, code)] or [node for node in found if _makes(node, code)]
            return max(found, key=lambda node: node.col_offset, default=None)
    return None


def _holds(node: Function, code: CodeType) -> bool:
    """Whether some of the code lies in the body of this lambda, which is one of several on a line."""
    body: Any = node.body
    begins, ends = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return any(
        column is not None and begins <= (line, column) < (last, end) <= ends
        for line, last, column, end in code.co_positions()
    )


def _makes(node: Any, code: CodeType) -> bool:
    """Whether this lambda compiles to the same as the code. One that gives a constant may have no positions."""
    made = [it for it in compile(ast.Expression(node), "", "eval").co_consts if type(it) is CodeType][-1]
    return (made.co_code, made.co_varnames, repr(made.co_consts)) == (
        code.co_code,
        code.co_varnames,
        repr(code.co_consts),
    )


@lru_cache(maxsize=256)
def _index(
    text: bytes | str, flags: int
) -> tuple[dict[tuple[int, str], list[CodeType]], dict[tuple[int, str], list[Function]]]:
    """What a text compiles to and what it parses to, each by first line and name."""
    codes: dict[tuple[int, str], list[CodeType]] = {}
    nodes: dict[tuple[int, str], list[Function]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            units = [tree]
            if isinstance(text, str):  # A notebook compiles each statement alone, which can give other bytecode.
                units += [ast.Module([statement], []) for statement in tree.body]
            pending = [compile(unit, "", "exec", flags | _TOP_LEVEL_AWAIT, dont_inherit=True) for unit in units]
    except SyntaxError, ValueError:
        return codes, nodes
    for code in pending:
        codes.setdefault((code.co_firstlineno, code.co_name), []).append(code)
        pending += [inner for inner in code.co_consts if type(inner) is CodeType]
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            nodes.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            nodes[first.lineno, node.name] = [node]
    return codes, nodes
