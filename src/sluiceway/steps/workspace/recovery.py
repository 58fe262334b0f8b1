"""What becomes of the files when an attempt is cut short. A reset undoes the attempt, and never the user."""

import math
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.history import AttemptLog, History
from sluiceway.kernel.run import Run
from sluiceway.steps.site import Site
from sluiceway.steps.workspace import placeholders
from sluiceway.steps.workspace.changes import Change, brief_diff, changed_at, compare, git_state_differs, names
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.policy import Recovery
from sluiceway.steps.workspace.pulse import GRACE_SECONDS
from sluiceway.steps.workspace.rewrite import Rescue, note_undone, obstacle, restash, rewind, rewrite, save
from sluiceway.steps.workspace.scan import within
from sluiceway.steps.workspace.shadow import Shadow
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.trace import Trace, protected_files, tell, trace_of

REPOSITORY = ".git/"
"""Stands for HEAD and the index in a list of paths."""

_WRITERS = ("shell", "python", "dispatch")


def undo(snapshots: Snapshots, run: int, about: Rescue, before: Snapshot, now: Snapshot) -> str:
    """Put `about.paths` back as they were `before`, and say how to get back what that discards."""
    shadow, paths = snapshots.shadow, set(about.paths)
    changes = [Change(path, new, old) for path, old, new, _ in compare(shadow, before, now) if path in paths]
    # A repository that was cloned or moved here is left whole, since no rescue holds its history.
    new_repositories = now.nested - before.folders.keys()
    whole = [folder for folder in new_repositories if any(change.path.startswith(folder) for change in changes)]
    changes = [change for change in changes if not within(change.path, whole)]
    moved = REPOSITORY in paths and not obstacle(before, now) and git_state_differs(shadow, before, now)
    if not changes and not moved:
        return _left_alone(whole)
    heads = [state.head for state in (before.repository, now.repository) if state and moved]
    commit = heads[1] if len(set(heads)) > 1 else ""
    paths_kept = [change.path for change in changes]
    rescue = save(snapshots, about._replace(snapshot=now.id, paths=paths_kept, commit=commit))
    if about.why == "violation":
        note_undone(shadow, now.root, changes)
    stuck = rewrite(shadow, Path(now.root), changes)
    if moved:
        rewind(shadow, before, now)
    report = f"Get it back with `flow restore {run} {rescue.number}`."
    if commit:
        report += f" Its commits are at refs/sluiceway/{commit[:12]}."
    return f"{report} {_left_alone([*whole, *stuck])}".rstrip()


def _left_alone(paths: Sequence[str]) -> str:
    return f"Left in place, because no snapshot holds all of it: {names(paths)}." if paths else ""


def moved_repository(shadow: Shadow, trace: Trace, before: Snapshot, after: Snapshot) -> bool:
    """Whether the attempt moved HEAD or changed what is staged."""
    state = before.repository
    return state is not None and trace.reaches(state.git_dir, "") and git_state_differs(shadow, before, after)


def open_traces(history: History) -> list[tuple[str, AttemptLog, Trace]]:
    """The attempts whose runner died while their agent was at work."""
    lasts = [(log.id, log.attempts[-1]) for log in history.steps.values() if log.attempts]
    return [(step, last, trace) for step, last in lasts if (trace := trace_of(last)) and trace.protected]


def close_traces(snapshots: Snapshots, run: Run, alive: float) -> None:
    """Snapshot what those attempts left, before any other step can add to it."""
    for step, _, trace in open_traces(run.history):
        placeholders.clear(() if run.dry else trace.made)
        with suppress(WorkspaceError):  # The step's next attempt meets the same trouble, and reports it.
            trace = _close(snapshots, trace, alive) if trace.before else trace
        trace._replace(protected="").note(run, step)


def _close(snapshots: Snapshots, trace: Trace, alive: float) -> Trace:
    before = snapshots.load(trace.before)
    after = snapshots.take(before.tree, before)
    paths = [c.path for c in compare(snapshots.shadow, before, after) if trace.reaches(before.root, c.path)]
    latest = max(alive, trace.began) + GRACE_SECONDS
    late = [path for path in paths if not path.endswith("/") and changed_at(before.root, path) > latest]
    if (state := after.repository) and max(changed_at(state.git_dir, name) for name in ("index", "logs/HEAD")) > latest:
        late.append(REPOSITORY)
    return trace._replace(after=after.id, touched=sorted({*trace.touched, *paths} - {*late}), late=late)


def restore_protected(snapshots: Snapshots, run: int, history: History, alive: float) -> list[str]:
    """Undo what those attempts did to their flow file and flows.json, and say what was done."""
    reports = []
    for step, attempt, trace in open_traces(history):
        before = snapshots.load(trace.protected)
        now = snapshots.take_files(before.picked)
        changed = [change.path for change in compare(snapshots.shadow, before, now)]
        paths = [path for path in changed if trace.reaches("/", path) and changed_at("/", path) <= alive]
        if report := undo(snapshots, run, Rescue(step, attempt.start.attempt, "violation", paths), before, now):
            reports.append(f"step {step} had changed {names(f'/{path}' for path in paths)}. That is undone. {report}")
    return reports


class Wreck:
    """The workspace as an attempt that was cut short left it."""

    def __init__(self, snapshots: Snapshots, site: Site, attempt: Attempt, number: int, trace: Trace) -> None:
        self._snapshots, self._attempt, self._number, self._trace = snapshots, attempt, number, trace
        self._shadow, self._run, self._protected = snapshots.shadow, site.run, protected_files(site)

    def recover(self, mode: Recovery, forbidden: Callable[[Snapshot, Sequence[str]], Sequence[str]]) -> bool:
        """Deal with it as the mode says, and tell whether the attempt was undone. Parks the step to ask a person.

        Whatever the mode, changes to the paths that `forbidden` picks out are undone.
        """
        try:
            if not self._trace.before:
                raise WorkspaceError("no snapshot could be taken before it")
            self._survey()
            if mode != "inspect" and self._reset(mode):
                return True
            self._undo("violation", forbidden(self._before, sorted(self._own - self._doubtful)))
        except WorkspaceError as error:
            text = f"{self._headline}, and cannot be undone: {error}. Go on from the files as they are?"
            if mode != "inspect" and not self._ask(text, "cannot", ()):
                raise
        return False

    @property
    def _headline(self) -> str:
        return f"Attempt {self._number} of step {self._attempt.step.id} was cut short"

    def _survey(self) -> None:
        shadow = self._shadow
        trace = self._trace if self._trace.after else _close(self._snapshots, self._trace, 0.0)
        self._before, after = self._snapshots.load(trace.before), self._snapshots.load(trace.after)
        self._after, self._now = after, self._snapshots.take(self._before.tree, self._before)
        self._changes = compare(shadow, self._before, self._now)
        # A change to the flow's own files has been undone already, unless it is a person's fix.
        differing = {c.path for c in self._changes if os.path.join(self._now.root, c.path) not in self._protected}
        made = (change.path for change in compare(shadow, self._before, after))
        self._own = {path for path in made if path in differing and trace.reaches(after.root, path)}
        doubtful = {*trace.late, *(change.path for change in compare(shadow, after, self._now))}
        doubtful |= self._foreign(trace.began)
        if moved_repository(shadow, trace, self._before, after) and git_state_differs(shadow, self._before, self._now):
            self._own.add(REPOSITORY)
            if git_state_differs(shadow, after, self._now):
                doubtful.add(REPOSITORY)
        self._doubtful = {path for path in doubtful & self._own if path == REPOSITORY or not path.endswith("/")}

    def _foreign(self, began: float) -> set[str]:
        """Files that another step may have written meanwhile, or that were moved in from where no snapshot reaches."""
        logs = [log for log in list(self._attempt.run.history.steps.values()) if log.kind in _WRITERS]
        ended = [(other.start, other.end) for log in logs for other in log.attempts if other.end]
        spans = [(start.at, end.at) for start, end in ended if end.at > began and not end.reason]
        spans += [(log.attempts[-1].start.at, math.inf) for log in logs if log.status == "running"]
        held = {change.old.blob for change in self._changes if change.old}
        found = set()
        for path, old, new, _ in self._changes:
            moment = changed_at(self._now.root, path)
            with suppress(OSError):
                arrived = old is None and new is not None and new.blob not in held
                older = arrived and os.lstat(Path(self._now.root, path)).st_mtime < began - GRACE_SECONDS
                if older or any(start <= moment <= end for start, end in spans):
                    found.add(path)
        return found

    def _reset(self, mode: Recovery) -> bool:
        state = self._before.repository
        if state and self._trace.reaches(state.git_dir, "") and (blocked := obstacle(self._before, self._now)):
            text = (
                f"{self._headline}, and cannot be undone while {blocked}.\n\n{self._diff()}\n\n"
                "Put that right and answer yes to undo the attempt, or answer no to go on from the files as they are."
            )
            for asking in count():  # A yes was given too soon, since the obstacle is still there.
                if not self._ask(text, f"blocked {asking}", ()):
                    return False
        answer = self._consult() if mode == "manual" or self._doubtful else True
        if answer in (False, "no"):
            return False
        missing = {change.path for change in self._changes if change.new is None}  # Bringing these back loses nothing.
        spared = set() if answer == "all" else self._doubtful - (missing & {*self._trace.late})
        self._undo("reset", self._own - spared)
        if state and self._trace.reaches(state.git_dir, ""):
            restash(self._before, self._after, self._now)
        return True

    def _consult(self) -> bool | str:
        text = f"{self._headline}.\n\n{self._diff() or 'It changed no files.'}\n\n"
        topic = f"{sorted(self._doubtful)}"
        if not self._doubtful:
            return self._ask(f"{text}Undo it and start again? (no goes on from the files as they are)", topic, ())
        text += (
            f"These may hold work that is not the attempt's: {names(self._doubtful)}. Undo the rest and start again? "
            "(all undoes these too, and no goes on from the files as they are)"
        )
        return self._ask(text, topic, ("yes", "all", "no"))

    def _diff(self) -> str:
        own = [change for change in self._changes if change.path in self._own]
        return brief_diff(self._shadow, self._before, self._now, own, f"flow diff {self._run} {self._attempt.step.id}")

    def _ask(self, text: str, topic: str, choices: Sequence[str]) -> bool | str:
        answer = self._attempt.ask(text, topic=f"recover {self._number} {topic}", choices=choices)
        assert answer
        return answer.value

    def _undo(self, why: str, paths: Collection[str]) -> None:
        about = Rescue(self._attempt.step.id, self._number, why, sorted(paths))
        if paths and (report := undo(self._snapshots, self._run, about, self._before, self._now)):
            what = (
                "It is undone" if why == "reset" else f"What it had no permission to change is undone: {names(paths)}"
            )
            tell(self._attempt, f"{self._headline}. {what}. {report}")
