"""Stands round an agent step: its turn, its recovery, and the check of what it changed.

Making a guard costs nothing, since most are made for steps that are only replayed. The work is in `Shift`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.records import Finished, Output
from sluiceway.kernel.values import decode
from sluiceway.steps.gates import Check, Judgement
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.changes import compare, names
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.policy import Policy
from sluiceway.steps.workspace.shift import Shift
from sluiceway.steps.workspace.snapshot import Snapshots
from sluiceway.steps.workspace.trace import tell
from sluiceway.steps.workspace.tree import Tree, locate
from sluiceway.steps.workspace.turns import Ticket, line_of, turn
from sluiceway.steps.workspace.worktree import Copy


class Guard:
    """`step` is the id of the step."""

    def __init__(self, site: Site, policy: Policy, step: str) -> None:
        self._site, self._policy, self._step = site, policy, step
        self.gates = [Check("merged", "merged", self._merge)] if policy.worktree else []
        """To go after the step's own."""

    @property
    def cwd(self) -> Path:
        """Where the agent and its gates work."""
        cwd = self._site.cwd / self._policy.cwd
        return self._copy.folder / cwd.resolve().relative_to(self._tree.root) if self._copy else cwd

    @contextmanager
    def turn(self, *, confined: bool = False) -> Iterator[None]:
        """`confined` says that the agent will be in a sandbox."""
        with ExitStack() as held:
            if self._copy:
                with suppress(WorkspaceError):  # The attempt meets the same trouble, and reports it.
                    self._open(self._copy)
                held.callback(self._copy.close)
            else:
                if self._policy.restricted and (self._policy.writes or not confined) and self._site.watch:
                    held.enter_context(self._site.watch.apart.side("agents"))
                held.enter_context(self._turn(self._policy.writes))
            yield

    @contextmanager
    def attempt(self, attempt: Attempt) -> Iterator[Shift]:
        """Recover from an attempt that was cut short, let the agent work, and then check what it changed."""
        shift = Shift(self._site, self._policy, attempt, self._snapshots, self.cwd)
        try:
            if self._copy:
                self._open(self._copy)
                shift.begin(self._copy.tree(), afresh=self._copy.take_up())
            else:
                shift.begin(self._tree)
        except WorkspaceError as error:
            raise StepError("workspace_unavailable", f"{error}.") from error
        try:
            yield shift
        except BaseException as error:
            # What ended the attempt comes first: a crash is still to be recovered from, and a stop obeyed.
            with nullcontext() if isinstance(error, Exception) else suppress(Exception):
                if breach := shift.end():
                    tell(attempt, breach)
            raise
        if breach := shift.end():
            raise StepError("permission_violation", breach, "attempt")

    def stale(self, result: Finished, borrowed: bool) -> str | None:
        """Another run's result stands only if the workspace holds what that step left."""
        if not borrowed:
            return None
        snapshots, facts = self._snapshots, decode(result.facts) or {}
        try:
            if "left" not in facts:
                raise WorkspaceError("no snapshot shows it")
            left = snapshots.load(facts["left"])
            drift = compare(snapshots.shadow, left, snapshots.take(self._tree, left))
        except WorkspaceError as error:
            return f"the workspace may not hold what it left: {error}"
        lost = {change.path for change in drift if not change.folder} & set(facts["changed"])
        return f"the workspace does not hold what it left in {names(lost)}" if lost else None

    @cached_property
    def _tree(self) -> Tree:
        cwd = self._site.cwd / self._policy.cwd
        try:
            return locate(cwd, self._site.cwd)
        except WorkspaceError:
            return Tree(cwd.resolve())

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self._site.store.home, self._uid)

    @cached_property
    def _uid(self) -> str:
        summary = self._site.store.get(self._site.run)
        return summary.uid if summary else ""

    @cached_property
    def _copy(self) -> Copy | None:
        return Copy(self._snapshots, self._tree, self._uid, self._step) if self._policy.worktree else None

    def _open(self, copy: Copy) -> None:
        if not copy.ready:
            with self._turn(writes=False):
                copy.open()

    def _turn(self, writes: bool) -> AbstractContextManager[None]:
        site, tree = self._site, self._tree
        ticket = Ticket(line_of(site.store, site.run), self._step, str(tree.root), writes, tree.common)
        if site.watch is None:
            return turn(site.store, ticket, lambda: None)
        run = site.watch.run

        def announce(other: Ticket) -> None:
            if other.line[0] != site.run:
                text = f"Waiting for step {other.step} of run {other.line[0]} to finish its turn in {other.root}.\n"
                run.output(Output(self._step, 0, "notice", text))

        return turn(site.store, ticket, run.check, announce)

    def _merge(self, attempt: Attempt, _: Any) -> Judgement:
        assert self._copy
        with self._turn(writes=True):
            return self._copy.merge(self._site, attempt)
