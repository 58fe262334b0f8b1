"""Run any flow in a test, with scripted agents, models, people and services, and a clock that skips waits."""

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
lazy from sluiceway.testing.harness import Harness, Result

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
