"""What the journal holds about the files of an agent's attempt."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.history import AttemptLog, StepLog
from sluiceway.kernel.records import Noted, Output
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import decode, encode
from sluiceway.steps.site import Site

_NOTE = "workspace"


class Trace(NamedTuple):
    """Snapshots from `before` and `after` the attempt, from before the `first` attempt at this result, and of the
    `protected` files. That one is dropped when they have been checked. `before` is empty if none could be taken.

    `touched` is what the attempts at this result have changed. `late` is what had changed too long after a hard kill
    to be the attempt's work. `copy` says that it had a worktree of its own, and `reach` has the folders that
    its sandbox let it write, less what was `barred`. `made` are the placeholders that the sandbox needed.
    """

    began: float
    before: str = ""
    first: str = ""
    protected: str = ""
    after: str = ""
    touched: Sequence[str] = ()
    late: Sequence[str] = ()
    copy: bool = False
    reach: Sequence[str] = ("/",)
    barred: Sequence[str] = ()
    made: Sequence[str] = ()

    @property
    def confined(self) -> bool:
        return "/" not in self.reach

    def reaches(self, root: str, path: str) -> bool:
        """Whether the agent was able to change this. What it was not is somebody else's work."""
        place = os.path.join(root, path, "")
        reach, barred = (tuple(os.path.join(folder, "") for folder in some) for some in (self.reach, self.barred))
        return place.startswith(reach) and not place.startswith(barred)

    def note(self, run: Run, step: str, *, sync: bool = False) -> None:
        """File this under the step's latest attempt. It is not masked, as that would garble its paths."""
        run.record(Noted(step, _NOTE, encode(list(self))), sync=sync)
        run.flush()


def trace_of(attempt: AttemptLog) -> Trace | None:
    return Trace(*decode(attempt.notes[_NOTE])) if _NOTE in attempt.notes else None


def latest_trace(log: StepLog) -> tuple[AttemptLog, Trace] | None:
    """The last attempt in which the agent was set to work."""
    return next(((attempt, trace) for attempt in reversed(log.attempts) if (trace := trace_of(attempt))), None)


def tell(attempt: Attempt, text: str) -> None:
    """Tell the user what became of their files."""
    attempt.run.output(Output(attempt.step.id, attempt.number, "notice", attempt.run.mask(text) + "\n"))


def protected_files(site: Site) -> set[str]:
    """What decides what a run executes: its flow file, its flows.json, and each place where a nearer one could go."""
    flow = site.path.absolute()
    files = [flow, *([site.config_path] if site.config_path else [])]
    for folder in flow.parents:
        files.append(folder / "flows.json")
        if files[-1] == site.config_path:
            break
    return {path for file in files for path in (str(file.parent.resolve() / file.name), os.path.realpath(file))}
