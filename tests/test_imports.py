"""A lazy import is tried only when it is used, so a wrong one could lie in a path that no other test takes."""

import pkgutil
from annotationlib import Format, call_annotate_function
from importlib import import_module

import pytest

import sluiceway
from sluiceway.kernel.tuples import Struct

RUN_WHEN_IMPORTED = ("__main__", "preload")


@pytest.fixture(scope="module")
def members():
    names = [found.name for found in pkgutil.walk_packages(sluiceway.__path__, "sluiceway.")]
    modules = [import_module(name) for name in names if not name.endswith(RUN_WHEN_IMPORTED)]
    return [getattr(module, name) for module in modules for name in list(vars(module))]


def test_each_light_class_has_the_fields_that_it_declares(members):
    classes = {it for it in members if isinstance(it, type) and issubclass(it, Struct | tuple)}
    light = [cls for cls in classes if "__annotate_func__" in vars(cls) and cls.__module__.startswith("sluiceway")]
    light = [cls for cls in light if issubclass(cls, Struct) or "__classdictcell__" in vars(cls)]
    assert len(light) > 20
    for cls in light:
        declared = call_annotate_function(cls.__annotate_func__, Format.STRING)
        assert tuple(declared) == (cls.__slots__ or cls._fields), cls
