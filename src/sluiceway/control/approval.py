"""A person's approval of a run that an agent started. None of the flow's code is loaded before it is given."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sluiceway.control.kept import kept_settings
from sluiceway.kernel.digest import to_json
from sluiceway.kernel.errors import Refusal
from sluiceway.store.runs import Store

if TYPE_CHECKING:
    from sluiceway.control.runner import Held
    from sluiceway.kernel.attempt import Attempt
    from sluiceway.kernel.history import History

STEP = "@approval"

_MARK = "approved"
_MOST_SHOWN = 8000


def require(store: Store, run: int) -> None:
    """Raise a Refusal if the run needs an approval that it has not had."""
    if _objection(store.recent(run)):
        advice = "Start the flow yourself" if store.summary(run).over else f"See `flow show {run}`"
        raise Refusal.of("approval_needed", f"an agent started run {run}, and no person has approved it. {advice}.")


def admit(held: Held) -> bool:
    """Whether the run may be driven. If not, it has been parked on the question, or declined."""
    if not (objection := _objection(held.history)):
        return True

    from sluiceway.control.driving import conclude
    from sluiceway.forms.program import Ending
    from sluiceway.kernel.loop import perform
    from sluiceway.kernel.run import Run
    from sluiceway.kernel.step import Step
    from sluiceway.kernel.waiting import Parked

    def ask(attempt: Attempt) -> dict[str, object]:
        answer = attempt.ask(_question(held, objection))
        assert answer
        return {"answer": answer.value, "by": answer.by, "note": answer.note}

    run = Run(held.journal, held.history, uid=held.summary.uid)
    run.receive()
    result: Ending | Parked
    try:
        given = perform(run, Step(STEP, "human", ask, STEP)).value
    except Parked as parked:
        result = parked
    else:
        if given["answer"]:
            run.mark(_MARK, True, sync=True)
            return True
        result = Ending("declined", detail=f"{given['by'] or 'a person'} did not approve it. {given['note']}".strip())
    conclude(run, result, has_states=held.summary.form == "machine")
    return False


def _objection(history: History) -> str | None:
    return kept_settings(history.began).approval if history.began and not history.marks.get(_MARK) else None


def _question(held: Held, objection: str) -> str:
    """It shows the run's own copy, which is what will run, whatever has become of the file."""
    run, copies = held.summary, {held.summary.path: held.began.source}
    if config := held.began.settings["config_path"]:
        copies[config] = held.began.settings["config"]
    shown = "\n".join(f"--- {path}\n{text.rstrip()}" for path, text in copies.items())
    if len(shown) > _MOST_SHOWN:
        shown = f"Read the copy that will run, which may differ from the file, in `flow export {run.id}`."
    lines = [
        f"The agent of run {run.parent} wants to start {run.path}, but {objection}. Run it with your own rights?",
        f"folder: {run.cwd}",
        f"arguments: {to_json(run.args)}",
    ]
    return "\n".join([*lines, shown])
