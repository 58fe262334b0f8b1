"""Sluiceway: a durable workflow runner that holds coding agents to order, proof, approval and budget."""

lazy from sluiceway.api import gates
lazy from sluiceway.api.flow import CodeFlow, RunResult, flow
lazy from sluiceway.forms.code.context import Context
lazy from sluiceway.forms.code.failures import StepFailed
lazy from sluiceway.forms.code.results import AgentResult, CommandResult, Reply
lazy from sluiceway.forms.graph.api import (
    STEP_KEY_VERSION,
    Flow,
    StepResult,
    StepState,
    TaskDef,
    clear_registry,
    compute_step_key,
    task,
)
lazy from sluiceway.kernel.errors import Refusal, SluicewayError, StepError
lazy from sluiceway.kernel.values import register_codec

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
