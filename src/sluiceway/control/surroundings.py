"""The environment that a background run began with, for each of its runners.

It holds secrets, so it is no part of the journal. It lies where agents' sandboxes do not let them look, until the run
is over.
"""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sluiceway.store.files import replace_file
from sluiceway.store.runs import Store, Summary

_OF_A_STEP = (
    "FLOW_OWNER_", "FLOW_RUN_ID", "FLOW_STEP", "FLOW_ATTEMPT", "FLOW_IDEMPOTENCY_KEY", "FLOW_SCRATCHPAD", "FLOW_BRIDGE",
    "FLOWS_INPUT", "RELAYFLOW_RUN_ID", "RELAYFLOW_STEP_ID", "RELAYFLOW_ATTEMPT", "RELAYFLOW_MEMORY",
)  # fmt: skip
"""How the names begin that belong to the step which started the run, and not to the run."""


class Surroundings(NamedTuple):
    """`python` is the interpreter, which has the packages that the flow imports."""

    env: dict[str, str]
    python: str
    umask: int


def capture(store: Store, env: Mapping[str, str]) -> Surroundings:
    """Those of this process, with `env` for its environment."""
    kept = {name: value for name, value in env.items() if not name.startswith(_OF_A_STEP)}
    os.umask(umask := os.umask(0o077))
    return Surroundings({**kept, "FLOW_HOME": str(store.home)}, sys.executable, umask)


def save(store: Store, run: int, env: Mapping[str, str]) -> None:
    """Keep these surroundings for a run that has none."""
    with store.db.transaction(sync=False):  # So that `sweep` comes wholly before or after.
        if not (file := _file(store, store.summary(run))).exists():
            file.parents[1].mkdir(mode=0o700, exist_ok=True)
            replace_file(file, json.dumps(capture(store, env)), sync=True)


def at_resume(store: Store, run: Summary, env: Mapping[str, str]) -> Mapping[str, str]:
    """What to check a resume against: the environment that the run will have, over that of whoever resumes it."""
    sweep(store)
    return {**env, **kept.env} if (kept := recall(store, run)) else env


def add(store: Store, run: Summary, env: Mapping[str, str], names: Iterable[str]) -> None:
    """Give a run those of these variables that it lacks, such as a secret that an edit has declared."""
    if (kept := recall(store, run)) and (new := {name: env[name] for name in names if not kept.env.get(name)}):
        with store.db.transaction(sync=False):
            replace_file(_file(store, run), json.dumps(kept._replace(env=kept.env | new)), sync=True)


def recall(store: Store, run: Summary) -> Surroundings | None:
    try:
        return Surroundings(*json.loads(_file(store, run).read_bytes()))
    except FileNotFoundError:
        return None


def sweep(store: Store) -> None:
    """Delete the surroundings of runs that are over or gone. A cluster keeps none: any here are the local store's."""

    def stale() -> set[str]:
        live = store.db.query("SELECT uid FROM runs WHERE background = 1 AND phase NOT IN ('finished', 'stopped')")
        return set(os.listdir(folder)) - {uid for (uid,) in live}

    if not store.shared and (folder := _folder(store)).is_dir() and stale():
        with store.db.transaction(sync=False):
            for name in stale():
                (folder / name).unlink(missing_ok=True)


def _folder(store: Store) -> Path:
    return store.home / "private" / "surroundings"


def _file(store: Store, run: Summary) -> Path:
    return _folder(store) / run.uid
