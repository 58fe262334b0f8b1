"""What forms use: a provider's verb as a step, the check before a run, a step's memory, and a question sent on."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.kernel.step import NOT_DONE, UNKNOWN, Step
from sluiceway.kernel.values import Json
from sluiceway.kernel.waiting import Question
from sluiceway.steps.frame import Frame
from sluiceway.steps.results import as_text, readable
from sluiceway.steps.services import needs
from sluiceway.steps.services.call import Call
from sluiceway.steps.services.verbs import VERBS, Args, Dm, Post, Recall, parse
from sluiceway.steps.site import Site

_BYTES_PER_TOKEN = 3
"""Fewer than models get from most text, so that notes stay within a budget without a tokenizer."""
_MAX_QUESTION = 3500
"""Slack splits a message of more than 4,000 characters."""


def service_step(site: Site, frame: Frame, provider: str, verb: str, args: Json, *, envelope: bool = False) -> Step:
    """`provider` is a key of `VERBS`, or `mcp:` and a server's name.

    The step's value is the provider's receipt. An `envelope` holds that along with the call.
    """
    args = _legible(args)

    def call(attempt: Attempt) -> Call:
        try:
            return Call(site, attempt, provider, verb, parse(provider, verb, args))
        except ValueError as error:
            raise StepError("input_invalid", str(error)) from None

    def wrap(receipt: Json, key: str | None = None) -> Json:
        whole = {"provider": provider, "verb": verb, "args": args, "idempotencyKey": key, "receipt": receipt}
        return whole if envelope else receipt

    def act(attempt: Attempt) -> Json:
        made = call(attempt)
        receipt = made.perform()
        if made.harmless and not frame.once:
            attempt.note("harmless", True)
        return wrap(receipt, made.key)

    def reconcile(attempt: Attempt) -> object:
        # An effect that is found becomes the next attempt's result, so that the gates judge it too.
        made = call(attempt)
        return NOT_DONE if not made.edited() and made.settle() else UNKNOWN

    effect = VERBS.get(provider, {}).get(verb, Args).effect
    return frame._replace(once=frame.once or effect).step(
        site,
        provider.partition(":")[0],
        act,
        [provider, verb],
        args,
        reconcile=reconcile,
        adopt=lambda value: value if isinstance(value, dict) and "receipt" in value else wrap(value),
        stoppable=provider not in VERBS,
    )


def _legible(value: Any) -> Json:
    """A copy with text that any library accepts."""
    if isinstance(value, Mapping):
        return {key: _legible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_legible(item) for item in value]
    return readable(value) if isinstance(value, str) else value


def check(site: Site, providers: Iterable[str]) -> list[Diagnostic]:
    """What keeps these providers from being called on this machine."""
    found: list[Diagnostic] = []
    for provider in sorted({provider for provider in providers if provider not in site.stand_ins}):
        found += list(needs.obstacles(site, provider)) or needs.silence(site, provider)
    return list(dict.fromkeys(found))


class Recaller(NamedTuple):
    """A `Frame.memory`: the best notes for the query, as many as fit."""

    site: Site
    query: str
    agent: str | None = None
    max_tokens: int | None = None

    @property
    def identity(self) -> Json:
        """What is asked for. The notes themselves stay out of the step's key, or each new one would undo a result."""
        return [self.query, self.agent, self.max_tokens]

    def __call__(self, attempt: Attempt) -> Json:
        return attempt.remember("memory", lambda: list(self._fitting(attempt)))

    def _fitting(self, attempt: Attempt) -> Iterator[Json]:
        room = float("inf") if self.max_tokens is None else self.max_tokens * _BYTES_PER_TOKEN
        recall = Recall(readable(self.query), agent=self.agent)
        for note in Call(self.site, attempt, "memory", "recall", recall).perform():
            if (size := len(as_text(note).encode())) <= room:
                room -= size
                yield note


def announce(site: Site, attempt: Attempt, question: Question | None) -> None:
    """Send a question that is addressed to Slack there, once. If that fails the question still stands."""
    if question is None or not (question.to or "").startswith("slack:"):
        return
    to = (question.to or "").removeprefix("slack:").strip()
    asked = readable(attempt.run.mask(question.text))
    if len(asked) > _MAX_QUESTION:
        asked = f"{asked[:_MAX_QUESTION]}... (the rest: `flow show {site.run}`)"
    commands = (
        shlex.join(["flow", "answer", str(site.run), question.id, c]) for c in question.choices or ("yes", "no")
    )
    text = f"{asked}\n\nTo answer {site.flow}, run one of:\n```\n" + "\n".join(commands) + "\n```"
    verb, args = ("dm", Dm(to, text)) if to.startswith("@") else ("post", Post(to, text))
    call = Call(site, attempt, "slack", verb, args, question.ticket)
    for _ in range(2):
        try:
            if call.settle():
                call.patiently(call.perform)
            return
        except StepError as error:
            call.log(f"the question was not sent to {question.to}: {error}\n")
            if error.retry != "transport":
                return
