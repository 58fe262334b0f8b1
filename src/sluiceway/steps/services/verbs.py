"""What each provider can be asked to do, and with which arguments. No provider's library is imported here."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from sluiceway.kernel.errors import did_you_mean
from sluiceway.steps.results import brief

Problem = tuple[tuple[str, ...], str]
"""The keys that lead to a wrong argument, and what is wrong with it."""

MAX_MESSAGE = 40_000
"""Slack cuts off the rest."""

Name = Annotated[str, Meta(pattern=r"\S", max_length=256, description="a name, as text")]
Channel = Annotated[str, Meta(pattern=r"\S", max_length=256, description='an id, or a name in quotes such as "#ops"')]
Text = Annotated[str, Meta(pattern=r"\S", description="some text")]
Number = Annotated[int, Meta(gt=0, description="a whole number above 0")]
Message = Annotated[str, Meta(pattern=r"\S", max_length=MAX_MESSAGE, description="text of 1 to 40,000 characters")]
Stamp = Annotated[
    str, Meta(pattern=r"^\d+\.\d{6}\Z", description='a message\'s `ts`, in quotes, such as "1712345678.000100"')
]
Slug = Annotated[
    str, Meta(pattern=r"^(?!\.\.?\Z)[\w.-]+\Z", description="one name on GitHub: `acme` or `app`, for acme/app")
]
Title = Annotated[str, Meta(pattern=r"\S", max_length=256, description="text of 1 to 256 characters")]
# GitHub takes 65,536 characters, of which the step's marker needs a few.
Body = Annotated[str, Meta(max_length=65_000, description="text of at most 65,000 characters")]


class Args(Struct, rename="camel", forbid_unknown_fields=True):
    effect: ClassVar[bool] = True
    """It changes something, so it is done once."""


class PostOptions(Args):
    reply_to: Stamp | None = None


class Post(Args):
    channel: Channel
    text: Message
    opts: PostOptions = msgspec.field(default_factory=PostOptions)
    raw: bool = False


class Reply(Args):
    channel: Channel
    thread_ts: Stamp
    text: Message
    raw: bool = False


class Dm(Args):
    user: Name
    text: Message
    raw: bool = False


class React(Args):
    channel: Channel
    message_ts: Stamp
    emoji: Name


class Repo(Args):
    owner: Slug
    repo: Slug


class Target(Repo):
    number: Number


class Comment(Args):
    target: Target
    body: Body
    raw: bool = False


class CreateIssue(Repo):
    title: Title
    body: Body = ""
    labels: list[Name] = []
    raw: bool = False


class CreatePullRequest(Repo):
    """`author` is accepted and changes nothing: the token decides who the author is."""

    title: Title
    head: Name
    base: Name
    body: Body = ""
    draft: bool = False
    author: str | None = None
    raw: bool = False


class ClosePullRequest(Target):
    pass


class GetIssue(Target):
    effect = False


class GetPullRequest(Target):
    effect = False


class ListComments(Target):
    effect = False


class ListPullRequests(Repo):
    effect = False
    state: Annotated[Literal["open", "closed", "all"], Meta(description="open, closed or all")] = "open"
    limit: Number | None = None


class ListIssues(ListPullRequests):
    labels: list[Name] = []


class Learn(Args):
    question: Text
    chosen: Text
    reasoning: str
    alternatives: list[str] = []
    agent: Name | None = None


class Recall(Args):
    effect = False
    query: str
    limit: Number = 10
    agent: Name | None = None


class Why(Args):
    effect = False
    task: str
    limit: Number = 10


class Tool(Args):
    """A call to an MCP server, which alone knows what a tool takes and whether it changes anything."""

    effect = False
    arguments: dict[str, Any]


VERBS: Mapping[str, Mapping[str, type[Args]]] = {
    "slack": {"post": Post, "reply": Reply, "react": React, "dm": Dm},
    "github": {
        "comment": Comment,
        "createIssue": CreateIssue,
        "createPullRequest": CreatePullRequest,
        "closePullRequest": ClosePullRequest,
        "getIssue": GetIssue,
        "getPullRequest": GetPullRequest,
        "listComments": ListComments,
        "listIssues": ListIssues,
        "listPullRequests": ListPullRequests,
    },
    "memory": {"learn": Learn, "recall": Recall, "why": Why},
}

_fields = cache(msgspec.structs.fields)


def parse(provider: str, verb: str, args: Any) -> Args:
    """Raises ValueError, naming all that is wrong. Text is taken where a number or a flag is wanted."""
    if found := problems(provider, verb, args):
        raise ValueError(" ".join(message for _, message in found))
    return msgspec.convert(args, VERBS[provider][verb], strict=False) if provider in VERBS else Tool(args)


def problems(provider: str, verb: str, args: Any, pending: Callable[[Any], bool] = lambda _: False) -> list[Problem]:
    """What is wrong with a call, apart from the values that are `pending` until the step runs."""
    if provider not in VERBS:
        return [] if isinstance(args, dict) else [((), f"{verb} takes a map of arguments, not {brief(args)}.")]
    if verb not in VERBS[provider]:
        return [((), f"{provider} has no verb `{verb}`.{did_you_mean(verb, VERBS[provider])}")]
    return [(route, f"{provider}.{verb} {fault}") for route, fault in _faults(VERBS[provider][verb], args, (), pending)]


def _faults(shape: Any, value: Any, route: tuple[str, ...], pending: Callable[[Any], bool]) -> Iterator[Problem]:
    if isinstance(shape, type) and issubclass(shape, Args) and isinstance(value, dict):
        yield from _field_faults(shape, value, route, pending)
    elif not pending(value):
        try:
            msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            given = f"{len(value):,} characters" if isinstance(value, str) and len(value) > 200 else brief(value)
            place = f" as `{'.'.join(route)}`" if route else ""
            yield route, f"cannot take {given}{place}. {_expected(shape) or error}."


def _field_faults(
    shape: type[Args], value: dict[str, Any], route: tuple[str, ...], pending: Callable[[Any], bool]
) -> Iterator[Problem]:
    fields = {field.encode_name: field for field in _fields(shape)}
    if route and not fields.keys() & value and pending(value):
        return
    for key, item in value.items():
        if key in fields:
            yield from _faults(fields[key].type, item, (*route, key), pending)
        else:
            yield (*route, key), f"has no argument `{key}`.{did_you_mean(str(key), fields)}"
    for key, field in fields.items():
        if field.required and key not in value:
            yield route, f"needs `{'.'.join((*route, key))}`."


def _expected(shape: Any) -> str:
    if isinstance(shape, Meta):
        return f"Expected {shape.description}"
    if isinstance(shape, type) and issubclass(shape, Args):
        return f"Expected a map of {', '.join(field.encode_name for field in _fields(shape))}"
    if getattr(shape, "__origin__", None) is list:
        return "Expected a list, with text for each item"
    return next(filter(None, map(_expected, get_args(shape))), "")
