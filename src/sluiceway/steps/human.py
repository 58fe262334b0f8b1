"""Steps that ask a person. The value is `{"answer", "by", "note"}`, where `answer` is a bool or one of the choices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Refusal, StepError
from sluiceway.kernel.step import Step
from sluiceway.kernel.waiting import Parked
from sluiceway.steps.frame import Frame
from sluiceway.steps.results import brief
from sluiceway.steps.site import Site
lazy from sluiceway.steps.services.step import announce


class Human(NamedTuple):
    """With no `choices` the answer is yes or no. `to` says who should answer."""

    question: str
    to: str | None = None
    choices: Sequence[str] = ()

    def vet(self) -> None:
        """Raise a Refusal if nobody could answer this."""
        if not self.question.strip():
            raise Refusal.of("invalid_spec", "the question is empty.")
        spellings = {choice.strip().casefold() for choice in self.choices}
        if "" in spellings or len(spellings) < len(self.choices):
            raise Refusal.of("invalid_spec", f"choices must differ and not be empty, unlike {brief(self.choices)}.")


def human_step(site: Site, frame: Frame, human: Human) -> Step:
    """The frame's `timeout` counts from when the question was first asked. Past it the step fails with `timeout`."""
    definition = [human.question, list(human.choices), human.to]
    return frame._replace(once=False).step(
        site, "human", partial(_ask, site, human), definition, adopt=partial(_adopt, human)
    )


def _ask(site: Site, human: Human, attempt: Attempt) -> dict[str, Any]:
    timeout, topic = attempt.step.timeout, str(attempt.failures("attempt"))
    until = attempt.remember(f"asked {topic}", attempt.run.clock.now) + timeout if timeout else None
    ask = site.watch.ask if site.watch else Attempt.ask
    try:
        answer = ask(attempt, human.question, topic=topic, to=human.to, choices=human.choices, until=until)
    except Parked as parked:
        if human.to and human.to.startswith("slack:"):
            announce(site, attempt, parked.waits[0].question)
        raise
    if answer is None:
        raise StepError("timeout", f"nobody answered within {timeout:g}s", "attempt")
    return {"answer": answer.value, "by": answer.by, "note": answer.note}


def _adopt(human: Human, value: Any) -> dict[str, Any]:
    """A value set by hand is the answer. Anything else is refused, or the text "no" would count as a yes."""
    answer = value.get("answer") if isinstance(value, dict) else value
    if not (answer in human.choices if human.choices else isinstance(answer, bool)):
        wanted = f"one of {brief(list(human.choices))}" if human.choices else "true or false"
        raise Refusal.of("input_invalid", f"the answer to {brief(human.question)} is {wanted}, not {brief(answer)}.")
    return {"answer": answer, "by": "", "note": "set by hand"}
