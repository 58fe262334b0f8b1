import json
import socket
import sys

import pytest

from sluiceway.forms.code.services import providers_used
from sluiceway.steps.services.step import check
from sluiceway.steps.services.verbs import problems

PING = {"channel": "#ops", "text": "up"}


def test_check_names_all_that_is_missing_and_run_starts_nothing(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        servers = {
            "absent": {"command": "no-such-program --stdio"},
            "keyed": {"command": "sh", "env": ["TRACKER_TOKEN"]},
            "down": {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp"},
        }
        project.write("flows.json", json.dumps({"mcp": servers}))
        file = project.steps(
            {"id": "first", "command": "touch ran"},
            {"id": "ping", "slack": {"post": PING}},
            {"id": "read", "github": {"getIssue": {"owner": "acme", "repo": "app", "number": 1}}},
            *({"id": name, "mcp": {name: {"tool": {}}}} for name in [*servers, "keyd"]),
        )
        project.flow("validate", file)
        found = project.json("check", file, code=2)["diagnostics"]
        project.flow("run", file, code=2)
    said = "\n".join(f"{diagnostic['kind']}: {diagnostic['message']}" for diagnostic in found)
    for part in (
        "helper_slack.credential_missing: slack steps need a token. Set SLACK_BOT_TOKEN",
        "helper_github.credential_missing: github steps need a token. Set GH_TOKEN or GITHUB_TOKEN",
        "mcp_unreachable: MCP server `absent` is started with `no-such-program --stdio`",
        "mcp_unreachable: cannot reach MCP server `down`",
        "needs the variable TRACKER_TOKEN",
        "Did you mean `keyed`?",
    ):
        assert part in said
    assert not (project.dir / "ran").exists()


def test_check_sees_what_a_code_flow_calls(project):
    project.write(
        "ask.py",
        """
        from sluiceway import flow

        @flow
        async def ask(f):
            await f.human("Go?", to="slack:#ops")
            await f.mcp.tracker.create({})
        """,
    )
    kinds = {diagnostic["kind"] for diagnostic in project.json("check", "ask.py", code=2)["diagnostics"]}
    assert kinds == {"helper_slack.credential_missing", "mcp_undeclared_server"}


def test_only_calls_through_the_flow_count_as_uses():
    source = """
@sluiceway.flow(budget="$1/run")
async def main(ctx, config):
    config.slack.token()
    await ctx.mcp["a-b"].tool()
    server = ctx.mcp.fixed
    await ctx.mcp[config.server].tool()
    async def inner():
        await ctx.github.get_issue("acme/app", 1)

async def helper(f):
    await f.mcp.handed.tool()

class Bot:
    async def send(self):
        self.slack.post()
"""
    assert providers_used(source) == {"github", "mcp:a-b", "mcp:fixed", "mcp:handed"}


def test_a_missing_extra_is_refused_with_the_command_that_installs_it(slack, caller, monkeypatch):
    monkeypatch.setitem(sys.modules, "slack_sdk", None)
    (refusal,) = check(caller.site, ["slack", "memory"])
    assert "pip install '.[slack]'" in refusal.message
    assert caller.failure("slack", "post", **PING) == refusal.message


def test_a_token_may_end_in_a_newline_but_holds_nothing_else(project, slack, caller):
    token = project.env["SLACK_BOT_TOKEN"]
    project.env["SLACK_BOT_TOKEN"] = f"{token}\r\n"
    caller.value("slack", "post", **PING)
    project.env["SLACK_BOT_TOKEN"] = f'"{token}"'
    (refusal,) = check(caller.site, ["slack"])
    assert "a quote" in refusal.message
    assert token not in refusal.message


def test_a_stand_in_takes_the_place_of_a_provider(caller):
    def echo(verb, args):
        return [verb, args["text"]]

    caller.site = caller.site._replace(stand_ins={"slack": echo, "mcp:tracker": echo})
    assert check(caller.site, ["slack", "mcp:tracker"]) == []
    assert caller.value("slack", "post", **PING) == ["post", "up"]
    assert caller.value("mcp:tracker", "create", text="t") == ["create", "t"]


@pytest.mark.parametrize(
    ("verb", "args", "route", "message"),
    [
        ("psot", {}, (), "Did you mean `post`?"),
        ("post", "hello", (), "Expected a map of channel, text"),
        ("post", PING | {"opts": {"replyto": "1.000000"}}, ("opts", "replyto"), "Did you mean `replyTo`?"),
        ("post", {"channel": "#ops"}, (), "needs `text`"),
        ("post", PING | {"channel": None}, ("channel",), 'as "#ops"'),
        ("post", PING | {"text": " "}, ("text",), "1 to 40,000 characters"),
        ("reply", PING | {"threadTs": 1712345678.0001}, ("threadTs",), "in quotes"),
    ],
)
def test_a_wrong_call_is_explained(verb, args, route, message):
    ((found_route, found),) = problems("slack", verb, args)
    assert found_route == route
    assert message in found


def test_a_secret_in_a_message_is_not_posted(project, slack, github):
    project.write(
        "oops.py",
        """
        import os
        from sluiceway import flow

        @flow
        async def oops(f):
            said = f"login failed for {os.environ['GITHUB_TOKEN']}"
            await f.slack.post("#ops", said, raw=True)
            await f.github.create_issue("acme/app", said, said)
        """,
    )
    project.flow("run", "oops.py")
    sent = str([request.params for request in slack.requests + github.requests])
    assert sent.count("login failed for ***") == 3 and project.env["GITHUB_TOKEN"] not in sent
