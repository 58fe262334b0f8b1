"""A person's approval of a flow that an agent could have written. None of its code is loaded before that is given.

There are three ways for a file to reach a run: `admit` stands at the start, `vet_edit` at a resume and `vet_dispatch`
at a dispatch.
"""

from collections.abc import Mapping
from typing import Any
lazy from difflib import unified_diff

from sluiceway.control.kept import kept_settings
from sluiceway.kernel.digest import digest, to_json
from sluiceway.kernel.errors import Refusal, StepError
from sluiceway.kernel.values import encode
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.control import trust
lazy from sluiceway.control.driving import conclude
lazy from sluiceway.control.runner import Held
lazy from sluiceway.forms.load import load
lazy from sluiceway.forms.program import Ending, Source
lazy from sluiceway.kernel.attempt import Attempt
lazy from sluiceway.kernel.history import History
lazy from sluiceway.kernel.loop import perform
lazy from sluiceway.kernel.run import Run
lazy from sluiceway.kernel.step import Step
lazy from sluiceway.kernel.waiting import Parked
lazy from sluiceway.steps.bridge import Grant
lazy from sluiceway.steps.site import Site

STEP = "@approval"

_MARK = "approved"
_MOST_SHOWN = 8000


def require(store: Store, run: int) -> None:
    """Raise a Refusal if the run needs an approval that it has not had."""
    if objection(store.recent(run)):
        advice = "Start the flow yourself" if store.summary(run).over else f"See `flow show {run}`"
        raise Refusal.of("approval_needed", f"run {run} needs a person's approval, and has not had it. {advice}.")


def admit(held: Held) -> bool:
    """Whether the run may be driven. If not, it has been parked on the question, or declined."""
    if not (why := objection(held.history)):
        return True

    def ask(attempt: Attempt) -> dict[str, object]:
        answer = attempt.ask(_at_start(held, why))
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


def vet_edit(
    store: Store, run: Summary, kept: Source, fresh: Source, env: Mapping[str, str], given: str | None
) -> None:
    """Raise a Refusal if a resume would take up an edit that another run's agent could have made.

    The Refusal shows the edit, and a code that stands for it alone. `given` is the code that the person has typed.
    """
    if given == (code := fingerprint(fresh)[:12]):
        return
    files = {kept.path: (kept.text, fresh.text), fresh.config_path: (kept.config_text or "", fresh.config_text or "")}
    for file, (old, new) in files.items():
        if (
            file
            and (old != new or kept.path != fresh.path)
            and (other := trust.relative_at_work(store, run, file, env))
        ):
            edits = (
                line
                for path, (old, new) in files.items()
                for line in unified_diff(old.splitlines(), new.splitlines(), "its copy", str(path), lineterm="")
            )
            message = f"it changed while the agent of run {other} could write it. To run it as it is now"
            message = "\n".join([f"{message}: flow resume {run.id} --approve {code}", *edits])
            raise Refusal.of("approval_needed", message, file=str(file))


def vet_dispatch(site: Site, attempt: Attempt, source: Source, args: Mapping[str, Any]) -> None:
    """In a run that a sandboxed agent started, park the step until a person approves a child that needs that."""
    cwd = site.cwd.resolve()
    if source.path.suffix != ".py":
        cwd = (program := load(source)).workdir(cwd, program.bind(args, None))
    grant = Grant(site.run, attempt.step.id, attempt.number, str(site.cwd), site.settings.ceiling)
    if why := trust.objection(site.store, grant, source, cwd, site.env):
        copies = {str(source.path): source.text, str(source.config_path): source.config_text}
        wish = f"Run {site.run}, which an agent started, wants to dispatch {source.path}"
        answer = attempt.ask(_question(wish, why, str(cwd), encode(dict(args)), copies), topic=fingerprint(source))
        if not (answer and answer.value):
            raise StepError("not_permitted", f"{source.path} was not approved")


def objection(history: History) -> str | None:
    """Why the run must have a person's approval, until it has."""
    return kept_settings(history.began).approval if history.began and not history.marks.get(_MARK) else None


def fingerprint(source: Source) -> str:
    """Stands for all that a person approves."""
    return digest("approval", str(source.path), source.entry, source.text, source.config_text)


def _at_start(held: Held, why: str) -> str:
    """It shows the run's own copy, which is what will run, whatever has become of the file."""
    run, settings = held.summary, held.began.settings
    wish = f"The agent of run {run.parent} wants to start {run.path}"
    copies = {run.path: held.began.source, settings["config_path"]: settings["config"]}
    if sum(len(text or "") for text in copies.values()) > _MOST_SHOWN:
        copies = {run.path: f"Read the copy that will run, which may differ from the file, in `flow export {run.id}`."}
    return _question(wish if run.parent else f"{run.path} is to start by itself", why, run.cwd, run.args, copies)


def _question(wish: str, why: str, cwd: str, args: Any, copies: Mapping[str, str | None]) -> str:
    shown = "\n".join(f"--- {path}\n{text.rstrip()}" for path, text in copies.items() if text)
    lines = [f"{wish}, but {why}. Run it with your own rights?", f"folder: {cwd}", f"arguments: {to_json(args)}"]
    return "\n".join([*lines, shown])
