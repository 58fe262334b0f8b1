"""One spell of an agent's work, with a snapshot on either side."""

import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import StepError
from sluiceway.steps.site import Site
from sluiceway.steps.workspace import placeholders
from sluiceway.steps.workspace.changes import Change, changed_at, compare, names
from sluiceway.steps.workspace.git import Unfit, WorkspaceError
from sluiceway.steps.workspace.policy import Policy
from sluiceway.steps.workspace.recovery import REPOSITORY, Wreck, moved_repository, undo
from sluiceway.steps.workspace.rewrite import Rescue, undone_since
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import Trace, latest_trace, protected_files, tell
from sluiceway.steps.workspace.tree import Tree

_SETTINGS = re.compile(r"(^|/)(\.mcp\.json|\.claude/settings(\.local)?\.json|\.codex/(config\.toml|hooks\.json))$")
"""These name hooks and servers, which the next agent's CLI would run outside its sandbox."""


class Shift:
    def __init__(self, site: Site, policy: Policy, attempt: Attempt, snapshots: Snapshots, cwd: Path) -> None:
        self.cwd = cwd
        self.fresh = False
        """The edits of earlier attempts are gone."""
        self.protected = sorted(map(Path, protected_files(site)))
        self.artifacts: list[str] = []
        """Once the shift is over: the regular files under `cwd` that the step has created or changed."""
        self._site, self._policy, self._attempt, self._snapshots = site, policy, attempt, snapshots
        self._before: Snapshot | None = None
        self._guarded: Snapshot | None = None
        self._earlier: Sequence[str] = ()

    def begin(self, tree: Tree, *, afresh: bool = False) -> None:
        """`afresh` says that the tree is a new copy, which no earlier attempt has worked in."""
        attempt, carried = self._attempt, Trace(0)
        if not self.cwd.is_dir():
            raise StepError("worker_error", f"the step's folder {self.cwd} does not exist")
        if (found := latest_trace(attempt.log)) and not afresh:
            last, trace = found
            if last.start.attempt < attempt.number and last.cut_short:
                wreck = Wreck(self._snapshots, self._site, attempt, last.start.attempt, trace)
                self.fresh = wreck.recover(self._policy.recovery, partial(self._forbidden, trace))
            if last.end and not last.end.reason:
                self._earlier = trace.touched
            else:
                carried = trace
        self.fresh |= afresh and found is not None
        try:
            self._guarded = self._snapshots.take_files(map(str, self.protected))
            self._before = self._snapshots.take(tree, check=attempt.run.check)
        except Unfit as error:
            allowed = self._policy.permissions
            if self._policy.worktree or allowed.file_globs is not None or allowed.access_preset == "readonly":
                raise WorkspaceError(f"what the agent changes cannot be checked, because {error}") from error
            if not (found and not found[1].before):
                tell(attempt, f"No snapshot was taken, so changes will not be listed and cannot be undone: {error}.")
        before, guarded = (snapshot.id if snapshot else "" for snapshot in (self._before, self._guarded))
        self._trace = Trace(time.time(), before, carried.first or before, guarded, touched=carried.touched)
        self._trace = self._trace._replace(copy=self._policy.worktree)
        self._show(self._before)
        self._trace.note(attempt.run, attempt.step.id, sync=True)

    def hold_places(self) -> None:
        """Before a sandbox is drawn up, make the folders that it is to keep read-only."""
        if self._policy.writes:
            self._trace = self._trace._replace(made=placeholders.make(self.cwd.resolve()))

    def confined(self, writable: Iterable[Path], barred: Iterable[Path]) -> None:
        """Say what a sandbox keeps the agent to, so that it is blamed for no change beyond that."""
        self._trace = self._trace._replace(reach=list(map(str, writable)), barred=list(map(str, barred)))
        self._trace.note(self._attempt.run, self._attempt.step.id)

    def end(self) -> str:
        """Record what the agent left. If it broke its permissions, undo that and say how."""
        placeholders.clear(self._trace.made)
        breaches = []
        try:
            breaches.append(self._check_protected())
            breaches.append(self._check_files())
        except WorkspaceError as error:
            problem = f"what the agent changed cannot be checked: {error}."
            if self._policy.restricted or self._policy.worktree or not isinstance(error, Unfit):
                raise StepError("workspace_unavailable", problem) from error
            tell(self._attempt, problem)
        finally:
            self._trace._replace(protected="").note(self._attempt.run, self._attempt.step.id)
        return " ".join(filter(None, breaches))

    def _check_protected(self) -> str:
        if self._guarded is None:
            return ""
        now = self._snapshots.take_files(self._guarded.picked)
        if not (paths := [change.path for change in self._changes(self._guarded, now)]):
            return ""
        breach = f"{names(f'/{path}' for path in paths)} changed, and no agent may change what its run executes"
        return self._undo(breach, paths, self._guarded, now)

    def _check_files(self) -> str:
        if (before := self._before) is None:
            return ""
        after, breach = self._snapshots.take(before.tree, before), ""
        changes = self._changes(before, after)
        paths = [change.path for change in changes]
        if not self._policy.writes and moved_repository(self._snapshots.shadow, self._trace, before, after):
            paths.append(REPOSITORY)
        if stray := self._forbidden(self._trace, before, paths):
            globs = self._policy.permissions.file_globs
            rule = f"may change only {', '.join(globs)}" if globs and self._policy.writes else "is read-only"
            if self._policy.writes and all(map(_SETTINGS.search, stray)) and self._trace.confined:
                rule = "may not change the settings of an agent's CLI"
            emptied = [c.path for c in changes if c.folder and any(path.startswith(c.path) for path in stray)]
            breach = self._undo(f"the step {rule}, but {names(stray)} changed", [*stray, *emptied], before, after)
            after = self._snapshots.take(before.tree, before)
            changes = self._changes(before, after)
        self._record(before, after, changes)
        return breach

    def _changes(self, before: Snapshot, after: Snapshot) -> list[Change]:
        """The changes that are the agent's. Readers share a turn, so one may see another's breach being undone."""
        shadow, root = self._snapshots.shadow, before.root
        changes = [change for change in compare(shadow, before, after) if self._trace.reaches(root, change.path)]
        undone = undone_since(shadow, self._trace.began) if changes and not self._policy.writes else ()
        return [change for change in changes if (root, change.path, change.new) not in undone]

    def _forbidden(self, trace: Trace, snapshot: Snapshot, paths: Sequence[str]) -> list[str]:
        allows = self._policy.matcher(self.cwd.resolve())

        def allowed(path: str) -> bool:
            return allows(os.path.join(snapshot.root, path)) and not (trace.confined and _SETTINGS.search(path))

        files = [path for path in paths if not path.endswith("/") and not allowed(path)]
        return [*files, REPOSITORY] if REPOSITORY in paths and not self._policy.writes else files

    def _undo(self, breach: str, paths: Sequence[str], before: Snapshot, now: Snapshot) -> str:
        about = Rescue(self._attempt.step.id, self._attempt.number, "violation", paths)
        report = undo(self._snapshots, self._site.run, about, before, now)
        return f"{breach}. That is undone. {report}" if report else f"{breach}."

    def _record(self, before: Snapshot, after: Snapshot, changes: list[Change]) -> None:
        trace, root = self._trace, Path(before.root)
        touched = {*trace.touched, *(change.path for change in changes)}
        if trace.first != before.id:
            changes = compare(self._snapshots.shadow, self._snapshots.load(trace.first), after)
        net = [change for change in changes if change.path in touched and not change.folder]
        written = {change.path for change in net if change.new and stat.S_ISREG(change.new.mode)}
        # A step that runs again may write the very file that it wrote last time.
        again = (path for path in self._earlier if (root / path).is_file() and not (root / path).is_symlink())
        written |= {path for path in again if changed_at(before.root, path) >= trace.began}
        cwd = self.cwd.resolve()
        self.artifacts = sorted(str((root / p).relative_to(cwd)) for p in written if (root / p).is_relative_to(cwd))
        self._trace = trace._replace(after=after.id, touched=sorted({change.path for change in net} | written))
        self._attempt.facts.update(
            first=trace.first, left=after.id, changed=self._trace.touched, reads=not self._policy.writes
        )
        self._show(after)

    def _show(self, snapshot: Snapshot | None) -> None:
        if snapshot and self._site.watch:
            self._site.watch.proof.look(snapshot)
