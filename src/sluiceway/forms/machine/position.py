"""Where a run is in its machine.

A machine is never replayed from its start. Its position is marked in the journal after each step and names the next
one, so a visit costs the same however many came before, and an edited file takes over from where the run is. The
mark needs no sync: if it is lost, the step before it is replayed and gives the same position again.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sluiceway.kernel.history import History
from sluiceway.kernel.values import decode

MARK = "position"


class Proof(NamedTuple):
    """The edge that commands let the run take. They saw the result of step `judged`, and last ran in `checked`."""

    state: str
    choice: str
    judged: str
    checked: str


class Position(NamedTuple):
    """The fields down to `reason` belong to the run, and the rest to the present visit."""

    state: str = ""
    visit: int = 0
    """Counts the run's visits to any state."""
    visits: Mapping[str, int] = {}
    """Counts those to each state that has a `maxVisits` of its own."""
    session: str | None = None
    last: str = ""
    """The step before the next one."""
    stamp: str = ""
    """Stands for the result that led to this visit."""
    moved: int = 0
    """The number of the last `move` message that was obeyed."""
    reason: str = ""
    """Why the run came to this state, or why it ended there."""

    wait: float = 0.0
    children: Sequence[int] = ()
    """The runs to wait for before the next turn."""
    awaited: Sequence[int] = ()
    turn: int = 0
    """How many times the state has been at work in this visit."""
    stalls: int = 0
    """How many turns in a row have neither left the state nor waited for something new."""
    told: str = ""
    """A digest of the task that the agent has been given in this visit."""
    news: str = ""
    """What the next turn opens with."""
    artifacts: Sequence[str] = ()
    proof: Sequence[str] = ()
    """The fields of the `Proof` that let the run in, if any did."""
    plea: str = ""
    """What a person must be asked before the next turn."""
    done: bool = False

    @classmethod
    def of(cls, history: History) -> Position:
        return cls(**decode(history.marks.get(MARK, {})))

    def stored(self) -> dict[str, object]:
        return {name: value for name, value in self._asdict().items() if value}

    @property
    def visit_id(self) -> str:
        return f"{self.state}#{self.visit}"

    @property
    def step_id(self) -> str:
        """That of the next command or turn."""
        return f"{self.visit_id}/{self.turn + 1}" if self.turn else self.visit_id

    def enter(self, state: str, stamp: str, wait: float, reason: str, *, counted: bool) -> Position:
        visits = {**self.visits, state: self.visits.get(state, 0) + 1} if counted else self.visits
        return Position(state, self.visit + 1, visits, self.session, self.last, stamp, self.moved, reason, wait)
