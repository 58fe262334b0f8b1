"""Background runs outlive their command, park with no process, and come back as they began."""

import json
import os
import shutil
import signal
import stat

import pytest

from support.project import alive, eventually

NAP = """
    flow: {name: nap, args: {gap: 1h}}
    before: {start: true, run: 'true', transitions: [{go: after, wait: '{{gap}}'}]}
    after: {run: 'echo "$COLOUR $PWD $(umask) ${ONLY_FIRST:-unset}" > seen', transitions: [{go: done}]}
    done: {end: true}
"""
HANGS_ONCE = "if [ -e pid ]; then echo again >> log; else echo $$ > pid; exec sleep 600; fi"
FORMS = {
    "steps.yaml": "{version: 0.1.0, steps: [{id: a, type: deterministic, command: touch ran}]}",
    "machine.yaml": "{flow: {name: m}, a: {start: true, end: true, run: touch ran}}",
    "job.py": "from sluiceway import flow\n@flow\nasync def job(f):\n    await f.run('touch ran')",
    "graph.py": "from sluiceway import Flow, task\n@task\ndef a():\n    open('ran', 'w').close()\nflow = Flow(a)",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_runs_in_the_background(project, name):
    project.write(name, FORMS[name])
    assert project.json("start", name) == {"id": 1}
    assert project.json("wait", 1)["completionReason"] == "success"
    assert (project.dir / "ran").exists()


def test_a_parked_run_holds_no_process_and_wakes_with_its_own_folder_environment_and_copy(project, runs):
    project.write("nap.yaml", NAP)
    for folder in "one", "two":
        (project.dir / folder).mkdir()
    first = {"COLOUR": "vermilion-4711", "ONLY_FIRST": "yes"}
    said = project.run("sh", "-c", "umask 027; flow start nap.yaml --path one", env=first).stdout
    project.run("sh", "-c", "umask 002; flow start nap.yaml --path two", env={"COLOUR": "blue"})
    assert said == "started agent #1 in state 'before'\n"
    runs.reach(1, "waiting")
    runs.reach(2, "waiting")
    eventually(lambda: len(project.processes()) == 1)
    assert runs.processes("timers")[0].environ().keys().isdisjoint(first)

    holders = [file for file in project.home.rglob("*") if file.is_file() and b"vermilion-4711" in file.read_bytes()]
    assert [(file.relative_to(project.home).parts[0], stat.S_IMODE(file.stat().st_mode)) for file in holders] == [
        ("private", 0o600)
    ]

    project.write("nap.yaml", "no longer a flow")
    for run in 1, 2:
        project.flow("wake", run, env={"COLOUR": "the waker's"})
    project.flow("wait", 1, 2)
    assert project.read("one/seen") == f"vermilion-4711 {project.dir}/one 0027 yes\n"
    assert project.read("two/seen") == f"blue {project.dir}/two 0002 unset\n"
    eventually(lambda: not holders[0].exists() and not project.processes())


def test_a_timer_fires_after_every_process_was_lost(project, runs):
    project.write("nap.yaml", NAP)
    project.flow("start", "nap.yaml", "--gap", "3s")
    eventually(lambda: runs[1].state != "before" and runs[1].state)
    project.close()
    assert project.json("wait", 1)["state"] == "done"


def test_a_dead_runner_is_replaced_and_its_step_stopped_first(project, runs):
    project.flow("start", project.steps({"id": "a", "command": HANGS_ONCE}))
    pid = eventually(lambda: project.read("pid"))
    runs.kill("attend")
    runs.reach(1, "finished")
    assert (runs[1].verdict, project.read("log"), alive(pid)) == ("success", "again\n", False)


def test_a_run_that_kills_every_runner_fails_in_the_end(project):
    project.flow("start", project.steps({"id": "a", "command": "echo x >> log; kill -9 $PPID"}))
    assert "8 runners in a row died" in project.flow("wait", 1, code=1).stderr
    assert project.read("log") == "x\n" * 8


def test_a_run_whose_folder_is_gone_fails_and_says_so(project, runs):
    project.write("nap.yaml", NAP)
    (project.dir / "gone").mkdir()
    project.flow("start", "nap.yaml", "--path", "gone")
    runs.reach(1, "waiting")
    shutil.rmtree(project.dir / "gone")
    project.flow("wake", 1)
    assert f"{project.dir}/gone" in project.flow("wait", 1, code=1).stderr


def test_an_answer_wakes_a_run_and_a_failed_one_resumes_with_the_resumers_environment(project):
    ask = {"id": "ask", "type": "human", "question": "Go?"}
    project.flow("start", project.steps(ask, {"id": "a", "dependsOn": ["ask"], "command": 'test -n "$FIXED"'}))
    assert "flow answer 1 ask yes|no" in project.flow("wait", 1, code=3).stderr
    project.flow("answer", 1, "yes", env={"FIXED": "too early"})
    project.flow("wait", 1, code=1)
    project.flow("resume", 1, env={"FIXED": "yes"})
    project.flow("wait", 1)


def test_news_does_not_drive_a_run_that_asked_for_help(project, runs):
    project.write(
        "job.py",
        "from sluiceway import flow\n@flow\nasync def job(f):\n"
        "    with open('log', 'a') as log:\n        log.write('x')\n    f.done('needs_human')",
    )
    project.flow("start", "job.py")
    project.flow("wait", 1, code=3)
    runs.store.post(1, "child", 9)
    project.flow("start", project.steps({"id": "a", "command": "true"}))
    eventually(lambda: runs[2].over and not project.processes())
    assert (runs[1].phase, project.read("log")) == ("needs_help", "x")


def test_steps_get_signals_as_they_would_in_the_foreground(project):
    shows = "import signal; print([signal.getsignal(n) == signal.SIG_IGN for n in (1, 2, 3)])"
    project.flow("start", project.steps({"id": "a", "command": f"python -c '{shows}' > seen"}))
    project.flow("wait", 1)
    assert project.read("seen") == "[False, False, False]\n"


def test_a_step_that_starts_a_child_again_after_a_crash_gets_the_same_one(project, runs):
    project.steps({"id": "a", "command": "echo x >> child"}, name="child.json")
    starts = "flow start child.json --json >> ids; flow wait 2"
    project.flow("start", project.steps({"id": "a", "command": f"{starts}; {HANGS_ONCE}"}))
    eventually(lambda: project.read("pid"))
    runs.kill("attend", "timers")
    project.flow("wait", 1)
    assert list(map(json.loads, project.read("ids").splitlines())) == [{"id": 2}] * 2
    assert (project.read("child"), runs[2].parent) == ("x\n", 1)


def test_a_child_outlives_the_step_that_started_it_and_is_not_started_twice(project, runs):
    project.steps({"id": "a", "command": "echo $$ > pid; exec sleep 600"}, name="child.json")
    starts = "flow start child.json & flow start child.json; wait; flow start child.json; touch started; sleep 600"
    parent = project.spawn("run", project.steps({"id": "a", "command": starts}))
    pid = eventually(lambda: (project.dir / "started").exists() and project.read("pid"))
    os.kill(parent.pid, signal.SIGINT)
    parent.wait()
    assert alive(pid)
    assert [(run.id, run.phase) for run in runs.store.select()] == [(2, "working"), (1, "suspended")]


def test_wait_times_out_and_reports_on_several_runs(project):
    project.write("nap.yaml", NAP)
    project.flow("start", "nap.yaml")
    project.flow("start", project.steps({"id": "a", "command": "exit 1"}))
    project.flow("wait", 2, code=1)
    both = project.json("wait", 2, 1, "--timeout", "50ms", code=1)["runs"]
    assert [run["diagnostics"][0]["kind"] for run in both] == ["verification_failed", "wait_timeout"]
    assert "is not a duration" in project.flow("wait", 1, "--timeout", "soon", code=2).stderr


def test_a_step_that_failed_because_its_child_did_gets_a_new_child(project, runs):
    project.steps({"id": "a", "command": "echo x >> tries; test $(wc -l < tries) = 2"}, name="child.json")
    starts = "flow wait $(flow start child.json --json | tr -dc 0-9)"
    project.flow("run", project.steps({"id": "a", "command": starts, "maxIterations": 2}))
    assert [run.verdict for run in runs.store.children(1)] == ["step_failed", "success"]


def test_a_resume_keeps_the_runs_environment_and_adds_only_a_secret_that_it_lacks(project, runs):
    machine = """
        flow: {name: m, secrets: [%s]}
        a: {start: true, end: true, wait: 1h, run: 'echo $FIRST $SECOND $COLOUR > seen'}
    """
    project.flow("start", project.write("m.yaml", machine % "FIRST"), env={"FIRST": "one", "COLOUR": "red"})
    runs.reach(1, "waiting")
    project.write("m.yaml", machine % "FIRST, SECOND")
    assert "the secret SECOND is not set" in project.flow("resume", 1, code=2).stderr
    project.flow("resume", 1, env={"SECOND": "two", "COLOUR": "blue"})
    runs.reach(1, "waiting")
    project.flow("wake", 1)
    project.flow("wait", 1)
    assert project.read("seen") == "one two red\n"
