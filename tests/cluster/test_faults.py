"""Workers and servers die, freeze and restart. Nothing is lost, and only a step that was cut short runs again."""

import signal
import socket
import sys

import pytest

from support.project import alive, eventually

pytestmark = pytest.mark.xdist_group("cluster")

TAKEN_OVER = ["first a", "slow a", "slow b", "last b"]


def stuck_on_a(cluster, **options):
    """A run is in its second step on worker a, and worker b is idle."""
    (first,) = cluster.workers("a", **options)
    cluster.start(cluster.chain(cluster.note("first"), cluster.held("slow", on="a"), cluster.note("last")))
    cluster.logs("slow a")
    cluster.workers("b", **options)
    return first


def test_a_killed_worker_leaves_no_process_behind(cluster):
    first = stuck_on_a(cluster, apart=False)
    family = first.processes()
    first.worker().kill()
    cluster.flow("wait", 1)
    assert cluster.out() == TAKEN_OVER
    eventually(lambda: not any(alive(process.pid) for process in family))


def test_a_frozen_host_is_fenced_out_and_stops_only_its_own_processes(cluster):
    (first,) = cluster.workers("a", apart=False)  # It can see its successor's processes, which have the run's mark too.
    cluster.start(cluster.chain(cluster.note("first"), cluster.held("slow"), cluster.note("last")))
    cluster.logs("slow a")
    (second,) = cluster.workers("b")
    first.signal_all(signal.SIGSTOP)
    cluster.logs("slow b")
    first.signal_all(signal.SIGCONT)
    eventually(lambda: "its runner ended" in first.log.read_text())
    assert "no longer belongs to this runner" in first.log.read_text()
    assert second.holding() and not first.holding()
    cluster.release()
    cluster.flow("wait", 1)
    assert cluster.out() == TAKEN_OVER
    assert [step["status"] for step in cluster.show(1)["steps"]] == ["succeeded"] * 3


def test_a_draining_worker_finishes_its_step_and_hands_the_rest_on(cluster):
    first = stuck_on_a(cluster)
    first.worker().terminate()
    eventually(lambda: "draining" in first.log.read_text())
    cluster.flow("run", cluster.steps(cluster.note("other"), name="other.json"))
    cluster.release()
    assert first.process.wait(60) == 0
    cluster.flow("wait", 1)
    assert cluster.out() == ["first a", "slow a", "other b", "last b"]


def test_servers_that_crash_in_mid_run_cost_nothing(cluster, postgres, temporal):
    first = stuck_on_a(cluster)
    cluster.flow("run", cluster.steps({"id": "ask", "type": "human", "question": "?"}, name="ask.json"), code=3)
    postgres.crash()
    postgres.start()
    temporal.crash()
    assert "takes effect when Temporal is back" in cluster.flow("answer", 2, "yes").stderr
    temporal.start()
    cluster.flow("wait", 2)
    postgres.crash()
    cluster.release()
    eventually(lambda: not first.holding())
    postgres.start()
    cluster.flow("wait", 1)
    assert cluster.out() == ["first a", "slow a", "last a"]


def test_a_submitter_that_dies_before_it_tells_temporal_loses_no_run(cluster):
    cluster.workers("a", "b")
    die = "import os; from sluiceway.control.cluster.temporal import Temporal; Temporal.wake = lambda *_: os._exit(9)"
    flow = cluster.steps(cluster.note("work"))
    cluster.run(sys.executable, "-c", f"{die}; from sluiceway.cli.main import main; main()", "start", flow, code=9)
    cluster.flow("wait", 1)
    assert len(cluster.out()) == 1


def test_a_worker_that_temporal_turns_away_says_why(cluster):
    late = "from sluiceway.control.cluster.temporal import Temporal; Temporal.begin_rounds = lambda _: None"
    argv = (sys.executable, "-c", f"{late}; from sluiceway.cli.main import main; main()", "worker")
    told = cluster.run(*argv, env=cluster.settings | {"TEMPORAL_NAMESPACE": "absent"}, code=2).stderr
    assert "cannot use Temporal" in told and "absent" in told


def test_a_run_that_kills_every_runner_is_given_up(cluster):
    cluster.workers("a")
    cluster.write("fatal.py", "import os\nfrom sluiceway import flow\n@flow\nasync def main(f):\n    os._exit(7)\n")
    assert "runners in a row died" in cluster.flow("run", "fatal.py", code=1).stderr


@pytest.mark.parametrize(
    ("settings", "code", "said"),
    [
        ({"FLOW_TEMPORAL_ADDRESS": ""}, 2, "FLOW_TEMPORAL_ADDRESS is not"),
        ({"FLOW_DATABASE_URL": ""}, 2, "FLOW_DATABASE_URL is not"),
        ({"FLOW_DATABASE_URL": "mysql://me:hunter2@127.0.0.1/flow"}, 2, "must look like postgresql://"),
        ({"FLOW_DATABASE_URL": "postgresql://me:hunter2@127.0.0.1:PORT/flow"}, 1, "Connection refused"),
        ({"FLOW_DATABASE_URL": "postgresql://me:a@hunter2@127.0.0.1:PORT/flow?hostaddr=127.0.0.1"}, 2, "as %40"),
        ({"FLOW_TEMPORAL_ADDRESS": "127.0.0.1:PORT"}, 2, "Connection refused"),
        ({"TEMPORAL_NAMESPACE": "absent"}, 2, "absent"),
        ({"TEMPORAL_TLS": "true"}, 2, "cannot use Temporal"),
        ({"FLOW_QUEUE": "a b"}, 2, "cannot name a queue"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_starts(cluster, settings, code, said):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {name: value.replace("PORT", str(closed.getsockname()[1])) for name, value in settings.items()}
        for command in (["start", cluster.steps(cluster.note("never"))], ["worker"]):
            told = cluster.flow(*command, env=cluster.settings | env, code=code).stderr
            assert said in told and "hunter2" not in told
    cluster.flow("show", 1, code=2)
