"""Short phrases for the parts of a run's report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def standing(run: Mapping[str, Any]) -> str:
    """The phase, with the verdict where that adds to it."""
    phase, verdict = run["phase"], run["verdict"]
    return f"{phase} ({verdict})" if verdict and phase == "finished" else str(phase)


def cost(spent: Mapping[str, Any]) -> str:
    """Empty if no model was called. A cost that is unknown never reads as nothing."""
    if not (spent["tokens"] or spent["dollars"] or spent["unmetered"]):
        return ""
    if spent["dollars"] is None:
        return f"{spent['tokens']:,} tokens, unmetered"
    dollars = f"${spent['dollars']:.2f}" if spent["dollars"] >= 0.1 else f"${spent['dollars']:.4f}"
    return f"{spent['tokens']:,} tokens, {dollars}" + (" and some unmetered" if spent["unmetered"] else "")
