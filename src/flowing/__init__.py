"""Sluiceway's task graphs, under the name that scripts written for flowing import."""

from sluiceway.forms.graph.api import *  # noqa: F403
from sluiceway.forms.graph.api import __all__ as __all__
