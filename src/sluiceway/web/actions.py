"""What the page's buttons do, and which of them a run is offered.

The server never loads a flow's Python. To resume, it starts `flow resume`, which is just what a person would type.
A foreground run keeps no environment, so it goes on in the server's, in a process that outlives the server.
"""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from sluiceway.control import orders, questions, readiness
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.records import Began
from sluiceway.store.runs import Store, Summary
from sluiceway.views.watch import Look

Form = Mapping[str, str]


class Offers(NamedTuple):
    """A run is `unattended` if an answer alone would not move it."""

    resume: bool
    rerun: bool
    wake: bool
    unattended: bool


def offers(look: Look) -> Offers:
    summary, unattended = look.summary, _unattended(look.store, look.summary)
    due = summary.background and readiness.due(look.store, summary, look.now)
    idle = not (due or look.store.owned(look.id))
    stuck = look.status.tone == "bad" or look.phase in ("suspended", "needs_help") or (unattended and not summary.over)
    asleep = any(log.kind == "sleep" and log.waiting for log in look.logs) and not summary.over
    return Offers(idle and stuck and not look.questions, idle and summary.form != "machine", asleep, unattended)


def answer(store: Store, run: int, form: Form) -> None:
    """The ticket ties the answer to the very asking, and so to the diff, that the page showed."""
    summary = store.summary(run)
    found = questions.open_questions(store, summary, store.history(run))
    if not (asked := next((it for it in found if it.question.ticket == form.get("ticket") and it.run == run), None)):
        raise Refusal.of("question_unknown", "that question is no longer open, so your answer was not recorded.")
    choices = {str(number): choice for number, choice in enumerate(asked.question.choices or ("yes", "no"))}
    text = choices.get(form.get("choice", ""), "")
    questions.answer(store, asked, text, by=questions.actor(), note=form.get("note", "").strip())
    if form.get("resume") and _unattended(store, summary):
        try:
            resume(store, run, {})
        except Refusal as refusal:
            raise Refusal.of("resume_refused", f"the answer is recorded, but {_reasons(refusal)}") from None


def resume(store: Store, run: int, form: Form) -> None:
    """Returns once the run has been taken up. A child that its parent drives goes on through that parent."""
    redo = [f"--from={unquote(form['from'])}"] if "from" in form else []
    line = _line(store, store.summary(run))
    run = run if redo or line[-1].over else line[-1].id
    start = store.records_from(run, 0)[1]
    argv = [sys.executable, "-P", "-m", "sluiceway", "resume", str(run), *redo, "--json"]
    with tempfile.TemporaryFile() as said:
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(argv, stdin=quiet, stdout=said, stderr=quiet, start_new_session=True)
        (reaper := threading.Thread(target=process.wait, daemon=True)).start()
        while True:
            reaper.join(0.05)
            ended = not reaper.is_alive()
            if any(type(record) is Began for record in store.records_from(run, start)[0]):
                return
            if ended:
                break
        said.seek(0)
        problems = [it["message"] for it in json.loads(said.read() or "{}").get("diagnostics", ())]
    if process.returncode:
        raise Refusal.of("resume_refused", "\n".join(problems) or f"it did not go on. Try `flow resume {run}`.")


ACTIONS: dict[str, Callable[[Store, int, Form], object]] = {
    "answer": answer,
    "resume": resume,
    "stop": lambda store, run, _: orders.stop(store, run),
    "wake": lambda store, run, _: orders.wake(store, run),
}


def explain(refusal: Refusal) -> str:
    return (text := _reasons(refusal))[:1].upper() + text[1:]


def _reasons(refusal: Refusal) -> str:
    return "\n".join(diagnostic.message for diagnostic in refusal.diagnostics)


def _line(store: Store, run: Summary) -> list[Summary]:
    """A run, and the ancestors that drive it as one of their steps."""
    line = [run]
    for parent in store.ancestors(run):
        if line[-1].background or not line[-1].origin:
            break
        line.append(parent)
    return line


def _unattended(store: Store, run: Summary) -> bool:
    return not any(it.background or store.owned(it.id) for it in _line(store, run))
