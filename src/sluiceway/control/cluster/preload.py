"""What every runner would have to do first. The process that runners are forked from imports this, and does it once."""

import gc
from importlib import import_module
from pathlib import Path

from sluiceway.forms.load import load
from sluiceway.forms.program import Source

_MODULES = (
    "cli.main",  # Each runner loads the script that the worker was started by.
    "control.cluster.runners", "control.cluster.porter", "forms.stepfile.driver", "forms.machine.walk",
    "forms.code.program", "forms.code.execution", "forms.graph.program",
)  # fmt: skip
_FLOWS = (
    "version: 0.1.0\nsteps: [{id: one, type: deterministic, command: 'true'}]",
    "flow: {name: warm}\none: {start: true, run: 'true', transitions: [{go: two}]}\ntwo: {end: true}",
)

for name in _MODULES:
    import_module(f"sluiceway.{name}")
for text in _FLOWS:  # The first of its kind costs far more than the rest.
    load(Source(Path("/flow.yaml"), text))
gc.freeze()  # Or each runner's collector would touch, and so copy, all of these pages.
