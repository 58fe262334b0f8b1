"""Where a run's steps do their work: its folder, its environment, its store and its settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sluiceway.kernel.tuples import NamedTuple
lazy from sluiceway.kernel.attempt import Attempt
lazy from sluiceway.steps.config import Config
lazy from sluiceway.steps.workspace.watch import Watch
lazy from sluiceway.store.runs import Store

CREDENTIALS = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "GEMINI_API_KEY",
    "GH_TOKEN", "GITHUB_TOKEN", "GOOGLE_API_KEY", "OPENAI_API_KEY", "SLACK_BOT_TOKEN",
)  # fmt: skip
"""Variables that are treated as secrets without being declared."""

_STEP_INPUTS = ("FLOWS_INPUT", "FLOWS_INPUT_FILE", "RELAYFLOW_MEMORY")


class Settings(NamedTuple):
    """How a run was asked for. They are kept in its journal, and hold for every resume.

    `state` is where a state machine starts, `budget` replaces the flow's own, and `donor` is `--reuse-from`.
    """

    state: str | None = None
    budget: str | None = None
    donor: int | None = None
    worktree: bool = False
    sandbox: bool = True
    agent_capacity: int = 4
    ceiling: str | None = None
    """The widest `mode` of its agents, if a sandboxed agent started it or one of its ancestors."""
    approval: str | None = None
    """Why a person must approve the run before any of its flow is loaded."""
    event: Any = None
    """The `type` and `payload` of the event that started the run, and the `trigger` that it matched."""
    followed: bool = False
    """`flow run` began it on a cluster's workers, so `flow resume` follows it too."""


class Site(NamedTuple):
    """`run` is 0 while a flow is only being checked. `secrets` names all of the flow's, whichever step has them."""

    run: int
    flow: str
    path: Path
    cwd: Path
    env: Mapping[str, str]
    store: Store
    config: Config
    config_path: Path | None = None
    secrets: frozenset[str] = frozenset()
    settings: Settings = Settings()
    dispatch: Callable[[Site, Attempt, str, Mapping[str, Any]], Any] | None = None
    """Runs a child flow, by name or path, as the given attempt's work, and gives its value."""
    stand_ins: Mapping[str, Any] = frozendict()
    """What users' tests put in place of agents and services."""
    watch: Watch | None = None
    """Set while a runner holds the run."""

    @property
    def scratchpad(self) -> Path:
        return self.store.scratchpad(self.run)

    def variables(self, attempt: Attempt) -> dict[str, str]:
        """What every process of a step is told about its run. A run that it starts masks `FLOW_SECRETS` too."""
        secrets = sorted({*self.secrets, *self.env.get("FLOW_SECRETS", "").split()})
        return {
            "FLOW_HOME": str(self.store.home),
            "FLOW_RUN_ID": str(self.run),
            "FLOW_STEP": attempt.step.id,
            "FLOW_ATTEMPT": str(attempt.number),
            "FLOW_IDEMPOTENCY_KEY": attempt.idempotency_key,
            "FLOW_SCRATCHPAD": str(self.scratchpad),
            **({"FLOW_SECRETS": " ".join(secrets)} if secrets else {}),
        }

    def environment(self, attempt: Attempt) -> dict[str, str]:
        """The runner's environment with the step's variables, less the inputs of any step that started the runner."""
        env = {**self.env, **self.variables(attempt)}
        for name in _STEP_INPUTS:
            env.pop(name, None)
        return env
