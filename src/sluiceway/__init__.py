"""Sluiceway: a durable workflow runner that holds coding agents to order, proof, approval and budget."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sluiceway.api import gates
    from sluiceway.api.flow import CodeFlow, RunResult, flow
    from sluiceway.forms.code.context import Context
    from sluiceway.forms.code.failures import StepFailed
    from sluiceway.forms.code.results import AgentResult, CommandResult, Reply
    from sluiceway.forms.graph.api import (
        STEP_KEY_VERSION,
        Flow,
        StepResult,
        StepState,
        TaskDef,
        clear_registry,
        compute_step_key,
        task,
    )
    from sluiceway.kernel.errors import Refusal, SluicewayError, StepError
    from sluiceway.kernel.values import register_codec

__all__ = [
    "STEP_KEY_VERSION",
    "AgentResult",
    "CodeFlow",
    "CommandResult",
    "Context",
    "Flow",
    "Refusal",
    "Reply",
    "RunResult",
    "SluicewayError",
    "StepError",
    "StepFailed",
    "StepResult",
    "StepState",
    "TaskDef",
    "clear_registry",
    "compute_step_key",
    "flow",
    "gates",
    "register_codec",
    "task",
]

# Each name is imported when it is first used, so that a program pays only for the form that it is written in.
_HOMES = {
    "forms.graph.api": (
        "STEP_KEY_VERSION", "Flow", "StepResult", "StepState", "TaskDef", "clear_registry", "compute_step_key", "task",
    ),
    "api.flow": ("CodeFlow", "RunResult", "flow"),
    "forms.code.context": ("Context",),
    "forms.code.failures": ("StepFailed",),
    "forms.code.results": ("AgentResult", "CommandResult", "Reply"),
    "api.gates": ("gates",),
    "kernel.errors": ("Refusal", "SluicewayError", "StepError"),
    "kernel.values": ("register_codec",),
}  # fmt: skip


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            module = import_module(f"sluiceway.{home}")
            return module if name == "gates" else getattr(module, name)
    raise AttributeError(f"module 'sluiceway' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
