from collections.abc import Sequence

import click

from sluiceway.cli import console
from sluiceway.cli.operating import for_people
from sluiceway.cli.options import RUN_ID, common
from sluiceway.control import questions


@common
@click.command()
@click.argument("run", type=RUN_ID, metavar="ID")
@click.argument("words", nargs=-1, required=True, metavar="[QUESTION] ANSWER")
@click.option("--note", default="", help="Kept with the answer.")
@click.option("--by", metavar="WHO", help="Who answers. The default is FLOW_ACTOR, or your login name.")
def command(run: int, words: Sequence[str], note: str, by: str | None, as_json: bool) -> None:
    """Answer a run's question: yes, no, or one of its choices.

    A background run wakes, and a foreground one goes on at `flow resume`.
    """
    if len(words) > 2:
        raise click.UsageError("too many words. Quote an answer that has spaces, and give a remark as --note.")
    store = for_people()
    asked = questions.find_question(store, run, words[0] if len(words) == 2 else None)
    given = questions.answer(store, asked, words[-1], by=by or questions.actor(), note=note)
    summary = store.summary(run)
    moves = any(it.background or store.owned(it.id) for it in (summary, *store.ancestors(summary)))
    resume = f"flow resume {questions.outermost(store, summary)}"
    if as_json:
        document = {
            "ok": True,
            "runId": asked.run,
            "question": asked.question.id,
            "answer": given.value,
            "by": given.by,
        }
        console.emit(document | ({} if moves else {"next": resume}))
    else:
        then = "" if moves else f". To go on: {resume}"
        console.say(f"answered {asked.question.id}: {questions.spell(given.value)}{then}")
