import os
import re
import shlex
import sys
from pathlib import Path

import click

from sluiceway import templates
from sluiceway.cli.operating import done
from sluiceway.cli.options import JSON
from sluiceway.control import catalog
from sluiceway.kernel.errors import Refusal

_CLIS = ("claude", "codex", "gemini", "opencode")


@click.command(params=[JSON])
@click.argument("form", type=click.Choice(list(templates.SUFFIXES), case_sensitive=False))
@click.argument("name", metavar="[NAME|FILE]", required=False)
@click.option("--agent", type=click.Choice(_CLIS), help="Have this agent do the work, behind a gate.")
def command(form: str, name: str | None, agent: str | None, as_json: bool) -> None:
    """Write a flow to start from: a step file, a code flow, a state machine or a task graph.

    A NAME goes in ./flows, which is in the catalog. Without --agent, the flow runs with no key.
    """
    if agent and form == "graph":
        raise click.UsageError("a task graph has no agents. Leave --agent out, or use `flow new code`.")
    path = _path(form, name or f"hello-{form}")
    if path.exists() or path.is_symlink():
        raise Refusal.of("file_exists", "it exists already. Choose another name.", file=str(path))
    if path.parent == Path("flows") and (taken := catalog.find(path.stem, os.environ, Path.cwd())):
        raise Refusal.of("name_taken", f"the catalog has a `{path.stem}` already, in {taken[0]}. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(templates.starter(form, path.stem, agent))
    run = f"flow run {shlex.quote(str(path))}" + (" --task '...'" if agent else "")
    done(as_json, f"wrote {path}. To run it: {run}", path=str(path), name=path.stem)


def _path(form: str, given: str) -> Path:
    path, suffix = Path(given).expanduser(), templates.SUFFIXES[form]
    if path.suffix not in ("", suffix, suffix.replace("yaml", "yml")):
        raise click.UsageError(f"this form's file ends in {suffix}, unlike `{given}`.")
    if not re.fullmatch(r"\w[\w-]{0,99}", path.stem) or given.endswith("/"):
        raise click.UsageError(f"`{given[:200]}` cannot name a flow. Use letters, digits, - and _.")
    if suffix == ".py" and path.stem in (*sys.stdlib_module_names, "sluiceway", "flowing"):
        raise click.UsageError(f"{path.stem}.py would hide Python's module of that name. Choose another name.")
    return path.with_suffix(path.suffix or suffix) if path.suffix or "/" in given else Path("flows", given + suffix)
