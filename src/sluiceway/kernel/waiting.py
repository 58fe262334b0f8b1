"""Steps that cannot go on yet. They hold no thread, and a run that has nothing else to do parks."""

from collections.abc import Callable, Sequence

from sluiceway.kernel.errors import Halt, Interrupted
from sluiceway.kernel.tuples import NamedTuple
lazy from sluiceway.kernel.run import Run

RECHECK_SECONDS = 0.05
"""How often to look at parked steps while others are running."""


class Question(NamedTuple):
    """`id` is what a person types. `ticket` is unique to this asking, so an old answer never fits a new question."""

    id: str
    ticket: str
    text: str
    to: str | None = None
    choices: Sequence[str] = ()


class Answer(NamedTuple):
    """`value` is a bool, or one of the question's choices."""

    value: bool | str
    by: str = ""
    note: str = ""


class Wait(NamedTuple):
    """What a step waits for. A wait for a `person` does not keep the runner alive."""

    until: float | None = None
    question: Question | None = None
    runs: Sequence[int] = ()
    person: bool = False


class Parked(Halt):
    """Raised by a step that must wait, and by a run once all of its steps must. `news` is the last that they saw."""

    def __init__(self, *waits: Wait, news: int = -1) -> None:
        super().__init__()
        self.waits = waits
        self.news = news


class Waitlist[T]:
    """Parked steps, each to be tried again when its moment comes or the run's inbox has news."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._entries: list[tuple[T, Parked]] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, item: T, parked: Parked) -> None:
        self._entries.append((item, parked))

    def take(self, wanted: Callable[[T], bool]) -> list[T]:
        """Take out the items that no longer wait."""
        if taken := [item for item, _ in self._entries if wanted(item)]:
            self._entries = [entry for entry in self._entries if not wanted(entry[0])]
        return taken

    def due(self) -> list[T]:
        """Take out the items that are worth another try."""
        now, news = self._run.clock.now(), self._run.news
        entries, self._entries, due = self._entries, [], []
        for item, parked in entries:
            if parked.news != news or any(wait.until is not None and wait.until <= now for wait in parked.waits):
                due.append(item)
            else:
                self._entries.append((item, parked))
        return due

    def linger(self) -> list[T]:
        """With nothing else to do: block until items are due, or raise Parked if the runner should let go."""
        run = self._run
        while True:
            run.bell.clear()
            if run.pausing or run.cancelled.is_set():
                raise Interrupted
            if due := self.due():
                return due
            waits = [wait for _, parked in self._entries for wait in parked.waits]
            horizon = run.clock.now() + run.patience
            if not any(not wait.person and (wait.until or float("inf")) <= horizon for wait in waits):
                raise Parked(*waits, news=min((parked.news for _, parked in self._entries), default=-1))
            run.clock.wait(run.bell, min((wait.until for wait in waits if wait.until is not None), default=None))
