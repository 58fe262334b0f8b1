"""Operations on a run's files: see what it changed, get back what it discarded, and clear its snapshots away."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from sluiceway.control.kept import Secrets
from sluiceway.control.names import find_step, matching_steps
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.history import History, StepLog
from sluiceway.kernel.values import decode
from sluiceway.steps.config import Config
from sluiceway.steps.results import to_bytes
from sluiceway.steps.workspace import changes, recovery, rewrite, turns, worktree
from sluiceway.steps.workspace.changes import Change, compare
from sluiceway.steps.workspace.checks import SHOWN, Ledger
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.pulse import Pulse
from sluiceway.steps.workspace.rewrite import Rescue
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import trace_of
from sluiceway.steps.workspace.tree import locate
from sluiceway.steps.workspace.watch import SECRETS
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.control.cluster.remote import fetch_snapshots
lazy from sluiceway.control.cluster.starts import sweep


class ChangedFile(NamedTuple):
    """`status` is added, deleted or modified. The content of an `ignored` file is in no patch."""

    path: str
    status: str
    ignored: bool


class Diff(NamedTuple):
    """Paths start at `root`. `patch` is in git's format, and `masked` if it held a secret."""

    root: str
    files: list[ChangedFile]
    patch: bytes
    masked: bool = False


class Restored(NamedTuple):
    """`replaced` holds what was in the way. `stuck` are paths that could not be written without a loss."""

    rescue: Rescue
    root: Path
    paths: list[str]
    stuck: list[str]
    replaced: Rescue | None


@contextmanager
def _refusing(kind: str = "workspace_unavailable") -> Iterator[None]:
    try:
        yield
    except WorkspaceError as error:
        raise Refusal.of(kind, f"{error}.") from error


def _snapshots(store: Store, summary: Summary) -> Snapshots:
    if store.shared:
        with _refusing():
            fetch_snapshots(store, summary)
    return Snapshots(store.home, summary.uid)


def diff(store: Store, run: int, step: str | None = None, attempt: int | None = None, *options: str) -> Diff:
    """What a run has changed since its first agent began, what one agent step or attempt did, or what lies behind a
    question. `options` go to `git diff`."""
    summary, history = store.summary(run), store.history(run)
    snapshots = _snapshots(store, summary)
    with _refusing():
        if not (span := _span(store, summary, history, snapshots, step, attempt)):
            return Diff(summary.cwd, [], b"")
        old, new, found = span
        patch = changes.diff(snapshots.shadow, old, new, found, *options)
    mask = Secrets(history.marks.get(SECRETS, ()), Config(), os.environ).mask
    files = [ChangedFile(mask(change.path), _status(change), change.ignored) for change in found if not change.folder]
    shown = to_bytes(mask(patch.decode(errors="surrogateescape")))
    return Diff(old.root, files, shown, shown != patch)


def _span(
    store: Store, summary: Summary, history: History, snapshots: Snapshots, step: str | None, attempt: int | None = None
) -> tuple[Snapshot, Snapshot, list[Change]] | None:
    """The snapshots on either side of a run, a step or an attempt, and what it changed between them."""
    if step is None:
        first, last, only = *_whole(history), None
    else:
        first, last, only = _part(history, history.steps[find_step(step, history.steps, summary.id)], attempt)
    if not first:
        return None
    if store.shared and not last:  # The files may be on another machine.
        last = Ledger.of(history).snapshot
    old = snapshots.load(first)
    new = snapshots.load(last) if last else snapshots.take(old.tree, old)
    return old, new, [change for change in compare(snapshots.shadow, old, new) if only is None or change.path in only]


def _status(change: Change) -> str:
    return "added" if change.old is None else "deleted" if change.new is None else "modified"


def _whole(history: History, until: float | None = None) -> tuple[str, str]:
    """The run's first snapshot and its last. The last is empty while an agent is at work: it is yet to be taken."""
    ledger = Ledger.of(history)
    attempts = [attempt for log in history.steps.values() for attempt in log.attempts]
    traces = sorted(trace for attempt in attempts if (trace := trace_of(attempt)) and trace.after and not trace.copy)
    if until is not None:
        traces = [trace for trace in traces if trace.began < until]
        return (traces[0].before, traces[-1].after) if traces else ("", "")
    return ledger.first, "" if recovery.open_traces(history) else ledger.snapshot


def _part(history: History, log: StepLog, number: int | None) -> tuple[str, str, set[str] | None]:
    attempts = log.attempts if number is None else log.attempts[number - 1 : number]
    if number is not None and not attempts:
        raise Refusal.of(
            "invalid_invocation", f"step {log.id} has no attempt {number}: it has made {len(log.attempts)}."
        )
    if log.kind == "human":
        if attempts and SHOWN in attempts[-1].notes:
            old, new = decode(attempts[-1].notes[SHOWN])
            return _whole(history, attempts[-1].start.at)[0] or old, new, None  # Nobody may have seen the rest.
        return (*_whole(history, attempts[-1].start.at if attempts else 0), None)
    if log.kind != "agent":
        raise Refusal.of("invalid_invocation", f"{log.id} is a {log.kind} step. Only agents and questions have a diff.")
    if trace := next(filter(None, map(trace_of, reversed(attempts))), None):
        whole = number is None and trace.after
        return trace.before if number else trace.first, trace.after, {*trace.touched, *trace.late} if whole else None
    facts = decode(log.result.facts) if log.result and number is None else None  # It was taken from another run.
    return (facts["first"], facts["left"], set(facts["changed"])) if facts and "left" in facts else ("", "", None)


def rescues(store: Store, run: int) -> list[Rescue]:
    """All that was discarded in a run, oldest first."""
    with _refusing():
        return rewrite.rescues(_snapshots(store, store.summary(run)))


def restore(
    store: Store, run: int, which: str | None = None, to: Path | None = None, *, before: bool = False
) -> Restored:
    """Bring back what was discarded, into the workspace or into the new folder `to`.

    `which` is a rescue's number, or a step for its latest. With `before`, it is the files that the step or the run
    changed that come back, as they were before it. What the files replace becomes a rescue in turn.
    """
    summary = store.summary(run)
    if to is None and store.shared and summary.background:
        raise Refusal.of("invalid_invocation", f"the workspace of run {run} is on a worker. Use `--to FOLDER`.")
    snapshots = _snapshots(store, summary)
    with _refusing():
        if not before:
            rescue = _choose(rewrite.rescues(snapshots), run, which)
        elif span := _span(store, summary, store.history(run), snapshots, which):
            rescue = Rescue(which or "", 0, "before", [change.path for change in span[2]], span[0].id)
        else:
            raise Refusal.of("nothing_to_restore", f"run {run} has no snapshot from before {which or 'its agents'}.")
        saved = snapshots.load(rescue.snapshot)
        if to is None:
            return _put_back(store, summary, snapshots, rescue, saved)
        if to.exists() and (not to.is_dir() or any(to.iterdir())):
            raise Refusal.of("invalid_invocation", f"{to} is in use. Name a new or empty folder.")
        to.mkdir(parents=True, exist_ok=True)
        paths = set(rescue.paths)
        wanted = [change for change in compare(snapshots.shadow, Snapshot(saved.root), saved) if change.path in paths]
        stuck = rewrite.rewrite(snapshots.shadow, to.resolve(), wanted)
        return Restored(rescue, to, _files(wanted, stuck), stuck, None)


def _choose(known: Sequence[Rescue], run: int, which: str | None) -> Rescue:
    numbered = [rescue for rescue in known if str(rescue.number) == which]
    discarded = [it for it in known if it.why != "restore" and (which is None or matching_steps(which, [it.step]))]
    if found := numbered or discarded:
        return found[-1]
    if not known:
        raise Refusal.of("nothing_to_restore", f"nothing was discarded in run {run}. To undo its work, add --before.")
    raise Refusal.of("nothing_to_restore", f"run {run} has no rescue `{which}`. See `flow restore {run} --list`.")


def _put_back(store: Store, summary: Summary, snapshots: Snapshots, rescue: Rescue, saved: Snapshot) -> Restored:
    tree = locate(Path(summary.cwd)) if worktree.is_copy(store.home, summary.uid, saved.root) else saved.tree

    def busy(other: turns.Ticket) -> None:
        message = f"step {other.step} of run {other.line[0]} is at work in {other.root}. Stop it, or use `--to FOLDER`."
        raise Refusal.of("workspace_busy", message)

    ticket = turns.Ticket([summary.id], "restore", "" if saved.picked else str(tree.root))
    with turns.turn(store, ticket, lambda: None, busy):
        now = snapshots.take_files(saved.picked) if saved.picked else snapshots.take(tree, saved)
        paths = set(rescue.paths)
        wanted = [change for change in compare(snapshots.shadow, now, saved) if change.path in paths]
        about = Rescue(rescue.step, rescue.attempt, "restore", [change.path for change in wanted], now.id)
        replaced = rewrite.save(snapshots, about) if wanted else None
        stuck = rewrite.rewrite(snapshots.shadow, tree.root, wanted)
    return Restored(rescue, tree.root, _files(wanted, stuck), stuck, replaced)


def _files(made: Iterable[Change], stuck: Sequence[str]) -> list[str]:
    return [change.path for change in made if not change.folder and change.path not in stuck]


def undo_tampering(store: Store, summary: Summary, history: History) -> list[str]:
    """Before a killed run's flow file is read again: undo what its agents did to that, and say what was done."""
    alive = Pulse(store.home, summary.uid).last()
    with _refusing():
        return recovery.restore_protected(Snapshots(store.home, summary.uid), summary.id, history, alive)


def branch_off(store: Store, cwd: Path, flow: str) -> tuple[Path, str]:
    """Give a new run a git worktree of its own. Returns the folder in it that stands for `cwd`, and its branch."""
    with _refusing("worktree_unavailable"):
        return worktree.branch_off(store.home, cwd, flow)


def waiting_for(store: Store, runs: Sequence[int] = ()) -> AbstractContextManager[None]:
    """If an agent started this process, lend its turn to its run's descendants and to `runs` meanwhile."""
    run, step = os.environ.get("FLOW_RUN_ID", ""), os.environ.get("FLOW_STEP")
    return turns.lend(store, int(run), step, runs) if step and run.isdecimal() else nullcontext()


def forget(store: Store, runs: Iterable[Summary]) -> None:
    """Delete these runs' snapshots. The worktree of `--worktree` is the user's, and stays."""
    uids = [run.uid for run in runs]
    for uid in uids:
        Pulse(store.home, uid).delete()
        worktree.remove_copies(store.home, uid)
    with _refusing():
        Snapshots(store.home, "").shadow.forget(uids)
        if store.shared:
            sweep(store, uids)
