"""The records that a journal holds. A run is the list of them, and `History` is their fold.

A record is stored as the JSON array `[type, field, ...]`, so a new field goes last and has a default. Every field
typed `Json` holds the output of the value codec.
"""

from collections.abc import Sequence
from typing import Any, Literal

from sluiceway.kernel.tuples import NamedTuple
from sluiceway.kernel.values import Json

FORMAT = 1

Status = Literal["succeeded", "failed", "skipped"]
Action = Literal["redo", "keep", "set"]
Phase = Literal["working", "waiting", "waiting_children", "needs_help", "suspended", "finished", "stopped"]
RunVerdict = Literal["success", "declined", "step_failed", "needs_human", "canceled", "budget_exceeded"]
type Verdicts = Sequence[tuple[str, bool, str]]
"""Each gate's type, whether it passed, and its evidence."""


class Began(NamedTuple):
    """A runner took up the run, with this copy of its flow file and these settings."""

    at: float
    source: str
    settings: Json


class Planned(NamedTuple):
    """Steps that the flow consists of, until the next `Began`: each one's id, kind and the ids that it needs."""

    steps: Sequence[tuple[str, str, Sequence[str]]]


class Directed(NamedTuple):
    """A person's instruction for a step. It stands until the step starts or gets a result."""

    step: str
    action: Action
    value: Json = None


class Reused(NamedTuple):
    """These steps' results still hold."""

    steps: Sequence[str]


class Dropped(NamedTuple):
    """The flow no longer leads to these steps. Their results are kept, in case it comes to them again."""

    steps: Sequence[str]


class Started(NamedTuple):
    """An attempt began, or a parked one went on. `why` says why an earlier result was not reused."""

    step: str
    kind: str
    attempt: int
    key: str
    at: float
    why: str = ""
    needs: Sequence[str] = ()


class Noted(NamedTuple):
    """A fact that an attempt needs to outlive a crash: a process, a deadline, a snapshot, a child."""

    step: str
    name: str
    value: Json


class Spent(NamedTuple):
    """What a model call used. `dollars` is None when the model has no known price."""

    step: str
    at: float
    tokens_in: int
    tokens_out: int
    dollars: float | None
    model: str | None = None


class Waiting(NamedTuple):
    """A step cannot go on until a moment, an answer, or the end of other runs."""

    step: str
    kind: str
    at: float
    until: float | None = None
    question: Json = None
    runs: Sequence[int] = ()


class Retried(NamedTuple):
    """An attempt failed, and another may follow from `again` on. `draws_on` is the error's `retry`."""

    step: str
    at: float
    seconds: float
    reason: str
    message: str
    verdicts: Verdicts
    value: Json
    draws_on: str
    again: float


class Finished(NamedTuple):
    """A step has its result. `stamp` is unique to that result, and goes into the key of whatever comes after."""

    step: str
    kind: str
    status: Status
    key: str
    stamp: str
    at: float
    seconds: float = 0.0
    value: Json = None
    verdicts: Verdicts = ()
    reason: str = ""
    message: str = ""
    facts: Json = None


class Received(NamedTuple):
    """A message was taken from the run's inbox. An answer's topic is its question's ticket."""

    number: int
    kind: str
    topic: str | None
    body: Json


class Marked(NamedTuple):
    """A fact about the whole run. The latest one of each name holds."""

    name: str
    value: Json
    at: float


class Ended(NamedTuple):
    """The runner let go. `seconds` is what attempts have taken since one last did.

    A failure names the `step` that caused it, or else has a `kind` of its own.
    """

    at: float
    phase: Phase
    verdict: RunVerdict | None
    value: Json = None
    detail: str = ""
    ready_at: float | None = None
    seconds: float = 0.0
    kind: str = ""
    step: str | None = None
    exit_code: int | None = None


class Chapter(NamedTuple):
    """No step before this will be replayed, so a runner starts reading here.

    `rows` are the records that restate the run as a whole. The other fields are those of `History` at this point.
    """

    rows: Sequence[Json]
    results: int
    uncharged_seconds: float


class Output(NamedTuple):
    """Part of what an attempt printed. Replay never needs it, so it is kept apart from the other records."""

    step: str
    attempt: int
    stream: str
    text: str


type Record = (
    Began
    | Planned
    | Directed
    | Reused
    | Dropped
    | Started
    | Noted
    | Spent
    | Waiting
    | Retried
    | Finished
    | Received
    | Marked
    | Ended
    | Chapter
)

_TYPES: dict[str, Any] = {cls.__name__.lower(): cls for cls in (*Record.__value__.__args__, Output)}
NAMES: dict[type, str] = {cls: name for name, cls in _TYPES.items()}


def to_row(record: Record | Output) -> tuple[Json, ...]:
    return (NAMES[type(record)], *record)


def from_row(row: Json) -> Any:
    """The record that a row stands for. Raises ValueError if it stands for none."""
    try:
        kind, fields = _TYPES[row[0]], row[1:]
        return tuple.__new__(kind, fields) if len(fields) == len(kind._fields) else kind(*fields)
    except LookupError, TypeError:
        raise ValueError(f"not a record: {str(row)[:80]}") from None
