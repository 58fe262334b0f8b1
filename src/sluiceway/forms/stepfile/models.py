"""What a step file asks of a model: the step's own keys, with those of its named agent and of the flow."""

from collections.abc import Mapping
from pathlib import Path

from sluiceway.forms.placeholders import fill
from sluiceway.forms.stepfile.spec import AgentSpec, LlmSpec, ModelSpec, StepFile
from sluiceway.kernel.values import Json
from sluiceway.steps.agents.spec import Agent, Choice, Llm, resolve
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.policy import Policy


def request(site: Site, header: StepFile, spec: ModelSpec, values: Mapping[str, Json]) -> Llm | Agent:
    """Raises a Refusal if there is no CLI, or the model is not allowed. Its `output` is among the step's gates."""
    named = header.agents[spec.agent] if isinstance(spec, AgentSpec) and spec.agent else None
    shared = Choice(named.cli, named.model) if named else Choice()
    model = resolve(site, Choice(spec.cli, spec.model), shared, Choice(header.cli, header.model))
    if isinstance(spec, LlmSpec):
        return Llm(model, fill(spec.prompt, values))
    assert isinstance(spec, AgentSpec)
    policy = Policy(Path(fill(spec.cwd or ".", values)), spec.recovery_mode, spec.permissions, worktree=spec.worktree)
    return Agent(
        model,
        fill(spec.instruction, values),
        policy=policy,
        mode=spec.mode or header.mode,
        thinking=spec.thinking,
        fast=spec.fast,
        session=spec.resume and fill(spec.resume, values),
    )
