"""`flow mcp`, from the official client."""

import sys
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.stdio import StdioServerParameters

from support.project import FLOW

ASK = """
from sluiceway import flow
print("noise, which must not reach the protocol")

@flow
async def ask(f, words: list[str]):
    '''Ask before joining words.'''
    await f.run("seq 20000", name="long")
    return " ".join(words) if await f.human("Join them?") else None
"""


@contextmanager
def connected(project):
    server = StdioServerParameters(command=FLOW, args=["mcp"], env=project.env, cwd=project.dir)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool, **args):
            result = portal.call(client.call_tool, tool, args)
            return result.content[0].text if result.is_error else result.structured_content

        call.tools = portal.call(client.list_tools).tools
        yield call


def test_an_agent_finds_checks_starts_and_follows_a_flow_but_cannot_answer_it(project):
    project.write("flows/ask.py", ASK)
    with connected(project) as call:
        assert [tool.name for tool in call.tools] == ["catalog", "validate", "start", "show", "wait"]
        assert [(it["name"], list(it["args"])) for it in call("catalog")["flows"]] == [("ask", ["words"])]
        assert call("validate", flow="ask", ready=True)["ok"]
        assert call("start", flow="ask", args={"words": ["--json", "é"]}) == {"id": 1}
        waited = call("wait", id=1)
        assert (waited["status"], waited["humanWait"]["question"]) == ("parked", "Join them?")
        long = call("show", id=1)["steps"][0]["output"]
        assert len(long) < 4200 and "20000" in long[-200:]
        project.flow("answer", 1, "yes")
        assert call("wait", id=1)["value"] == "--json é"

        project.write("flows/ask.py", "import os; os._exit(7)\n" + ASK)
        assert "exited 7" in call("validate", flow="ask")
        project.write("bad.yaml", "version: 0.1.0\nsteps:\n  - {id: a, type: deterministic, comand: ls}\n")
        (fault, *_) = call("validate", flow="bad.yaml")["diagnostics"]
        assert fault["line"] == 3 and "`command`" in fault["message"]


def test_no_argument_becomes_an_option_and_a_run_outlives_the_server(project):
    file = project.steps({"id": "a", "command": "until test -e go; do sleep 0.05; done"})
    with connected(project) as call:
        assert "flow_not_found" in call("start", flow="--help")
        assert "only a state machine" in call("start", flow=file, state="--no-sandbox")
        assert "no argument `budget`" in call("start", flow=file, args={"budget": "$99"})
        assert "no run 9" in call("wait", id=9)
        assert call("start", flow=file) == {"id": 1}
        assert call("wait", id=1, seconds=0)["diagnostics"][0]["kind"] == "wait_timeout"
    project.write("go", "")
    project.flow("wait", 1)


@pytest.mark.parametrize("launcher", ["", "env -u FLOW_BRIDGE -u FLOW_HOME"])
def test_it_does_not_serve_the_agent_of_a_run_whose_cli_starts_it_outside_the_sandbox(project, launcher):
    env = {"FLOW_BRIDGE": str(project.home / "bridges" / "1")}
    assert "not_permitted" in project.run("sh", "-c", f"{launcher} flow mcp; exit $?", env=env, code=2).stderr


def test_without_its_extra_it_says_how_to_get_it(project):
    script = "import sys; sys.modules['mcp'] = None; from sluiceway.cli.main import main; main()"
    assert "pip install '.[mcp]'" in project.run(sys.executable, "-c", script, "mcp", code=2).stderr


def test_a_result_that_is_huge_or_not_text_fits_an_agents_context(project):
    project.flow("run", project.steps({"id": "a", "command": r"seq 200000; printf 'end\377'"}), "--json")
    with connected(project) as call:
        for result in (call("show", id=1), call("wait", id=1)):
            assert len(str(result)) < 35_000 and "200000\nend\ufffd" in result["value"]
