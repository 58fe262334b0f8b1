"""The commands do in a cluster what they do on one machine."""

import re
import signal
import sys

import pytest

from support.project import eventually

pytestmark = pytest.mark.xdist_group("cluster")  # So that the servers are started once.


def test_a_run_has_its_workers_environment_and_is_seen_from_anywhere(cluster):
    url = cluster.env["FLOW_DATABASE_URL"].replace("flow@", "flow:hunter2@")
    cluster.workers("a", env={"TOKEN": "the-workers-token", "FLOW_DATABASE_URL": url})
    command = 'echo "[$MINE] $TOKEN"; env; echo kept > "$FLOW_SCRATCHPAD"'
    flow = cluster.steps({"id": "say", "command": command, "secrets": ["TOKEN"]})
    assert "say" in cluster.flow("run", flow, env={"MINE": "the submitter's"}).stderr
    assert cluster.flow("logs", 1, "say").stdout.startswith("[] ")
    assert not re.search("the-workers-token|hunter2|submitter's", cluster.flow("export", 1).stdout)
    with open(cluster.show(1)["scratchpad_path"]) as scratchpad:
        assert scratchpad.read() == "kept\n"
    assert "success" in cluster.flow("list").stdout
    assert "success" not in cluster.flow("list", "--data-dir", "elsewhere").stdout

    flow = cluster.steps(cluster.note("never", secrets=["MINE"]))
    refused = cluster.flow("run", flow, env={"MINE": "the submitter's"}, code=1).stderr
    assert "the secret MINE is not set" in refused and "on the worker" in refused and cluster.out() == []


def test_a_resume_brings_the_fix_and_reuses_the_rest(cluster):
    (first,) = cluster.workers("a")
    cluster.write("check.sh", "#!/bin/sh\nexit 1\n", executable=True)
    cluster.flow("run", cluster.chain(cluster.note("build"), cluster.note("check", "./check.sh")), code=1)
    first.kill()
    cluster.workers("b")
    cluster.write("check.sh", "#!/bin/sh\necho fixed\n", executable=True)
    cluster.flow("resume", 1)
    assert cluster.out() == ["build a", "check a", "check b"]
    assert "fixed" in cluster.flow("logs", 1, "check").stdout


def test_python_flows_bring_their_modules_and_no_data(cluster):
    cluster.workers("a")
    cluster.write("tools/__init__.py", "")
    cluster.write("tools/sums.py", "def double(n):\n    return 2 * n\n")
    cluster.write("keys.json", '{"key": "hunter2"}')
    (cluster.dir / "link.py").symlink_to("keys.json")
    code = """
        import os
        from sluiceway import flow
        from tools.sums import double

        @flow
        async def main(f, n: int):
            known = await f.memory.recall("doubling")
            await f.memory.learn("How to double?", "multiply", "It is quick")
            return [double(n), len(known), any(map(os.path.exists, ["keys.json", "link.py"])), os.environ["HOST"]]
    """
    cluster.write("code_flow.py", code)
    assert cluster.json("run", "code_flow.py", "--n", 2)["value"] == [4, 0, False, "a"]
    assert cluster.json("run", "code_flow.py", "--n", 3)["value"] == [6, 1, False, "a"]
    graph = """
        from sluiceway import Flow, task
        from tools.sums import double

        @task
        def answer():
            return double(21)

        if __name__ == "__main__":
            Flow(answer).run()
    """
    cluster.write("graph.py", graph)
    cluster.flow("run", "graph.py")
    assert cluster.show(3)["step"]["answer"]["status"] == "succeeded"


def test_an_approval_and_a_child_go_from_one_worker_to_another(cluster):
    (first,) = cluster.workers("a")
    ask = {"id": "ask", "type": "human", "question": "Ship it?"}
    cluster.chain(cluster.note("child"), ask, cluster.note("approved"), name="child.json")
    dispatch = {"id": "call", "type": "dispatch", "flow": "child.json"}
    cluster.flow("run", cluster.chain(cluster.note("before"), dispatch, cluster.note("after")), code=3)
    first.kill()
    cluster.workers("b")
    cluster.flow("answer", 1, "yes")
    cluster.flow("wait", 1)
    assert cluster.out() == ["before a", "child a", "approved b", "after b"]


def test_a_parent_that_waits_for_its_children_holds_no_slot(cluster):
    cluster.workers("a", options=["--concurrency", "1"])
    cluster.steps(cluster.note("child"), name="child.json")
    parent = """
        flow: {name: parent}
        hand-out:
          start: true
          run: flow start child.json
          transitions: [{go: nap}]
        nap:
          wait: 2s
          run: flow show 2 | grep -q success
          transitions: [{go: done}]
        done: {end: true}
    """
    cluster.write("parent.yaml", parent)
    cluster.flow("run", "parent.yaml")
    assert cluster.out() == ["child a"] and cluster.show(2)["parent"] == 1


def test_a_step_that_blocks_on_its_children_lends_its_slot(cluster):
    cluster.workers("a", options=["--concurrency", "1"])
    cluster.steps(cluster.note("child"), name="child.json")
    cluster.flow(
        "run", cluster.steps(cluster.note("parent", "flow start child.json && flow wait 2 && flow run child.json"))
    )
    assert cluster.out() == ["parent a", "child a", "child a"]


def test_a_run_that_is_woken_again_and_again_keeps_a_short_history(cluster):
    cluster.workers("a")
    cluster.write("nap.yaml", "flow: {name: nap}\nnap: {start: true, wait: 1h, run: 'true', transitions: [{go: nap}]}")
    cluster.start("nap.yaml")
    script = """
        from sluiceway.control.cluster.client import call
        from sluiceway.control.cluster.temporal import Temporal
        from sluiceway.store.runs import open_store

        store, lengths = open_store(), [0, 0]
        while lengths[-1] >= lengths[-2] and lengths[-1] < 1000:
            Temporal(store).wake(1)
            described = call(lambda client: client.get_workflow_handle(f"sluiceway/{store.db.uid}/1").describe())
            lengths.append(described.history_length)
        print(max(lengths))
    """
    assert int(cluster.run(sys.executable, cluster.write("wake.py", script)).stdout) < 1000
    assert cluster.show(1)["phase"] == "waiting"


def test_orders_reach_a_run_on_a_worker(cluster):
    cluster.workers("a")
    following = cluster.spawn("run", cluster.chain(cluster.held("slow"), cluster.note("next")))
    eventually(cluster.out)
    following.send_signal(signal.SIGINT)
    assert following.wait() != 0 and cluster.show(1)["phase"] == "suspended"
    following = cluster.spawn("resume", 1)
    eventually(lambda: len(cluster.out()) == 2)
    cluster.flow("stop", 1)
    assert following.wait() != 0 and cluster.show(1)["phase"] == "stopped"
    assert cluster.out() == ["slow a", "slow a"] and not cluster.hosts["a"].holding()
    cluster.flow("delete", 1)
    cluster.flow("show", 1, code=2)


def test_a_run_waits_for_a_worker_of_its_own_queue(cluster):
    cluster.workers("a")
    flow = cluster.steps(cluster.note("work"))
    assert "flow worker --queue gpu" in cluster.flow("start", flow, env={"FLOW_QUEUE": "gpu"}).stderr
    cluster.flow("run", flow)
    assert cluster.out() == ["work a"]
    cluster.workers("b", options=["--queue", "gpu"])
    cluster.flow("wait", 1)
    assert cluster.out() == ["work a", "work b"]


def test_schedules_and_events_start_runs_on_workers(cluster):
    cluster.workers("a", "b")
    cluster.flow("schedule", "add", cluster.steps(cluster.held("tick")), "--cron", "@yearly")
    cluster.flow("schedule", "fire", 1)
    eventually(cluster.out)
    cluster.flow("schedule", "fire", 1)
    eventually(lambda: "was not over" in cluster.flow("schedule", "list", "--json").stdout)
    cluster.release()
    cluster.flow("wait", 1)
    trigger = {"id": "opened", "executor": "local", "eventType": "ticket", "dedupeKeyTemplate": "{{payload.id}}"}
    cluster.steps(cluster.note("event"), name="flows/triage.json", triggers=[trigger])
    cluster.write("flows/flows.json", '{"executors": ["local"]}')
    for _ in range(2):
        cluster.flow("emit", "ticket", "--payload", '{"id": 7}', env={"FLOW_PATH": str(cluster.dir / "flows")})
    cluster.flow("wait", 2)
    assert [line.split()[0] for line in cluster.out()] == ["tick", "event"]


def test_a_worker_that_has_the_flows_folder_works_in_it(cluster):
    cluster.workers("a", apart=False)
    cluster.write("data.txt", "here\n")
    cluster.flow("run", cluster.steps({"id": "copy", "command": "cp data.txt copy.txt"}))
    assert cluster.read("copy.txt") == "here\n"
