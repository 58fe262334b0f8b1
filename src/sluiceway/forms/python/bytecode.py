"""Reads a function that has no source, such as one made by `exec`. The reading holds for one version of Python."""

import dis
from collections.abc import Iterator, Sequence
from types import CodeType

from sluiceway.forms.python.uses import ANY, LABELS, MUTATORS, Hop, Import, Reading, Use
from sluiceway.kernel.digest import digest

_FILLER = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL", "NOT_TAKEN"})
_GLOBALS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_UPDATES = frozenset({"LOAD_ATTR", "BINARY_OP", "COPY", "SWAP"})
_KIND_FLAGS = 0x04 | 0x08 | 0x20 | 0x80 | 0x200  # *args, **kwargs, and the three kinds of generator.
_JUMPS = frozenset(dis.hasjump)


def read(code: CodeType) -> Reading:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    own: list[Use] = [Use(name) for name in parameters]
    outer: list[Use] = []
    imports: list[Import] = []
    labels: list[str] = []
    for part in _parts(code):
        steps = _instructions(part)
        labels += ["__doc__"] if "getdoc" in part.co_names else []
        for at, step in enumerate(steps):
            if step.opname in _GLOBALS or (
                step.opname.startswith("LOAD_") and step.opname.endswith("DEREF") and step.argval in code.co_freevars
            ):
                outer.append(_use(steps, at))
            elif step.opname == "LOAD_ATTR" and step.argval in LABELS:
                labels.append(step.argval)
            elif step.opname == "LOAD_CONST" and steps[at - 1].argval in ("import_module", "__import__"):
                imports.append(Import(str(step.argval), 0, ()))
            elif step.opname == "IMPORT_NAME":
                imports.append(Import(step.argval, steps[at - 2].argval, steps[at - 1].argval or ()))
    return Reading(digest("bytecode", _shape(code)), own, list(dict.fromkeys(outer)), imports, labels)


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _FILLER]


def _shape(value: object) -> object:
    if isinstance(value, tuple):
        return ["tuple", *map(_shape, value)]
    if isinstance(value, frozenset):
        return ["frozenset", *sorted(map(_shape, value), key=repr)]
    if not isinstance(value, CodeType):
        return hex(value) if type(value) is int else ascii(value)
    steps = _instructions(value)

    def place(offset: int) -> int:
        return sum(step.offset < offset for step in steps)

    def argument(step: dis.Instruction) -> object:
        if step.opcode in dis.hasconst and step.arg is not None:
            return _shape(value.co_consts[step.arg])
        return place(step.argval) if step.opcode in _JUMPS else [ascii(step.argval), step.argrepr]

    handlers = dis.Bytecode(value).exception_entries  # type: ignore[attr-defined]
    return [
        [value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags & _KIND_FLAGS],
        value.co_varnames,
        [(step.opname, argument(step)) for step in steps],
        [(place(entry.start), place(entry.end), place(entry.target)) for entry in handlers],
    ]


def _use(steps: Sequence[dis.Instruction], at: int) -> Use:
    """What is done with a name that has just been loaded. Whatever is not plainly a write is a read."""
    name, start = steps[at].argval, _start(steps[at])
    path: list[Hop] = []
    for step in steps[at + 1 :]:
        if step.opname != "LOAD_ATTR":
            break
        path.append((".", step.argval))
    # The instructions whose source begins where the name does are those that apply to it, in order.
    hops: list[Hop] = []
    updating = False
    for step in (step for step in steps[at + 1 :] if start and _start(step) == start):
        if step.opname == "LOAD_ATTR" and step.argval in MUTATORS:
            return Use(name, tuple(hops), step.argval)
        if step.opname in ("STORE_SUBSCR", "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"):
            writes = {"STORE_SUBSCR": "[]", "STORE_ATTR": f".{step.argval}"}.get(step.opname, "=")
            return Use(name, tuple(hops), writes)
        if step.opname not in _UPDATES:
            break
        updating |= step.opname == "COPY"  # `+=` goes on to fetch the very item that it will store.
        if not updating and (step.opname == "LOAD_ATTR" or step.argrepr == "[]"):
            hops.append((".", step.argval) if step.opname == "LOAD_ATTR" else ANY)
    return Use(name, tuple(path))


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    where = step.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else None
