"""Hands a run to a cluster's workers: what can be checked beforehand, and what goes with it."""

import re
from collections.abc import Mapping
from pathlib import Path

from sluiceway.control.cluster.client import is_polled
from sluiceway.control.cluster.sources import gather
from sluiceway.control.cluster.temporal import Temporal, queue_of
from sluiceway.control.drafts import Launch
from sluiceway.control.kept import Secrets
from sluiceway.forms.program import Program, Source
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.records import Began
from sluiceway.steps.workspace.tree import locate
from sluiceway.store.runs import Store
from sluiceway.store.shared import REMOTE
lazy from sluiceway.control.cluster import starts


def check(store: Store, program: Program, cwd: Path, env: Mapping[str, str]) -> list[Diagnostic]:
    """Warnings. Raises a Refusal if Temporal cannot be reached."""
    found = []
    if not is_polled(Temporal(store).task_queue(queue := queue_of(env))):
        command = "flow worker" + f" --queue {queue}" * (queue != "default")
        message = f"no worker is taking from the queue {queue}, so the run will wait for one. Start one: {command}"
        found.append(Diagnostic("no_workers", message, "warning"))
    if not env.get(REMOTE) and _has_agents(program):
        message = (
            f"{program.name} has agents, and {REMOTE} is not set. So your files do not go with the run, and agents' "
            "edits stay on the worker that made them. Set it to a git remote that every host can push to."
        )
        found.append(Diagnostic("no_remote", message, "warning"))
    if env.get(REMOTE) and cwd.is_dir() and locate(cwd).git_dir is None:
        message = f"{cwd} is not in a git repository, so only the flow's code goes with the run. For the rest: git init"
        found.append(Diagnostic("no_repository", message, "warning"))
    return found


def pack(store: Store, launch: Launch, began: Began, secrets: Secrets, env: Mapping[str, str]) -> Began:
    """A first record that has all that a worker needs."""
    packed = {"queue": queue_of(env), "sources": gather(launch.program.source, launch.cwd, secrets), "workspace": None}
    if env.get(REMOTE):
        packed |= starts.send(store, env[REMOTE], launch.cwd)
    elif launch.settings.worktree:
        message = f"a run has a checkout of its own in a cluster if {REMOTE} is set. Set that, or leave out --worktree."
        raise Refusal.of("worktree_unavailable", message)
    return began._replace(settings=began.settings | packed)


def repack(earlier: Began, began: Began, source: Source, cwd: Path, secrets: Secrets) -> Began:
    """For a resume. The workspace is the run's own by now, so only the flow's code is read afresh, if it is here."""
    sources = earlier.settings["sources"] | (gather(source, cwd, secrets) if source.path.exists() else {})
    return began._replace(settings=earlier.settings | began.settings | {"sources": sources})


def _has_agents(program: Program) -> bool:
    if program.form in ("code", "graph"):
        return bool(re.search(r"\.agent\(", program.source.text))
    outline = program.outline()
    return bool(outline and {"agent", "state"} & {*outline.nodes.values()})
