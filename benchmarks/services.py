"""Service steps in a whole `flow run`, beside a script that makes the same calls on the bare library."""

import json
import os
import random
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from harness import FLOW, Row, command, report, side_by_side, timed

from sluiceway.store.memory import Notes
from sluiceway.store.runs import open_store

TESTS = Path(__file__).parent.parent / "tests"

STEPS = """
from sluiceway import flow

@flow
async def calls(f):
    for n in range({count}):
        await {call}
"""
SLACK = """
import os, slack_sdk
client = slack_sdk.WebClient(os.environ["SLACK_BOT_TOKEN"], os.environ["SLACK_API_URL"])
for n in range({count}):
    client.chat_postMessage(channel="#ops", text=str(n))
"""
GITHUB = """
import os, githubkit
with githubkit.GitHub(os.environ["GITHUB_TOKEN"], base_url=os.environ["GITHUB_API_URL"]) as github:
    for n in range({count}):
        github.rest.issues.create("acme", "app", title=str(n))
"""
MCP = """
import anyio, json, mcp
async def main():
    async with mcp.Client(mcp.StdioServerParameters(**json.load(open("flows.json"))["mcp"]["tracker"])) as client:
        for n in range({count}):
            await client.call_tool("count")
anyio.run(main)
"""
WORK = {
    "Slack posts": ('f.slack.post("#ops", str(n))', "slack-sdk", SLACK),
    "GitHub issues": ('f.github.create_issue("acme/app", str(n))', "githubkit", GITHUB),
    "MCP calls": ("f.mcp.tracker.count()", "the mcp SDK", MCP),
}


def rows(folder: Path) -> Iterator[Row]:
    sys.path.append(str(TESTS))
    from support.github_server import GitHubServer
    from support.slack_server import SlackServer

    tracker = {"command": sys.executable, "args": [str(TESTS / "support" / "mcp_server.py")]}
    (folder / "flows.json").write_text(json.dumps({"mcp": {"tracker": tracker}}))
    with SlackServer() as slack, GitHubServer() as github, patch.dict(os.environ, slack.env | github.env):
        os.environ.pop("GH_TOKEN", None)
        for work, (call, library, script) in WORK.items():
            for count in (1, 200):
                (folder / "steps.py").write_text(STEPS.format(count=count, call=call))
                (folder / "bare.py").write_text(script.format(count=count))
                runs = command([FLOW, "run", "steps.py"], folder), command([sys.executable, "bare.py"], folder)
                ours, bare = side_by_side(*runs, rounds=3)
                yield Row(f"{work}, {count}, whole process", ours, f"{library}, with no journal", bare)
    yield _recall(folder)


def _recall(folder: Path) -> Row:
    chance = random.Random(1)

    def text(length: int) -> str:
        return " ".join(f"word{int(5000 ** chance.random())}" for _ in range(length))

    with closing(open_store(folder / "notes")) as store:
        notes = Notes(store.db, "scope")
        with store.db.transaction(sync=False):
            for number in range(10_000):
                notes.add(str(number), topic := text(10), detail := text(40), [topic, detail])
        ours, scan = side_by_side(
            lambda: timed(lambda: notes.search(text(5), 10)),
            lambda: timed(lambda: [json.loads(note) for (note,) in store.db.query("SELECT note FROM notes")]),
        )
    return Row("Recall among 10,000 notes", ours, "reading them all", scan)


if __name__ == "__main__":
    report(rows)
