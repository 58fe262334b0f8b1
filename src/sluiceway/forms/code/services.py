"""`f.slack`, `f.github`, `f.memory` and `f.mcp`."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

from msgspec import to_builtins

from sluiceway.kernel.errors import Refusal
from sluiceway.steps.services.step import service_step
from sluiceway.steps.services.verbs import problems
lazy from sluiceway.forms.code.pending import Options, Pending, Submit

Object = dict[str, Any]
State = Literal["open", "closed", "all"]


class _Namespace:
    _provider: str

    def __init__(self, submit: Submit) -> None:
        self._to = submit

    def _call(self, verb: str, options: Options, args: Any, label: str = "") -> Pending[Any]:
        provider, label = self._provider, label or f"{self._provider}.{verb}"
        try:
            args = to_builtins(args, str_keys=True)
        except (TypeError, RecursionError) as error:
            raise Refusal.of("input_invalid", f"{label} takes only what JSON can hold: {error}") from None
        if found := problems(provider, verb, args):
            raise Refusal.of("input_invalid", " ".join(message for _, message in found))
        return self._to.submit(label, lambda frame: service_step(self._to.site, frame, provider, verb, args), options)


class Slack(_Namespace):
    """Each call gives the message's `channel` and `ts`. Mentions and links in `<...>` work only in `raw` text."""

    _provider = "slack"

    def post(self, channel: str, text: str, *, raw: bool = False, **options: Unpack[Options]) -> Pending[Object]:
        return self._call("post", options, {"channel": channel, "text": text, "raw": raw})

    def reply(
        self, channel: str, ts: str, text: str, *, raw: bool = False, **options: Unpack[Options]
    ) -> Pending[Object]:
        return self._call("reply", options, {"channel": channel, "threadTs": ts, "text": text, "raw": raw})

    def react(self, channel: str, ts: str, emoji: str, **options: Unpack[Options]) -> Pending[Object]:
        return self._call("react", options, {"channel": channel, "messageTs": ts, "emoji": emoji})

    def dm(self, user: str, text: str, *, raw: bool = False, **options: Unpack[Options]) -> Pending[Object]:
        """`user` is a member id, a handle or an email address."""
        return self._call("dm", options, {"user": user, "text": text, "raw": raw})


class GitHub(_Namespace):
    """`repo` is `owner/name`. Each call gives what GitHub's REST API does. `@name` notifies only in `raw` text."""

    _provider = "github"

    def comment(
        self, repo: str, number: int, body: str, *, raw: bool = False, **options: Unpack[Options]
    ) -> Pending[Object]:
        """Comment on an issue or a pull request."""
        return self._call("comment", options, {"target": _in(repo, number=number), "body": body, "raw": raw})

    def create_issue(
        self,
        repo: str,
        title: str,
        body: str = "",
        *,
        labels: Sequence[str] = (),
        raw: bool = False,
        **options: Unpack[Options],
    ) -> Pending[Object]:
        return self._call("createIssue", options, _in(repo, title=title, body=body, labels=labels, raw=raw))

    def create_pull_request(
        self,
        repo: str,
        title: str,
        body: str = "",
        *,
        head: str,
        base: str,
        draft: bool = False,
        raw: bool = False,
        **options: Unpack[Options],
    ) -> Pending[Object]:
        args = _in(repo, title=title, body=body, head=head, base=base, draft=draft, raw=raw)
        return self._call("createPullRequest", options, args)

    def close_pull_request(self, repo: str, number: int, **options: Unpack[Options]) -> Pending[Object]:
        return self._call("closePullRequest", options, _in(repo, number=number))

    def get_issue(self, repo: str, number: int, **options: Unpack[Options]) -> Pending[Object]:
        return self._call("getIssue", options, _in(repo, number=number))

    def get_pull_request(self, repo: str, number: int, **options: Unpack[Options]) -> Pending[Object]:
        return self._call("getPullRequest", options, _in(repo, number=number))

    def list_comments(self, repo: str, number: int, **options: Unpack[Options]) -> Pending[list[Object]]:
        return self._call("listComments", options, _in(repo, number=number))

    def list_issues(
        self,
        repo: str,
        *,
        state: State = "open",
        labels: Sequence[str] = (),
        limit: int | None = None,
        **options: Unpack[Options],
    ) -> Pending[list[Object]]:
        return self._call("listIssues", options, _in(repo, state=state, labels=labels, limit=limit))

    def list_pull_requests(
        self, repo: str, *, state: State = "open", limit: int | None = None, **options: Unpack[Options]
    ) -> Pending[list[Object]]:
        return self._call("listPullRequests", options, _in(repo, state=state, limit=limit))


def _in(repo: str, **args: object) -> Object:
    if not isinstance(repo, str) or repo.count("/") != 1:
        raise Refusal.of("input_invalid", f'a repository is given as "owner/name", not {repo!r}.')
    owner, name = repo.strip().split("/")
    return {"owner": owner, "repo": name, **args}


class Memory(_Namespace):
    """Notes that this flow keeps between runs. Each has `question`, `chosen`, `reasoning` and `alternatives`."""

    _provider = "memory"

    def learn(
        self,
        question: str,
        chosen: str,
        reasoning: str,
        alternatives: Sequence[str] = (),
        *,
        agent: str | None = None,
        **options: Unpack[Options],
    ) -> Pending[Object]:
        note = {"question": question, "chosen": chosen, "reasoning": reasoning, "alternatives": alternatives}
        return self._call("learn", options, {**note, "agent": agent})

    def recall(
        self, query: str, *, limit: int = 10, agent: str | None = None, **options: Unpack[Options]
    ) -> Pending[list[Object]]:
        """The notes that match best anywhere in their text."""
        return self._call("recall", options, {"query": query, "limit": limit, "agent": agent})

    def why(self, task: str, *, limit: int = 10, **options: Unpack[Options]) -> Pending[list[Object]]:
        """Earlier decisions on this: the notes whose question or choice matches best."""
        return self._call("why", options, {"task": task, "limit": limit})


class Server(_Namespace):
    """An MCP server. A tool is an attribute, or an item if its name is no identifier."""

    def __init__(self, submit: Submit, name: str) -> None:
        super().__init__(submit)
        self._name, self._provider = name, f"mcp:{name}"

    def __getitem__(self, tool: str) -> Tool:
        return Tool(self, tool)

    def __getattr__(self, tool: str) -> Tool:
        return self[_public(tool)]


class Tool:
    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name

    def __call__(self, args: Mapping[str, Any] | None = None, /, **options: Unpack[Options]) -> Pending[Any]:
        """The tool's structured result, or else its text."""
        label = f"mcp.{self._server._name}.{self._name}"
        return self._server._call(self._name, options, {} if args is None else args, label)


class Mcp:
    """The servers in `flows.json`."""

    def __init__(self, submit: Submit) -> None:
        self._to = submit

    def __getitem__(self, server: str) -> Server:
        return Server(self._to, server)

    def __getattr__(self, server: str) -> Server:
        return self[_public(server)]


def _public(name: str) -> str:
    if name.startswith("_"):
        raise AttributeError(name)
    return name


def providers_used(source: str) -> set[str]:
    """The providers that a file names, in its flows and in functions that are handed `f`, for `flow check`."""
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.AsyncFunctionDef))
    return {provider for function in functions for provider in _providers(function)}


def _providers(function: ast.AsyncFunctionDef) -> Iterator[str]:
    f = next((arg.arg for arg in (*function.args.posonlyargs, *function.args.args)), "")
    decorators = (_route(node.func if isinstance(node, ast.Call) else node) for node in function.decorator_list)
    if f != "f" and not any(route[-1] == "flow" for route in decorators):
        return
    for node in ast.walk(function):
        match _route(node):
            case [name, "slack" | "github" as provider] if name == f:
                yield provider
            case [name, "mcp", str(server)] if name == f:
                yield f"mcp:{server}"
        if isinstance(node, ast.Call) and _route(node.func) == [f, "human"]:
            to = (ast.unparse(keyword.value) for keyword in node.keywords if keyword.arg == "to")
            yield from ("slack" for text in to if re.match("f?['\"]slack:", text))


def _route(node: ast.AST) -> list[object]:
    """`a.b["c"]` as its three names, with None for any that only running would tell."""
    match node:
        case ast.Attribute(value, name) | ast.Subscript(value, ast.Constant(name)):
            return [*_route(value), name]
        case ast.Subscript(value):
            return [*_route(value), None]
    return [getattr(node, "id", None)]
