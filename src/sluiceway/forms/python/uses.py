"""What a function does with the names that it is given or finds around it, read from its syntax tree.

To know that a function reads `config["model"]` and only appends to `log` is to know that the rest of `config`, and all
of `log`, cannot change its result.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from sluiceway.kernel.tuples import NamedTuple

type Hop = tuple[str, Any]
"""`(".", name)` is an attribute, `("[]", key)` or `("get", key)` a constant key, and `ANY` a key that varies."""
ANY: Hop = ("*", None)

MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "put", "put_nowait", "remove",
    "reverse", "sort", "subtract", "update", "write", "writelines",
})  # fmt: skip
"""Methods of the standard containers that tell the caller nothing about what they hold."""
TAKERS = frozenset({"pop", "popleft", "setdefault"})
"""Those that are as good as mutators when their value is dropped."""
LABELS = ("__name__", "__qualname__", "__doc__")
"""What a function has that does not count, unless some code looks at it."""


class Use(NamedTuple):
    """`writes` is None for a read. Otherwise it is the method called on what `path` leads to, or one of these:

    "=" when the name itself is updated, "[]" when an item is stored, and ".name" when an attribute is. `passed`
    is the name of a function that it is handed to, and its position or keyword among the arguments.
    """

    name: str
    path: tuple[Hop, ...] = ()
    writes: str | None = None
    passed: tuple[str, int | str] | None = None


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]

    def modules(self, package: str) -> list[str]:
        """The full name of the module, and then those of the names taken from it, which may be modules too."""
        base = package.rsplit(".", self.level - 1)[0] if self.level else ""
        module = ".".join(filter(None, (base, self.module)))
        return [module, *(f"{module}.{name}" for name in self.names)]


class Reading(NamedTuple):
    """A function's code as a digest, its uses of its parameters and of outer names, and the imports inside it.

    `labels` are those that it reads from objects which cannot be known until it runs, as in a loop over functions.
    """

    text: str
    parameters: Sequence[Use]
    outer: Sequence[Use]
    imports: Sequence[Import]
    labels: Sequence[str]
    decorators: str = ""


def scan(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, text: str, decorators: str) -> Reading:
    scope, parameters = _Scope([], []), set(_parameters(node.args))
    scope.bound.update(parameters)
    scope.visit_all(node.body if isinstance(node.body, list) else [node.body])
    own = list(dict.fromkeys(use for use in scope.uses if use.name in parameters))
    outer = list(dict.fromkeys(scope.free() + scope.escaped))
    labels = [use.path[-1][1] for use in scope.labelled if ANY in use.path or use not in outer]
    return Reading(text, own, outer, scope.imports, labels, decorators)


def imports_of(node: ast.AST) -> list[Import]:
    match node:
        case ast.Import():
            return [Import(alias.name, 0, ()) for alias in node.names]
        case ast.ImportFrom():
            return [Import(node.module or "", node.level, tuple(alias.name for alias in node.names))]
        case ast.Call(
            ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
            [ast.Constant(str(name)), *_],
        ):
            return [Import(name.lstrip("."), len(name) - len(name.lstrip(".")), ())]
    return []


def _parameters(args: ast.arguments) -> list[str]:
    return [arg.arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg) if arg]


class _Scope(ast.NodeVisitor):
    """`escaped` holds the uses of names that an inner scope declared global, which no scope between can bind."""

    def __init__(self, imports: list[Import], labelled: list[Use]) -> None:
        self.imports, self.labelled = imports, labelled
        self.uses: list[Use] = []
        self.escaped: list[Use] = []
        self.bound: set[str] = set()
        self.declared: dict[str, bool] = {}

    def free(self) -> list[Use]:
        return [use for use in self.uses if use.name not in self.bound or use.name in self.declared]

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _nested(self, bound: Iterable[str], body: Iterable[ast.AST | None], *, hides: bool = True) -> None:
        inner = _Scope(self.imports, self.labelled)
        inner.bound.update(bound)
        inner.visit_all(body)
        self.escaped += inner.escaped
        for use in inner.free() if hides else inner.uses:
            (self.escaped if inner.declared.get(use.name) else self.uses).append(use)

    def generic_visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            self.bound.add(node.name)
        super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        pass

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.uses.append(Use(node.id))
        else:
            self.bound.add(node.id)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.declared.update(dict.fromkeys(node.names, isinstance(node, ast.Global)))

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.imports += imports_of(node)
        self.bound.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.bound.add(node.name)
        self.visit_all([*node.decorator_list, node.args, node.returns])
        self._nested(_parameters(node.args), node.body)

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit(node.args)
        self._nested(_parameters(node.args), [node.body])

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.bound.add(node.name)
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self._nested((), node.body, hides=False)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        first, *rest = node.generators
        self.visit(first.iter)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._nested((), [first.target, *first.ifs, *rest, *results])

    visit_Nonlocal, visit_ImportFrom, visit_AsyncFunctionDef = visit_Global, visit_Import, visit_FunctionDef
    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if isinstance(node.ctx, ast.Load):
            self._follow(node, None)
        elif isinstance(node, ast.Attribute):
            self._follow(node.value, f".{node.attr}")
        else:
            self._follow(node.value, "[]")
            self.visit(node.slice)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call, dropped: bool = False) -> None:
        method = node.func
        self.imports += imports_of(node)
        if "getdoc" in (getattr(method, "id", None), getattr(method, "attr", None)):
            self.labelled.append(Use("", ((".", "__doc__"),)))
        if isinstance(method, ast.Attribute) and (method.attr in MUTATORS or (dropped and method.attr in TAKERS)):
            self._follow(method.value, method.attr)
        elif _lookup(node, "get") and isinstance(node.args[0], ast.Constant):
            return self._follow(node, None)
        elif isinstance(method, ast.Name) and not any(isinstance(arg, ast.Starred) for arg in node.args):
            for at, arg in (*enumerate(node.args), *((keyword.arg, keyword.value) for keyword in node.keywords)):
                if isinstance(arg, ast.Name) and at is not None:
                    self.uses.append(Use(arg.id, passed=(method.id, at)))
                else:
                    self.visit(arg)
            return self.visit_all([method])
        else:
            self.visit(method)
        return self.visit_all([*node.args, *node.keywords])

    def visit_Expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Call):
            self.visit_Call(node.value, dropped=True)
        else:
            self.visit(node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.uses.append(Use(node.target.id, (), "="))
        self.visit_all([node.target, node.value])

    def visit_Assign(self, node: ast.Assign) -> None:
        """`n = n + 1` and `calls[x] = calls.get(x, 0) + 1` are `+=` by other spellings."""
        match node:
            case ast.Assign([ast.Name() | ast.Attribute() | ast.Subscript() as target], ast.BinOp(old, op, more)):
                holder, given = _lookup(old, "get"), getattr(old, "args", [])
                if ast.unparse(ast.Subscript(holder, given[0]) if holder else old) == ast.unparse(target):
                    return self.visit_all([ast.AugAssign(target, op, more), *given])
        return self.generic_visit(node)

    def _follow(self, node: ast.expr, writes: str | None) -> None:
        """Note the chain of attributes and keys that ends at `node`, and visit whatever else is in it."""
        path: list[Hop] = []
        while True:
            if isinstance(node, ast.Attribute):
                path.append((".", node.attr))
                node = node.value
            elif isinstance(node, ast.Subscript):
                path.append(("[]", node.slice.value) if isinstance(node.slice, ast.Constant) else ANY)
                self.visit(node.slice)
                node = node.value
            elif isinstance(node, ast.Call) and (holder := _lookup(node, "get", "setdefault")):
                key = node.args[0]
                path.append(("get", key.value) if isinstance(key, ast.Constant) else ANY)
                self.visit_all([*node.args, *node.keywords])
                node = holder
            else:
                break
        if isinstance(node, ast.Name):
            self.uses.append(use := Use(node.id, tuple(reversed(path)), writes))
            if path and path[0][1] in LABELS and (".", "__class__") not in path:
                self.labelled.append(use)
        else:
            self.visit(node)


def _lookup(node: ast.expr, *methods: str) -> ast.expr | None:
    """What is looked in, if `node` calls one of these methods with a key."""
    if isinstance(node, ast.Call) and node.args and isinstance(node.func, ast.Attribute) and node.func.attr in methods:
        return node.func.value
    return None
