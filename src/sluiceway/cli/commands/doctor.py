import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click

from sluiceway.cli import console
from sluiceway.cli.options import common
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.steps.agents.adapter import adapter_for
from sluiceway.steps.agents.spec import Agent, Llm, Model
from sluiceway.steps.agents.steps import check
from sluiceway.steps.config import Config
from sluiceway.steps.extras import how_to_install
from sluiceway.steps.site import Site
from sluiceway.store.runs import Store, open_store

_AGENTS = ("claude", "codex", "gemini", "opencode")
_APIS = ("anthropic", "openai")
_EXTRAS = {"slack": "slack_sdk", "github": "githubkit", "mcp": "mcp", "web": "starlette", "cluster": "temporalio"}


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str


@common
@click.command()
def command(as_json: bool) -> int:
    """Say what works on this machine, and how to mend the rest. It spends nothing.

    It exits 1 if the store or git cannot be used.
    """
    store, here = open_store(), Path.cwd()
    site = Site(0, "", here / "flow", here, dict(os.environ), store, Config())
    git = shutil.which("git")
    essentials = [_store(store), Finding("git", bool(git), git or "Install git. Agent steps take snapshots with it.")]
    with ThreadPoolExecutor() as pool:
        findings = [*essentials, *pool.map(partial(_answerer, site), [*_AGENTS, *_APIS]), *map(_extra, _EXTRAS)]
    ok = all(finding.ok for finding in essentials)
    if as_json:
        console.emit({"ok": ok, "checks": [finding._asdict() for finding in findings]})
    else:
        console.say(console.table([("ok" if it.ok else "no", it.name, it.detail) for it in findings]))
    return 0 if ok else 1


def _store(store: Store) -> Finding:
    try:
        with store.db.transaction(sync=False):
            return Finding("store", True, f"Postgres, with files in {store.home}" if store.shared else str(store.home))
    except (StoreError, Refusal, OSError) as error:
        return Finding("store", False, str(error))


def _answerer(site: Site, cli: str) -> Finding:
    model = Model(cli, "any")
    if problems := check(site, {cli: Agent(model, "") if cli in _AGENTS else Llm(model, "")}):
        return Finding(cli, False, problems[0].message)
    does = "llm and agent steps, in a sandbox" if cli in _AGENTS else "llm steps"
    untold = "; its login shows only when it is used" if cli in ("gemini", "opencode") else ""
    return Finding(cli, True, f"{adapter_for(site, model).version()}: {does}{untold}")


def _extra(name: str) -> Finding:
    found = find_spec(_EXTRAS[name]) is not None
    return Finding(name, found, "installed" if found else how_to_install(name))
