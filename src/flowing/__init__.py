"""Sluiceway's task graphs, under the name that scripts written for flowing import."""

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

__all__ = [
    "STEP_KEY_VERSION",
    "Flow",
    "StepResult",
    "StepState",
    "TaskDef",
    "clear_registry",
    "compute_step_key",
    "task",
]
