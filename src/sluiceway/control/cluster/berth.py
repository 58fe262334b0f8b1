"""Where a run's files lie on a worker.

A run's folder has the same path on every worker, so that a path in a step's result or a snapshot holds on the next.
Inside it, files lie under the paths that they had on the machine that they came from.
"""

import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from sluiceway.control.driving import conclude
from sluiceway.control.kept import kept_settings, kept_source, unseal
from sluiceway.control.runner import Held, Runner
from sluiceway.forms.load import load
from sluiceway.forms.program import Program
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.records import Output
from sluiceway.kernel.run import Run
from sluiceway.steps.workspace.shadow import Shadow
from sluiceway.store.files import replace_file
from sluiceway.store.shared import REMOTE, SharedStore, work_folder
lazy from sluiceway.control.cluster.porter import Porter

_CHECKPOINT = "checkpoint.json"


def folder_of(store: SharedStore, env: Mapping[str, str]) -> Path:
    """Holds the folders of a store's runs."""
    return work_folder(env) / store.db.uid


def prepare_host(env: Mapping[str, str]) -> None:
    top = work_folder(env)
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (found := top.stat()).st_uid != os.getuid() or found.st_mode & 0o022:
        message = f"others can write in {top}. Make it yours alone, or set FLOW_WORK_DIR to a folder that is."
        raise Refusal.of("cluster_misconfigured", message)


def tidy(store: SharedStore, env: Mapping[str, str]) -> None:
    """Remove what this host has of runs that were deleted, and the checkouts of those that have succeeded."""
    top = folder_of(store, env)
    here = [path.name for path in top.glob("*")]
    gone = [uid for (uid,) in store.db.query("SELECT unnest(CAST(? AS TEXT[])) EXCEPT SELECT uid FROM runs", (here,))]
    Shadow(store.home).forget(gone)
    for uid in gone:
        shutil.rmtree(top / uid, ignore_errors=True)
    carried = [record.parent.name for record in top.glob(f"*/{_CHECKPOINT}")]
    for run in store.select("uid = ANY(?) AND verdict = 'success' AND updated < ?", (carried, time.time() - 60)):
        if journal := store.own(run.id):  # So that it is not resumed meanwhile.
            with closing(journal):
                (top / run.uid / _CHECKPOINT).unlink(missing_ok=True)
                shutil.rmtree(top / run.uid, ignore_errors=True)
    store.drop_scratchpads()


class Berth:
    def __init__(self, store: SharedStore, held: Held, env: Mapping[str, str]) -> None:
        self._store, self._held, self._env = store, held, env
        self._run = Run(held.journal, held.history, uid=held.summary.uid)
        self._folder = folder_of(store, env) / held.summary.uid
        self._workspace = held.began.settings["workspace"]
        # With no remote, a worker that has the flow's own folder works there, as one machine would.
        self._in_place = not self._workspace and os.path.isdir(held.summary.cwd) and os.path.isfile(held.summary.path)

    def drive(self, runner: Runner, within: Run) -> None:
        """Lay the run's files out, check that it can go on here, and carry it on."""
        summary = self._held.summary
        summary = summary._replace(cwd=str(self._local(summary.cwd)), path=str(self._local(summary.path)))
        try:
            self._lay_out()
            Path(summary.cwd).mkdir(parents=True, exist_ok=True)
            os.chdir(summary.cwd)
            source = kept_source(summary.path, self._held.began, self._env)
            program = load(source._replace(config_path=source.config_path and self._local(source.config_path)))
            self._check(runner, program, Path(summary.cwd))
        except Refusal as refusal:
            conclude(self._run, refusal, has_states=False)
            raise
        runner.drive(self._held._replace(summary=summary), program, within=within)

    def _local(self, path: Path | str) -> Path:
        return Path(path) if self._in_place else self._folder / "files" / Path(path).relative_to("/")

    def _lay_out(self) -> None:
        if self._in_place:
            return
        if not self._workspace:
            self._write_sources({})
            return

        if not self._env.get(REMOTE):
            message = f"its files are at a remote, and the worker on {os.uname().nodename} has no {REMOTE}. Set it."
            raise Refusal.of("workspace_unavailable", message)
        root = self._local(self._workspace["root"])
        porter = Porter(self._store, self._held, self._env[REMOTE], root, self._folder / _CHECKPOINT)
        porter.settle(self._run, self._write_sources)

    def _write_sources(self, carried: Mapping[str, str]) -> dict[str, str]:
        """Write each version of a file once, since the run may edit it. Gives the versions, by where they lie.

        `carried` are those that came with the workspace.
        """
        record, versions = self._folder / "sources.json", {}
        written = {**(json.loads(record.read_bytes()) if record.exists() else {}), **carried}
        for path, (text, executable) in self._held.began.settings["sources"].items():
            file, content = self._local(path), unseal(text, self._env).encode()
            versions[str(file)] = version = digest("source", text)
            if written.get(str(file)) != version and not (file.is_file() and file.read_bytes() == content):
                replace_file(file, content)
                file.chmod(0o755 if executable else 0o644)
        replace_file(record, json.dumps(versions))
        return versions

    def _check(self, runner: Runner, program: Program, cwd: Path) -> None:
        """What the submitter could not check. A host does it once for each copy of the flow."""
        record, copy = self._folder / "checked", str(self._held.began.settings["read"])
        if record.exists() and record.read_text() == copy and all(map(self._env.get, program.secrets)):
            return
        try:
            warnings = runner.approve(program, cwd, kept_settings(self._held.began))
        except Refusal as refusal:
            where, top = f" That is on the worker on {os.uname().nodename}.", str(self._local("/")).rstrip("/")
            found = (it._replace(file=it.file and it.file.removeprefix(top)) for it in refusal.diagnostics)
            raise Refusal(*(it._replace(message=it.message + where) for it in found)) from None
        for warning in (warning for warning in warnings if warning not in program.warnings):
            self._run.output(Output("", 0, "notice", f"{warning}\n"))
        replace_file(record, copy)
