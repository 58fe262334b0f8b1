"""Whether a flow that a sandboxed agent asks for may start by itself, or must wait for a person.

A child's agents are held to the sandbox of the agent that started it, whatever its file says. But commands, services
and Python run with the user's own rights. So those start unasked only from a file that no agent could have written.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sluiceway.control import catalog
from sluiceway.forms.load import identify
from sluiceway.forms.program import Source
from sluiceway.forms.project import read_config
from sluiceway.steps.bridge import Grant
from sluiceway.steps.flow_path import flow_folders
from sluiceway.store.runs import Store, Summary

_SANDBOXED_CLIS = (None, "claude", "codex", "gemini", "opencode")
_SLACK_SECONDS = 0.02  # A file's times come from a coarser clock than ours.

_OF_AGENTS = {"cli", "model", "mode", "thinking", "fast", "maxIterations", "timeoutMs"}
_HEADER = {*_OF_AGENTS, "$schema", "name", "description", "version", "args", "budget", "path", "maxVisits", "maxTurns"}
_STATE = {*_OF_AGENTS, "start", "end", "exit", "prompt", "wait", "transitions", "maxVisits", "maxTurns"}
_STEP = {
    *_OF_AGENTS,
    "id",
    "type",
    "dependsOn",
    "instruction",
    "prompt",
    "question",
    "to",
    "choices",
    "input",
    "output",
}
"""The keys that ask for nothing but agents' turns, waits and questions. Any other is taken to need more."""


def objection(store: Store, grant: Grant, source: Source, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Why a person must approve this flow, if one must. `cwd` is where it would work. None of its code runs."""
    parent = store.summary(grant.run)
    folders = flow_folders(env, Path(parent.cwd))
    exposed = [folders[0], Path(tempfile.gettempdir()), Path("/tmp"), store.home, Path(grant.cwd)]
    if grant.ceiling == "restricted":
        return "the agent is held to `permissions`, and this flow would not be"
    in_store = _within(cwd, [store.home]) and not _within(Path(grant.cwd).resolve(), [store.home])
    if in_store or ".git" in cwd.parts or not _within(cwd, [Path(grant.cwd)]):
        return f"it would work in {cwd}, outside the agent's own folder"
    if source.config_path and _touched(store, parent, source.config_path, source.config_text, exposed):
        return f"an agent could have written {source.config_path}"
    form, document = identify(source)
    power = "Python" if document is None else next(_powers(form, document.data), None)
    if power and grant.ceiling == "read-only":
        return f"the agent may only read, and the flow has {power}, which no sandbox holds"
    if document is None:
        # What a Python file imports can change at any time, so its age proves nothing.
        if _within(source.path, [*exposed, *(Path(run.cwd) for run in (parent, *store.ancestors(parent)))]):
            return "it is Python, in a folder that agents may write"
        if source.path not in {Path(listing.path).resolve() for listing in catalog.read(folders).flows}:
            return "it is Python, and not in the catalog"
    if not power and read_config(source).cli not in _SANDBOXED_CLIS:
        power = f"the `cli` of {source.config_path}"
    if power and _touched(store, parent, source.path, source.text, exposed):
        return f"an agent could have written the file, and it has {power}, which no sandbox holds"
    return None


def _powers(form: str, data: Any) -> Iterator[str]:
    """What a valid document asks for, beyond sandboxed agents."""
    if form == "machine":
        states = [state or {} for name, state in data.items() if name != "flow"]
        edges = [edge for state in states for edge in state.get("transitions") or ()]
        parts = [
            (data["flow"], _HEADER),
            *((it, _STATE) for it in states),
            *((it, {"if", "go", "wait"}) for it in edges),
        ]
    else:
        parts = [(data, {*_HEADER, "steps"}), *((step, _STEP) for step in data["steps"])]
    for part, harmless in parts:
        yield from (f"`{key}`" for key in part if key not in harmless)
        if part.get("cli") not in _SANDBOXED_CLIS:
            yield f"`cli: {part['cli']}`"


def _touched(store: Store, parent: Summary, file: Path, text: str | None, exposed: Sequence[Path]) -> bool:
    """Whether the file last changed when and where an agent could write. No program can set that time back."""
    with file.open(encoding="utf-8-sig", errors="replace") as opened:  # The time must be that of this very text.
        if opened.read(len(text or "") + 1) != text:
            return True
        changed = max(os.lstat(file).st_ctime, os.fstat(opened.fileno()).st_ctime) + _SLACK_SECONDS
    places = [file, file.resolve()]
    anyones = any(_within(place, exposed) for place in places)
    family = [parent, *store.ancestors(parent)]

    def reaches(run: Summary) -> bool:
        return anyones or any(_within(place, [Path(run.cwd)]) for place in places)

    if changed >= family[-1].created and any(map(reaches, family)):
        return True
    others = store.select("created <= ? AND (updated >= ? OR phase = 'working')", (changed, changed - _SLACK_SECONDS))
    return any(_had_agent(store, run, changed) for run in others if reaches(run))


def _had_agent(store: Store, run: Summary, moment: float) -> bool:
    """An attempt that has no end lasted, as far as is known, until the step's next."""
    for log in store.history(run.id).steps.values():
        for attempt, later in zip(log.attempts, [*log.attempts[1:], None], strict=False) if log.kind == "agent" else ():
            end = attempt.end.at if attempt.end else later.start.at if later else float("inf")
            if attempt.start.at <= moment <= end + _SLACK_SECONDS:
                return True
    return False


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder.resolve()) for folder in folders)
