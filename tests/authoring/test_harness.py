"""`sluiceway.testing` itself."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import BaseModel

from sluiceway import Refusal, StepFailed, flow
from sluiceway.testing import NO_ANSWER, Harness, Says, ScriptError, crashes, fails, rate_limited
from support.project import BIN, alive


class Plan(BaseModel):
    title: str


@flow(cli="claude")
async def stubborn(f, what: str):
    """It would hide any ordinary failure."""
    calls = {
        "agent": lambda: f.agent("edit", task="Edit it.", max_iterations=9),
        "llm": lambda: f.llm("Plan it.", name="plan", output=Plan),
        "human": lambda: f.human("Ship it?", name="ship"),
        "slack": lambda: f.slack.post("#ops", "Shipped."),
        "mcp": lambda: f.mcp.tracker.createTicket({"title": "T"}),
        "program": lambda: f.run("gh pr 'a b'"),
    }
    with suppress(Exception):
        return await calls[what]()


@pytest.mark.parametrize(
    ("what", "said"),
    [
        ("agent", "Is it misspelt as `edti`? Add: flows.agent('edit', ...). It was called with:\nEdit it."),
        ("llm", "It is scripted as agent. Add: flows.llm('plan', ...)"),
        ("human", "Add: flows.human('ship', ...). It was called with:\nShip it?"),
        ("slack", "Add: flows.service('slack.post', ...)"),
        ("mcp", "Add: flows.service('mcp.tracker.createTicket', ...). It was called with:\n{'title': 'T'}"),
        ("program", "program `gh` has used up its replies. It was called with: pr 'a b'"),
    ],
)
def test_an_unscripted_call_fails_the_test_whatever_the_flow_catches(flows, what, said):
    flows.agent("edti")
    flows.agent("plan")
    flows.program("gh")
    with pytest.raises(ScriptError) as error:
        flows.run(stubborn, what=what)
    assert said in str(error.value)


def test_so_do_a_used_up_script_a_wrong_reply_and_a_failed_assertion(flows):
    def checks(call):
        assert "Something else" in call.prompt

    flows.llm("plan", Plan(title="T"))
    assert flows.run(stubborn, what="llm").value == Plan(title="T")
    with pytest.raises(ScriptError, match="used up"):
        flows.run(stubborn, what="llm")
    flows.human("ship", "perhaps")
    with pytest.raises(ScriptError, match="yes, no"):
        flows.run(stubborn, what="human")
    flows.agent("edit", checks)
    with pytest.raises(AssertionError, match="Something else"):
        flows.run(stubborn, what="agent")


def test_a_run_sees_nothing_of_the_users(tmp_path, monkeypatch):
    @flow
    async def spy(f):
        return await f.run("env; pwd"), await f.step(lambda: [os.environ.get("GITHUB_TOKEN"), os.getcwd()])

    monkeypatch.setenv("GITHUB_TOKEN", "a-real-token")
    monkeypatch.setenv("FLOW_DATABASE_URL", "a-real-database")
    before = dict(os.environ), Path.cwd()
    with Harness(tmp_path / "harness") as flows:
        printed, seen = flows.run(spy).value
    assert "a-real" not in printed and f"HOME={tmp_path}" in printed and seen == [None, str(flows.dir)]
    assert (dict(os.environ), Path.cwd()) == before and not Path(os.environ["FLOW_HOME"]).exists()


def test_waits_are_skipped_and_never_overtake_an_answer(flows):
    @flow
    async def patient(f):
        began = await f.now()
        answer, _ = await asyncio.gather(f.human("Now?", name="first", timeout="1h"), f.sleep("7d"))
        try:
            await f.human("And now?", name="second", timeout="2d")
        except StepFailed:
            return answer, (await f.now() - began).days

    flows.human("first", True)
    flows.human("second", NO_ANSWER)
    assert flows.run(patient).value == (True, 9)


def test_a_flow_that_never_ends_fails_the_test(flows, monkeypatch):
    monkeypatch.setattr("sluiceway.testing.stand_ins.MAX_WAITS", 20)
    flows.write({"loop.yaml": "flow: {name: loop}\na: {start: true, transitions: [{go: a, wait: 1h}]}"})
    with pytest.raises(ScriptError, match="waited 20 times"):
        flows.run("loop.yaml")


def test_a_crash_is_undone_and_a_rate_limit_waited_out(flows):
    flows.agent("edit", Says(crashes(), files={"half": ""}), rate_limited(3600), Says(files={"whole": b"\0"}))
    run = flows.run(stubborn, what="agent")
    assert (run.value.artifacts, os.listdir(flows.dir)) == (["whole"], ["whole"]) and run.waited >= 3600


def test_a_resume_redoes_only_what_failed_and_services_are_scripted_in_either_spelling(flows):
    flows.write({"file.yaml": """
version: 0.1.0
steps:
  - {id: file, github: {createIssue: {owner: acme, repo: app, title: Bug}}}
  - {id: tell, slack: {post: {channel: "#ops", text: "Filed {{steps.file.output.receipt.number}}"}}}
"""})  # fmt: skip
    flows.service("github.create_issue", {"number": 7})
    flows.service("slack.post", fails("channel_not_found"))
    run = flows.run("file.yaml")
    assert not run and "channel_not_found" in repr(run)
    flows.service("slack.post")
    assert flows.resume(run).step("file").reused
    assert len(flows.calls("github.createIssue")) == 1 and flows.calls("slack.post")[1].args["text"] == "Filed 7"


def test_children_are_scripted_too_and_memory_is_real(flows):
    @flow
    async def parent(f):
        known = await f.memory.recall("colour")
        await f.memory.learn("Which colour?", await f.dispatch("child", {}), "A person chose it.")
        return [note["chosen"] for note in known]

    flows.write({"flows/child.py": """
from sluiceway import flow
@flow(cli="codex")
async def child(f):
    return await f.human(await f.llm("Ask.", name="word"), choices=["red", "blue"], name="pick")
"""})  # fmt: skip
    flows.llm("word", lambda call: "Which?")
    flows.human("pick", "blue", "red")
    assert [flows.run(parent).value for _ in range(2)] == [[], ["blue"]]


def test_what_check_would_refuse_is_refused(flows):
    with pytest.raises(Refusal, match="needs --what"):
        flows.run(stubborn)
    with pytest.raises(Refusal, match="flow_not_found"):
        flows.run("absent.yaml")


def test_a_background_run_does_not_outlive_the_test(tmp_path):
    @flow
    async def starter(f):
        await f.run(f"{BIN}/flow start long.yaml && until test -s pid; do sleep 0.02; done")

    with Harness(tmp_path / "harness") as flows:
        flows.write({"long.yaml": "flow: {name: long}\na: {start: true, end: true, run: echo $$ > pid; sleep 999}"})
        assert flows.run(starter).ok
    assert not alive((flows.dir / "pid").read_text())


def test_a_module_that_one_test_wrote_is_not_the_next_ones(tmp_path):
    for word in ("first", "second"):
        with Harness(tmp_path / word) as flows:
            job = "import beside\nfrom sluiceway import flow\n@flow\nasync def job(f): return beside.WORD"
            flows.write({"job.py": job, "beside.py": f"WORD = {word!r}"})
            assert flows.run("job.py").value == word


def test_a_list_that_has_no_reply_is_empty(flows):
    text = "from sluiceway import flow\n@flow\nasync def job(f): return await f.github.list_issues('acme/app')"
    flows.write({"job.py": text})
    flows.service("github.list_issues")
    assert flows.run("job.py").value == []
