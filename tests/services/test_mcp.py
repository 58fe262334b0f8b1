import json
import sys

import pytest

from sluiceway.kernel.step import Lineage
from sluiceway.kernel.waiting import Parked
from sluiceway.steps.config import Config, McpServer
from support import mcp_server
from support.project import alive, eventually
from support.service_calls import stored

SECRET = "made-up-for-tests-2222"
STDIO = {"command": sys.executable, "args": [mcp_server.__file__], "env": ["TRACKER_TOKEN"]}
CREATE = {"id": "file", "mcp": {"tracker": {"create": {"title": "Crash"}}}}


def declare(project, server):
    project.env["TRACKER_TOKEN"] = SECRET
    project.write("flows.json", json.dumps({"mcp": {"tracker": server}}))


@pytest.fixture
def faults():
    return []


@pytest.fixture
def url(project, caller, faults):
    with mcp_server.serve_http(project.dir, SECRET, faults) as url:
        project.env["TRACKER_TOKEN"] = SECRET
        server = McpServer(url=url, headers={"Authorization": "Bearer ${TRACKER_TOKEN}"})
        caller.site = caller.site._replace(config=Config(mcp={"tracker": server}))
        yield url
        caller.run.held.close()


def test_one_server_process_serves_a_run_and_gets_only_its_own_variables(project):
    declare(project, STDIO)
    project.write(
        "file.py",
        """
        import asyncio
        from sluiceway import flow

        @flow
        async def file(f):
            tracker = f.mcp.tracker
            return [
                sorted(await asyncio.gather(tracker.count(), tracker.count(), tracker.count())),
                await tracker.create({"title": "Crash é"}),
                await tracker["list-titles"](),
                await tracker.picture(),
                await tracker.variable({"name": "TRACKER_TOKEN"}),
                await tracker.variable({"name": "OTHER_TOKEN"}),
            ]
        """,
    )
    project.flow("run", "file.py", env={"OTHER_TOKEN": "private"})
    assert project.processes() == []
    assert project.show()["value"] == [
        ["call 1", "call 2", "call 3"],
        {"id": 1, "title": "Crash é"},
        {"result": ["Crash é"]},
        [{"type": "image", "data": "cG5n", "mimeType": "image/png"}],
        "***",
        "unset",
    ]
    assert b"asked for ***" in stored(project)
    assert SECRET.encode() not in stored(project)


def test_a_kill_during_a_call_stops_the_server_and_asks(project):
    declare(project, STDIO)
    project.write("hold", "")
    runner = project.spawn(
        "run", project.steps({"id": "first", "mcp": {"tracker": {"count": {}}}}, CREATE | {"dependsOn": ["first"]})
    )
    server = eventually(lambda: project.read("held"))
    runner.kill()
    runner.wait()
    project.flow("resume", 1, code=3)
    assert not alive(server)
    project.flow("answer", 1, "no")
    project.flow("resume", 1)
    assert project.read("tickets") == "Crash\n"


def test_a_server_that_dies_is_reported_and_started_afresh(project, caller):
    project.env["TRACKER_TOKEN"] = SECRET
    caller.site = caller.site._replace(config=Config(mcp={"tracker": McpServer(**STDIO)}))
    assert "out of memory" in caller.outcome("mcp:tracker", "die", {}, transport=0).record.message
    assert caller.value("mcp:tracker", "count") == "call 1"
    (server,) = project.processes()
    server.kill()
    eventually(lambda: not server.is_running())
    assert caller.value("mcp:tracker", "create", title="Crash")["id"] == 1


def test_a_server_that_cannot_start_says_why(caller):
    broken = McpServer(command="sh", args=["-c", "echo 'no such module' >&2"])
    caller.site = caller.site._replace(config=Config(mcp={"tracker": broken}))
    message = caller.failure("mcp:tracker", "count")
    assert "cannot reach MCP server `tracker`" in message
    assert "no such module" in message


def test_a_step_file_calls_over_http_and_a_written_header_is_not_stored(project, url):
    declare(project, {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}})
    del project.env["TRACKER_TOKEN"]
    project.flow("run", project.steps(CREATE, {"id": "use", "command": "echo {{steps.file.output.id}} > id"}))
    assert (project.read("tickets"), project.read("id")) == ("Crash\n", "1\n")
    assert SECRET.encode() not in stored(project)


def test_a_masked_header_is_read_from_the_file_for_the_same_url_only(project, url, caller):
    kept = Config(mcp={"tracker": McpServer(url=url, headers={"Authorization": "***"})})
    caller.site = caller.site._replace(config=kept, config_path=project.dir / "flows.json")
    declare(project, {"url": f"{url}/moved", "headers": {"Authorization": f"Bearer {SECRET}"}})
    assert "flow resume 1" in caller.failure("mcp:tracker", "count")
    declare(project, {"url": url, "headers": {"Authorization": f"Bearer {SECRET}"}})
    assert caller.value("mcp:tracker", "count") == "call 1"


def test_errors_fail_the_step_and_name_their_cause(project, url, caller):
    project.env["TRACKER_TOKEN"] = "wrong"
    assert "401 Unauthorized. Check its `headers`" in caller.failure("mcp:tracker", "count")
    project.env["TRACKER_TOKEN"] = SECRET
    assert "the project is archived" in caller.failure("mcp:tracker", "reject")
    assert "Did you mean `create`?" in caller.failure("mcp:tracker", "craete")
    assert "title" in caller.failure("mcp:tracker", "create")


def test_a_rate_limit_is_waited_out(project, url, faults, caller):
    faults.append((429, [(b"retry-after", b"40")]))
    caller.value("mcp:tracker", "create", title="Crash")
    assert (caller.waited, project.read("tickets")) == (40, "Crash\n")


def test_after_an_unclear_answer_only_a_safe_tool_is_called_again(url, faults, caller):
    faults.append((502, []))
    assert caller.value("mcp:tracker", "count") == "call 1"
    faults.append((502, []))
    with pytest.raises(Parked):
        caller.value("mcp:tracker", "create", title="Crash")


def test_only_a_tool_that_reads_runs_again_when_what_it_follows_did(project, url, caller):
    for stamp in "ab":
        read = caller.outcome("mcp:tracker", "count", {}, id="read", after=Lineage(stamp))
        caller.outcome("mcp:tracker", "create", {"title": "Crash"}, id="write", after=Lineage(stamp))
    assert (read.value, project.read("tickets")) == ("call 2", "Crash\n")


def test_a_call_times_out(project, url, caller):
    caller.value("mcp:tracker", "count")
    hold = project.write("hold", "")
    outcome = caller.outcome("mcp:tracker", "create", {"title": "Crash"}, timeout=0.3)
    hold.unlink()
    assert outcome.record.reason == "timeout"
