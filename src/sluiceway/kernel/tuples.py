"""Plain data classes that cost little to define.

`NamedTuple` is that of `typing`, but it does not evaluate its annotations, which takes time and loads the lazy imports
that they name. `Struct` is a dataclass with slots, without the import of `dataclasses`. Its fields are several times
faster to read than a named tuple's, so it serves for what is made and read for every step.
"""

from collections import namedtuple
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any, Self, dataclass_transform
    from typing import NamedTuple as NamedTuple

    @dataclass_transform(eq_default=False)
    class Struct:
        def _replace(self, **changes: Any) -> Self: ...

else:

    def _fields(body):
        """The names are the only text in the annotations, so give a `Literal["a"]` an alias."""
        annotate = body.get("__annotate_func__")
        return tuple(name for name in annotate.__code__.co_consts if type(name) is str) if annotate else ()

    class _TupleMaker(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = _fields(body)
            made = namedtuple(name, fields, defaults=[body.pop(field) for field in fields if field in body])
            for attribute, value in body.items():
                setattr(made, attribute, value)
            return made

    class _StructMaker(type):
        def __new__(cls, name, bases, body):
            body["__slots__"] = fields = _fields(body)
            if fields:
                stores = "; ".join(f"self.{field} = {field}" for field in fields)
                exec(f"def __init__(self, {', '.join(fields)}): {stores}", {}, body)
                body["__init__"].__defaults__ = tuple(body.pop(field) for field in fields if field in body)
            return super().__new__(cls, name, bases, body)

    class NamedTuple(metaclass=_TupleMaker):
        pass

    class Struct(metaclass=_StructMaker):
        def _replace(self, **changes):
            return type(self)(*[changes.pop(field, getattr(self, field)) for field in self.__slots__], **changes)
