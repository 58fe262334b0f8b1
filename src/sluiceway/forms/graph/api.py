"""The public names of the task graph form."""

from sluiceway.forms.graph.flow import Flow
from sluiceway.forms.graph.keys import STEP_KEY_VERSION, compute_step_key
from sluiceway.forms.graph.results import StepResult, StepState
from sluiceway.forms.graph.tasks import TaskDef, clear_registry, task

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
