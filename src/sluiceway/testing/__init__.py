"""Run any flow in a test, with scripted agents, models, people and services, and a clock that skips waits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sluiceway.testing.script import (
    NO_ANSWER,
    Answer,
    Call,
    Says,
    ScriptError,
    chooses,
    crashes,
    fails,
    rate_limited,
)

if TYPE_CHECKING:
    from sluiceway.testing.harness import Harness, Result

__all__ = [
    "NO_ANSWER",
    "Answer",
    "Call",
    "Harness",
    "Result",
    "Says",
    "ScriptError",
    "chooses",
    "crashes",
    "fails",
    "rate_limited",
]


def __getattr__(name: str) -> object:
    """Pytest imports this package at every start, and most tests need no runner."""
    if name in ("Harness", "Result"):
        from sluiceway.testing import harness

        return getattr(harness, name)
    raise AttributeError(f"module 'sluiceway.testing' has no attribute {name!r}")
