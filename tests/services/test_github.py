import time

import pytest

from support.service_calls import kill_after_effect
from support.service_server import Reply

APP = {"owner": "acme", "repo": "app"}
EFFECTS = {
    "comment": ("comments", {"target": APP | {"number": 1}, "body": "words"}),
    "createIssue": ("issues", APP | {"title": "t", "body": "words"}),
    "createPullRequest": ("pulls", APP | {"title": "t", "head": "fix", "base": "main", "body": "words"}),
}


def made(github):
    return [item for item in github.issues + github.comments if "sluiceway" in (item["body"] or "")]


def test_a_code_flow_writes_and_reads(project, github):
    project.write(
        "triage.py",
        """
        from sluiceway import flow

        @flow
        async def triage(f):
            issue = await f.github.create_issue("acme/app", "Crash", "It `breaks` é", labels=["bug"])
            pull = await f.github.create_pull_request("acme/app", "Fix", head="fix", base="main", draft=True)
            await f.github.comment("acme/app", issue["number"], f"See #{pull['number']}")
            await f.github.close_pull_request("acme/app", pull["number"])
            return [
                (await f.github.get_issue("acme/app", 1))["body"],
                (await f.github.get_pull_request("acme/app", 2))["state"],
                [comment["body"] for comment in await f.github.list_comments("acme/app", 1)],
                [issue["title"] for issue in await f.github.list_issues("acme/app", labels=["bug"])],
                [pull["draft"] for pull in await f.github.list_pull_requests("acme/app", state="closed")],
            ]
        """,
    )
    project.flow("run", "triage.py")
    assert project.show()["value"] == ["It `breaks` é", "closed", ["See #2"], ["Crash"], [True]]


def test_a_runner_killed_before_the_record_finds_its_issue(project, github):
    target = APP | {"number": "{{steps.file.output.receipt.number}}"}
    file = project.steps(
        {"id": "file", "github": {"createIssue": APP | {"title": "Crash"}}},
        {"id": "say", "github": {"comment": {"target": target, "body": "Filed"}}},
    )
    kill_after_effect(project, github, "issues", file)
    for _ in range(150):
        github.add_issue("Another")
    project.flow("resume", 1)
    assert [issue["number"] for issue in github.issues if issue["title"] == "Crash"] == [1]
    assert [comment["issue"] for comment in github.comments] == [1]


@pytest.mark.parametrize("reply", [None, Reply("Bad Gateway", 502)])
@pytest.mark.parametrize("took_effect", [True, False])
@pytest.mark.parametrize("verb", EFFECTS)
def test_an_unclear_answer_ends_in_one_effect(github, caller, verb, took_effect, reply):
    github.add_issue("First", "words")
    path, args = EFFECTS[verb]
    github.after(path, lambda: reply, "POST") if took_effect else github.instead(path, reply, "POST")
    receipt = caller.value("github", verb, **args)
    assert [item["id"] for item in made(github)] == [receipt["id"]]
    assert receipt["body"] == "words"


def test_a_quote_of_a_comment_is_not_taken_for_it(github, caller):
    github.add_issue("First")
    github.after("comments", lambda: github.add_comment(1, "> " + github.comments[0]["body"]) and None, "POST")
    assert caller.value("github", "comment", **EFFECTS["comment"][1])["id"] == 1


def test_lists_cover_every_page_and_stop_at_a_limit(github, caller):
    for number in range(250):
        github.add_issue(f"{number}", **({"pull_request": {}} if number % 5 == 0 else {}))
    assert len(caller.value("github", "listIssues", **APP)) == 200
    github.requests.clear()
    assert [issue["title"] for issue in caller.value("github", "listIssues", **APP, limit=2)] == ["249", "248"]
    assert len(github.requests) == 1


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("limit", ["retry-after", "reset", "unnamed"])
def test_each_kind_of_rate_limit_is_waited_out(github, caller, status, limit):
    headers, seconds = {
        "retry-after": ({"retry-after": 90}, 90),
        "reset": ({"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 1800}, 1800),
        "unnamed": ({"x-ratelimit-remaining": 4000}, 60),
    }[limit]
    message = "API rate limit exceeded" if limit == "reset" else "You have exceeded a secondary rate limit."
    github.instead("issues", Reply({"message": message}, status, headers))
    caller.value("github", "createIssue", **APP, title="t")
    assert caller.waited == pytest.approx(seconds, abs=20 if limit == "reset" else 0)
    assert len(github.issues) == 1


def test_the_longest_body_fits_with_its_marker(github, caller):
    assert len(caller.value("github", "createIssue", **APP, title="t", body="x" * 65_000)["body"]) == 65_000
    assert "65,001 characters" in caller.failure("github", "createIssue", **APP, title="t", body="x" * 65_001)


def test_refusals_name_the_fix(project, github, caller):
    pull = EFFECTS["createPullRequest"][1]
    caller.value("github", "createPullRequest", **pull)
    assert "already exists for acme:fix" in caller.failure("github", "createPullRequest", **pull)
    assert "token can see the repository" in caller.failure("github", "getIssue", **APP, number=9)
    github.instead("issues", Reply({"message": "Resource not accessible by integration"}, 403))
    assert "token may write" in caller.failure("github", "createIssue", **APP, title="t")
    project.env["GITHUB_TOKEN"] = "ghp_revoked"
    assert "Bad credentials. Set GH_TOKEN" in caller.failure("github", "getIssue", **APP, number=1)
    assert caller.waited == 0


@pytest.mark.parametrize("name", ["..", "app/../other", "app?x=1", "app#", "app\n"])
def test_a_name_cannot_change_the_path(github, caller, name):
    assert "`repo`" in caller.failure("github", "getIssue", owner="acme", repo=name, number=1)
    assert github.requests == []
