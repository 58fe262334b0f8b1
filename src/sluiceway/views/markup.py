"""Fills the templates. Every value is escaped, and loses its control codes, on its way in."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sluiceway.control.report import timestamp
from sluiceway.kernel.errors import Refusal
from sluiceway.steps.extras import how_to_install
from sluiceway.views import wording
lazy from sluiceway.views.graph import COLOURS, Graph
lazy from sluiceway.views.layout import HEIGHT, curve, lay_out

TEMPLATES = Path(__file__).with_name("templates")

_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def require_extra(purpose: str, *more: str) -> None:
    if not all(map(find_spec, ("jinja2", "fast_sugiyama", *more))):
        raise Refusal.of("extra_missing", f"{purpose} needs the `web` extra. {how_to_install('web')}")


def render(template: str, **values: Any) -> str:
    return _NOT_XML.sub("\ufffd", _environment().get_template(template).render(values))


def prepare(*templates: str) -> None:
    """Compile these now, so that nobody has to wait for that later."""
    for template in templates:
        _environment().get_template(template)


def svg(graph: Graph) -> str:
    require_extra("drawing SVG")
    return render("graph.svg", graph=graph, link=None, selected=None)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        finalize=lambda value: wording.clean(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = (wording.ago, wording.cost, wording.duration, wording.exposed, wording.plural, timestamp, lay_out, curve)
    environment.filters.update({helper.__name__: helper for helper in helpers})
    environment.globals.update(COLOURS=COLOURS, HEIGHT=HEIGHT)
    return environment
