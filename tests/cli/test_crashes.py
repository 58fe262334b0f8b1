"""A crash costs only the work that was in hand."""

import itertools
import signal
from collections import Counter

import pytest

from support.crashing import KILLED, crash
from support.project import alive, eventually


def effect(step, then="", **more):
    return {"id": step, "command": f"echo {step} >> effects; {then}", **more}


DIAMOND = [
    effect("a", "printf 1"),
    effect("left", "printf {{steps.a.output}}2"),
    effect(
        "right", "printf {{steps.a.output}}3", verification={"type": "subprocess_gate", "command": "test $INPUT = 13"}
    ),
    effect("join", "printf {{steps.left.output}}{{steps.right.output}}"),
]


def test_a_kill_at_every_journal_write_repeats_no_finished_step(project):
    flow = project.steps(*DIAMOND)
    for write in itertools.count(2):
        (project.dir / "effects").write_text("")
        if crash(project, "before", write, "run", flow).returncode != KILLED:
            break
        run = write - 1
        before = project.show(run)
        assert before["verdict"] is None
        assert project.json("resume", run)["value"] == "1213"
        counts = Counter(project.read("effects").split())
        for step in DIAMOND:
            status = before["step"].get(step["id"], {}).get("status")
            assert counts[step["id"]] in ((1, 2) if status == "interrupted" else (1,)), (write, step["id"], status)
    assert write > 10


@pytest.mark.parametrize(("reply", "times"), [("no", 1), ("yes", 2)])
def test_a_once_step_with_an_unknown_outcome_asks(project, reply, times):
    flow = project.steps(effect("pay", once=True), effect("after", dependsOn=["pay"]))
    assert crash(project, "before", "Finished:pay", "run", flow).returncode == KILLED
    assert "may or may not have taken effect" in project.flow("resume", 1, code=3).stderr
    assert project.read("effects") == "pay\n"
    project.flow("answer", 1, reply)
    project.flow("resume", 1)
    assert project.read("effects") == "pay\n" * times + "after\n"


def test_the_idempotency_key_outlives_a_crash_but_not_a_redo(project):
    flow = project.steps({"id": "a", "command": "echo $FLOW_IDEMPOTENCY_KEY $FLOW_ATTEMPT >> keys"})
    crash(project, "before", "Finished:a", "run", flow)
    project.flow("resume", 1)
    project.flow("resume", 1, "--from", "a")
    keys, attempts = zip(*map(str.split, project.read("keys").splitlines()), strict=True)
    assert attempts == ("1", "2", "3")
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "survivor", ["exec sleep 600", "exec env -i sleep 600", "setsid sleep 600 & echo $! > pid; wait"]
)
def test_a_surviving_step_is_stopped_before_it_runs_again(project, survivor):
    running = 'ps -o stat= -p "$(cat pid)" | grep -qv Z'
    command = f"if [ $FLOW_ATTEMPT = 1 ]; then echo $$ > pid; {survivor}; else ! {running}; fi"
    runner = project.spawn("run", project.steps({"id": "a", "command": command}))
    eventually(lambda: project.read("pid") and '"process"' in project.flow("export", 1).stdout)
    runner.kill()
    runner.wait()
    assert alive(project.read("pid"))
    assert project.show()["phase"] == "suspended"
    project.flow("resume", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_stops_every_process_and_leaves_the_run_resumable(project, number):
    slow = "test -e go || { sleep 600 & echo $! >> pids; echo $$ >> pids; wait; }"
    flow = project.steps(effect("first"), *({"id": name, "command": slow, "dependsOn": ["first"]} for name in "ab"))
    runner = project.spawn("run", flow)
    eventually(lambda: len(project.read("pids").split()) == 4)
    runner.send_signal(number)
    assert runner.wait() == 1
    assert "flow resume 1" in runner.stderr.read()
    assert not any(map(alive, project.read("pids").split()))
    project.write("go", "")
    project.flow("resume", 1)
    assert project.read("effects") == "first\n"


def test_a_timeout_ends_even_a_process_that_ignores_sigterm(project):
    flow = project.steps(
        {"id": "a", "command": "trap '' TERM; echo $$ > pid; echo early; sleep 600", "timeoutMs": 1000}
    )
    assert project.json("run", flow, code=1)["diagnostics"][0]["kind"] == "timeout"
    assert not alive(project.read("pid"))
    assert project.flow("logs", 1, "a").stdout == "early\n"


def test_a_background_process_that_holds_stdout_does_not_hold_the_step(project):
    flow = project.steps({"id": "a", "command": "sleep 600 & echo $! > pid; echo result"})
    assert project.flow("run", flow).stdout == "result\n"
    assert alive(project.read("pid"))


def test_one_run_has_one_runner(project):
    flow = project.steps(effect("a", "until test -e go; do sleep 0.05; done"))
    runner = project.spawn("run", flow)
    eventually(lambda: project.read("effects"))
    assert "run_busy" in project.flow("resume", 1, code=2).stderr
    project.write("go", "")
    assert runner.wait() == 0
    assert project.read("effects") == "a\n"
