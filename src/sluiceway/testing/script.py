"""What a test says that agents, models, people and services will reply, and the record of what they were asked."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from sluiceway.kernel.errors import Interrupted, StepError, did_you_mean

type Files = Mapping[str, str | bytes | None]
"""Contents by path. None deletes the file."""

NO_ANSWER = sentinel("NO_ANSWER")
"""Nobody answers: the question times out or, if it has no timeout, the run parks."""


class ScriptError(AssertionError):
    """A flow made a call that the test has no fitting reply for."""


class Says(NamedTuple):
    """A model's or an agent's turn. An `answer` that is not text is given as JSON, and an error is raised."""

    answer: Any = "Done."
    files: Files = frozendict()
    dollars: float = 0.0
    tokens: int = 0


class Answer(NamedTuple):
    """A person's answer: a bool, or one of the question's choices."""

    value: bool | str
    note: str = ""
    by: str = "test"


def chooses(choice: str, reason: str = "scripted", *, files: Files | None = None) -> Says:
    """A turn of a state machine's agent, which takes this transition."""
    return Says({"choice": choice, "reason": reason}, files or {})


def fails(message: str = "scripted failure") -> StepError:
    """A refusal by the CLI or the service, which no retry would mend."""
    return StepError("worker_error", message)


def crashes(message: str = "scripted crash") -> StepError:
    """The attempt is cut short, so the step's recovery and transport retries apply."""
    return StepError("crashed", message, "transport")


def rate_limited(seconds: float = 60) -> StepError:
    return StepError("rate_limited", "scripted rate limit", "later", wait=seconds)


class Call(NamedTuple):
    """`name` is a step's id, a service's verb or a program. `prompt` is all that was asked of a model or a person."""

    kind: str
    name: str
    prompt: str = ""
    args: Any = None
    cwd: Path | None = None


class Script:
    """Replies are used in order, each once. A function is called with the `Call`, and if it is last it stays."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.fault: BaseException | None = None
        """The first thing that the test must fail for."""
        self._replies: defaultdict[str, dict[str, deque[Any]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def add(self, kind: str, name: str, replies: Sequence[Any]) -> None:
        self._replies[kind].setdefault(name, deque()).extend(replies)

    def names(self, kind: str) -> list[str]:
        return list(self._replies[kind])

    def reply(self, call: Call) -> Any:
        with self._lock:
            self.calls.append(call)
            scripted = self._replies[call.kind]
            replies = next((scripted[name] for name in spellings(call.name) if name in scripted), None)
            if not replies:
                self.abort(ScriptError(self._lacking(call, ran_out=replies is not None)))
            reply = replies[0] if len(replies) == 1 and callable(replies[0]) else replies.popleft()
        try:
            return reply(call) if callable(reply) else reply
        except StepError:
            raise
        except BaseException as error:  # Such as a failed `assert`, or `pytest.fail`.
            self.abort(error)

    def abort(self, fault: BaseException) -> NoReturn:
        """End the run in a way that no retry or `except` of the flow's can hide."""
        self.fault = self.fault or fault
        raise Interrupted

    def _lacking(self, call: Call, *, ran_out: bool) -> str:
        label = spellings(call.name)[-2]
        asked = call.prompt or repr(call.args)
        asked = f"It was called with:\n{asked[:1500]}{'...' * (len(asked) > 1500)}"
        if ran_out:
            advice = "Script another, or end the replies with a function, which answers all further calls."
            return f"{call.kind} `{call.name}` has used up its replies. {advice} {asked}"
        others = [kind for kind, scripted in self._replies.items() if label in scripted]
        hint = f" It is scripted as {others[0]}." if others else did_you_mean(label, self._replies[call.kind])
        hint = hint.replace("Expected one of", "The test has").replace("Did you mean", "Is it misspelt as")
        return f"{call.kind} `{call.name}` is not scripted.{hint} Add: flows.{call.kind}({label!r}, ...). {asked}"


def spellings(step: str) -> list[str]:
    """What a test may call a step, most exact first: `review/edit#2` is also `review/edit`, `edit` and `*`."""
    unnumbered = re.sub(r"#\d+(/\d+)?\Z", "", step)  # A machine numbers the visit, and then the turn.
    return [step, unnumbered, unnumbered.rpartition("/")[2], "*"]
