"""Prints every benchmark as one table, or only the modules that are named."""

import sys
from importlib import import_module
from pathlib import Path

from harness import report

if __name__ == "__main__":
    modules = [path for path in sorted(Path(__file__).parent.glob("*.py")) if "\ndef rows(" in path.read_text()]
    report(*(import_module(name).rows for name in sys.argv[1:] or [path.stem for path in modules]))
