"""Whether a flow that a sandboxed agent asks for may start by itself, or must wait for a person.

A child's agents are held to the sandbox of the agent that started it, whatever its file says. But commands, services
and Python run with the user's own rights. So those start unasked only from a file that no agent could have written.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sluiceway.control import catalog
from sluiceway.control.kept import kept_settings
from sluiceway.forms.load import identify
from sluiceway.forms.program import Source
from sluiceway.forms.project import read_config
from sluiceway.steps.bridge import Grant
from sluiceway.steps.flow_path import flow_folders
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.store.shared import work_folder

_SANDBOXED_CLIS = (None, "claude", "codex", "gemini", "opencode")
_PAST_TURNS = "private/past-turns"
_SLACK_SECONDS = 0.02  # A file's times come from a coarser clock than ours.

_OF_AGENTS = {"cli", "model", "mode", "thinking", "fast", "maxIterations", "timeoutMs"}
_HEADER = {*_OF_AGENTS, "$schema", "name", "description", "version", "args", "budget", "path", "maxVisits", "maxTurns"}
_STATE = {*_OF_AGENTS, "start", "end", "exit", "prompt", "wait", "transitions", "maxVisits", "maxTurns"}
_STEP = {*_OF_AGENTS, "id", "type", "dependsOn", "instruction", "prompt", "question", "choices", "input", "output"}
"""The keys that ask for nothing but agents' turns, waits and questions. Any other is taken to need more."""


def objection(store: Store, grant: Grant, source: Source, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Why a person must approve this flow, if one must. `cwd` is where it would work. None of its code runs."""
    parent = store.summary(grant.run)
    folders = flow_folders(env, Path(parent.cwd))
    exposed = [*_exposed(store, env, Path(parent.cwd)), Path(grant.cwd)]
    if grant.ceiling == "restricted":
        return "the agent is held to `permissions`, and this flow would not be"
    # A folder further in will not do: the agent may leave settings there, of git or of a CLI, that run commands.
    if cwd != Path(grant.cwd).resolve():
        return f"it would work in {cwd}, which is not the agent's own folder"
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


def agent_could_write(store: Store, file: Path, env: Mapping[str, str], cwd: Path) -> bool:
    """Whether any run's agent was at work, within reach of the file, when it last changed."""
    return _Change.of(file, _exposed(store, env, cwd)).in_any_turn(store)


def relative_at_work(store: Store, run: Summary, file: Path, env: Mapping[str, str]) -> int | None:
    """Another run of this one's family whose agent could have changed the file, if either run is confined."""
    change = _Change.of(file, _exposed(store, env, Path(run.cwd)))
    family = [[run, *store.ancestors(run)][-1]]
    for member in family:
        family += store.children(member.id)
    suspects = (other for other in family if other.id != run.id and change.during(other.cwd, _turns(store, other)))
    return next((other.id for other in suspects if _confined(store, run) or _confined(store, other)), None)


def remember_turns(store: Store, runs: Iterable[Summary]) -> None:
    """For runs that are about to be deleted, as the files that their agents wrote will still be there."""
    if lines := [json.dumps([run.cwd, turns]) + "\n" for run in runs if (turns := [*_turns(store, run)])]:
        (ledger := store.home / _PAST_TURNS).parent.mkdir(mode=0o700, exist_ok=True)
        with ledger.open("a") as file:
            file.writelines(lines)


def _exposed(store: Store, env: Mapping[str, str], cwd: Path) -> list[Path]:
    """Where any run's agent may write."""
    folders = [flow_folders(env, cwd)[0], Path(tempfile.gettempdir()), Path("/tmp"), store.home]
    if store.shared:  # There a run works in a copy of its folder.
        folders.append(work_folder(env))
    return folders


class _Change(NamedTuple):
    """When a file last changed, which no program can set back. It is `exposed` if any run's agent may write it."""

    at: float
    places: Sequence[Path]
    exposed: bool

    @classmethod
    def of(cls, file: Path, exposed: Sequence[Path]) -> _Change:
        places = [file, file.resolve()]
        at = max(os.lstat(place).st_ctime for place in places) + _SLACK_SECONDS
        return cls(at, places, any(_within(place, exposed) for place in places))

    def reached_from(self, cwd: str) -> bool:
        return self.exposed or any(_within(place, [Path(cwd)]) for place in self.places)

    def during(self, cwd: str, turns: Iterable[Sequence[float]]) -> bool:
        return self.reached_from(cwd) and any(start <= self.at <= end + _SLACK_SECONDS for start, end in turns)

    def in_any_turn(self, store: Store) -> bool:
        runs = store.select("created <= ? AND (updated >= ? OR phase = 'working')", (self.at, self.at - _SLACK_SECONDS))
        if any(self.during(run.cwd, _turns(store, run)) for run in runs):
            return True
        ledger = store.home / _PAST_TURNS
        return ledger.exists() and any(self.during(*json.loads(line)) for line in ledger.read_text().splitlines())


def _touched(store: Store, parent: Summary, file: Path, text: str | None, exposed: Sequence[Path]) -> bool:
    """Whether the file last changed when and where an agent could write."""
    with file.open(encoding="utf-8-sig", errors="replace") as opened:  # The time must be that of this very text.
        if opened.read(len(text or "") + 1) != text:
            return True
        change = _Change.of(file, exposed)
        change = change._replace(at=max(change.at, os.fstat(opened.fileno()).st_ctime + _SLACK_SECONDS))
    family = [parent, *store.ancestors(parent)]
    in_family = change.at >= family[-1].created and any(change.reached_from(run.cwd) for run in family)
    return in_family or change.in_any_turn(store)


def _turns(store: Store, run: Summary) -> Iterator[tuple[float, float]]:
    """When its agents were at work. An attempt that has no end lasted, as far as is known, until the step's next."""
    last = run.updated if run.over else float("inf")
    for log in store.history(run.id).steps.values():
        for attempt, later in zip(log.attempts, [*log.attempts[1:], None], strict=False) if log.kind == "agent" else ():
            yield attempt.start.at, attempt.end.at if attempt.end else later.start.at if later else last


def _confined(store: Store, run: Summary) -> bool:
    began = store.recent(run.id).began
    return bool(began and kept_settings(began).ceiling)


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder.resolve()) for folder in folders)
