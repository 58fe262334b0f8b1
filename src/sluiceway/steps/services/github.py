"""GitHub, through githubkit. A body ends in a hidden marker with its call's key, by which it is found after a crash.

Requests go by path and answers stay JSON, since the library's typed models are slow to load.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice, takewhile
from typing import Any

import httpx2
from githubkit import GitHubCore
from githubkit.exception import RateLimitExceeded, RequestError, RequestFailed

from sluiceway.kernel.errors import StepError
from sluiceway.kernel.step import NOT_DONE
from sluiceway.kernel.values import Json
from sluiceway.steps.services import mentions, needs, verbs
from sluiceway.steps.services.call import REQUEST_TIMEOUT, Call, limited, refused, unanswered, unreached

_tls = cache(httpx2.create_ssl_context)
_MARKER = re.compile(r"(\r?\n){0,2}<!-- sluiceway:[0-9a-f]{24} -->\s*\Z")
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ADVICE = {
    401: "Set GH_TOKEN or GITHUB_TOKEN to a valid token.",
    403: "Check that the token may write to this repository's issues or pull requests.",
    404: "Check the owner, repository and number, and that the token can see the repository.",
}


def perform(call: Call) -> Json:
    match args := call.args:
        case verbs.Comment(target, body):
            if not body.strip():
                raise refused("a comment on GitHub cannot be blank.")
            return _create(call, _comments(target), args)
        case verbs.CreateIssue():
            return _create(call, _path(args, "issues"), args, labels=args.labels)
        case verbs.CreatePullRequest():
            fields = {"head": args.head, "base": args.base, "draft": args.draft}
            return _create(call, _path(args, "pulls"), args, **fields)
        case verbs.ClosePullRequest():
            return _one(call, "PATCH", _path(args, "pulls", args.number), {"state": "closed"})
        case verbs.GetIssue():
            return _one(call, "GET", _path(args, "issues", args.number))
        case verbs.GetPullRequest():
            return _one(call, "GET", _path(args, "pulls", args.number))
        case verbs.ListComments():
            return list(map(_unmarked, _pages(call, _comments(args))))
        case verbs.ListIssues():
            both = _pages(call, _path(args, "issues"), state=args.state, labels=",".join(args.labels))
            return list(islice((_unmarked(item) for item in both if "pull_request" not in item), args.limit))
    assert isinstance(args, verbs.ListPullRequests)
    return list(islice(map(_unmarked, _pages(call, _path(args, "pulls"), state=args.state)), args.limit))


def find(call: Call, since: float) -> Json:
    args, start = call.args, datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(args, verbs.Comment):
        recent = _pages(call, _comments(args.target), since=start)
    else:
        assert isinstance(args, verbs.Repo)
        path = _path(args, "issues" if isinstance(args, verbs.CreateIssue) else "pulls")
        newest_first = _pages(call, path, state="all", sort="created", direction="desc")
        recent = takewhile(lambda item: item["created_at"] >= start, newest_first)
    # A reply that quotes the body has the marker too, but is younger.
    found = min((item for item in recent if _marker(call) in (item.get("body") or "")), key=_age, default=None)
    return _unmarked(found) if found else NOT_DONE


def _age(item: dict[str, Any]) -> tuple[str, int]:
    return item["created_at"], item["id"]


def _path(repo: verbs.Repo, *parts: str | int) -> str:
    return "/".join(map(str, ("/repos", repo.owner, repo.repo, *parts)))


def _comments(target: verbs.Target) -> str:
    return _path(target, "issues", target.number, "comments")


def _marker(call: Call) -> str:
    return f"<!-- sluiceway:{call.key} -->"


def _unmarked(item: dict[str, Any]) -> dict[str, Any]:
    """The item, with what we added to its text taken out."""
    title = {"title": mentions.restore(item["title"])} if "title" in item else {}
    return {**item, **title, "body": mentions.restore(_MARKER.sub("", item.get("body") or ""))}


def _create(
    call: Call, path: str, args: verbs.Comment | verbs.CreateIssue | verbs.CreatePullRequest, **fields: Any
) -> Json:
    mask = call.attempt.run.mask
    body = mask(args.body) if args.raw else mentions.quiet(mask(args.body))
    if not isinstance(args, verbs.Comment):
        fields["title"] = mask(args.title) if args.raw else mentions.quiet_title(mask(args.title))
    call.sending()
    return call.confirm(_one(call, "POST", path, {**fields, "body": f"{body}\n\n{_marker(call)}"}))


def _one(call: Call, method: str, path: str, fields: Json = None) -> Json:
    return _unmarked(_request(call, method, path, json=fields)[0])


def _pages(call: Call, path: str, **params: str) -> Iterator[dict[str, Any]]:
    query: Any = {name: value for name, value in params.items() if value} | {"per_page": "100"}
    while True:
        items, following = call.patiently(partial(_request, call, "GET", path, params=query))
        yield from items
        if not following:
            return
        query = httpx2.URL(following).params  # The link's host and path are not used, so the token goes nowhere else.


def _request(call: Call, method: str, path: str, **content: Any) -> tuple[Any, str | None]:
    """The answer, and the link to its next page."""
    github = GitHubCore(
        needs.token(call.site, "github"),
        base_url=needs.base_url(call.site, "github"),
        user_agent="sluiceway",
        timeout=call.attempt.step.timeout or REQUEST_TIMEOUT,
        ssl_verify=_tls(),
        http_cache=False,
        auto_retry=False,  # The default sends a request again after a 5xx, which can post twice.
    )
    try:
        response = github.request(method, path, **content).raw_response
        return response.json(), response.links.get("next", {}).get("url")
    except RateLimitExceeded as error:
        raise limited("GitHub", error.retry_after.total_seconds()) from None
    except RequestFailed as error:
        raise _explain(f"{method} {path}", error.response.raw_response) from None
    except RequestError as error:
        raise (unreached if isinstance(error.exc, _UNSENT) else unanswered)("GitHub", repr(error.exc)) from None
    except ValueError:
        raise unanswered("GitHub", f"{method} {path} was not answered with JSON") from None


def _explain(request: str, response: httpx2.Response) -> StepError:
    status = response.status_code
    try:
        answer = response.json()
        details = [answer["message"], *map(_detail, answer.get("errors", ()))]
    except ValueError, LookupError, TypeError:
        details = [response.reason_phrase]
    said = f"{status} {'; '.join(details)}".rstrip(".")
    if status == 429 or (status == 403 and "rate limit" in said):
        return limited("GitHub", 60)  # A secondary limit need not name a time. GitHub then asks for a minute.
    if status >= 500:
        return unanswered("GitHub", f"{request}: {said}")
    return refused(f"GitHub refused {request}: {said}. {_ADVICE.get(status, '')}".strip())


def _detail(error: str | dict[str, str]) -> str:
    return error if isinstance(error, str) else error.get("message") or f"{error.get('field')}: {error.get('code')}"
