"""`wait-for-child`."""

from contextlib import closing

import pytest

from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.kernel.records import Waiting
from sluiceway.store.runs import open_store
from support.project import eventually

PARENT = "flow: {name: parent}\nwatch: {start: true, end: true, prompt: Watch.}\n"
SLEEPER = "flow: {name: sleeper}\nnap: {start: true, transitions: [{go: rested, wait: 1d}]}\nrested: {end: true}\n"


def parked(project, run):
    return eventually(lambda: (shown := project.show(run))["phase"] == "waiting_children" and shown)


def test_a_parent_wakes_in_its_state_once_each_run_has_finished_stopped_or_is_unknown(project, agent):
    project.write("parent.yaml", PARENT)
    project.write("sleeper.yaml", SLEEPER)
    project.flow("run", project.steps({"id": "fail", "command": "exit 1"}, name="steps.json"), code=1)
    for _ in range(3):
        project.flow("start", "sleeper.yaml")
    agent.chooses("wait_for_child", child_ids=[1, 2, 3, 4, 99, 2]).chooses("finish")
    project.flow("start", "parent.yaml")
    shown = parked(project, 5)
    assert shown["state"] == "watch"
    assert shown["waiting_on"]["pending"] == [2, 3, 4]
    assert [(run["id"], run["status"]) for run in shown["waiting_on"]["finished"]] == [(1, "finished"), (99, "unknown")]

    eventually(lambda: project.show(2)["ready_at"])
    project.flow("wake", 2)
    project.flow("stop", 3)
    project.flow("wait", 2)
    assert len(agent.heard) == 1
    project.flow("delete", 4)
    project.flow("wait", 5)
    for told in (
        '"id": 1, "flow": "steps", "status": "finished", "verdict": "step_failed"',
        f'"verdict": "success", "end_state": "rested", "scratchpad_path": "{project.show(2)["scratchpad_path"]}"',
        '"id": 3, "flow": "sleeper", "status": "stopped", "verdict": "canceled", "end_state": null',
        '{"id": 4, "status": "unknown"}\n{"id": 99, "status": "unknown"}\n',
    ):
        assert told in agent.heard[1]


def test_a_foreground_run_waits_too(project, agent):
    project.write("parent.yaml", PARENT)
    project.write("sleeper.yaml", SLEEPER)
    project.flow("start", "sleeper.yaml")
    agent.chooses("wait-for-child", child_ids=[1]).chooses("finish")
    parent = project.spawn("run", "parent.yaml")
    eventually(lambda: agent.heard)
    parked(project, 2)
    project.flow("stop", 1)
    assert parent.wait(60) == 0


@pytest.mark.parametrize("outer", ["parent.yaml", "outer.json"])
@pytest.mark.parametrize(("begin", "code"), [("start", 0), ("run", 3)])
def test_a_foreground_run_parks_when_a_run_that_it_waits_for_needs_a_person(project, agent, outer, begin, code):
    project.write("parent.yaml", PARENT)
    project.steps({"id": "watch", "type": "dispatch", "flow": "parent.yaml"}, name="outer.json")
    project.flow(begin, project.steps({"id": "ship", "type": "human", "question": "Ship?"}), code=code)
    agent.chooses("wait-for-child", child_ids=[1]).chooses("finish")
    told = project.flow("run", outer, code=3).stderr
    assert "run 2 waits for run 1" in told and "flow answer 1 ship" in told and "flow resume 2" in told
    project.flow("answer", 1, "yes")
    if begin == "run":
        project.flow("resume", 1)
    project.flow("resume", 2)
    assert len(agent.heard) == 2


def test_a_wait_for_oneself_or_in_a_cycle_is_refused(project, agent):
    project.write("parent.yaml", PARENT)
    project.write("second.yaml", PARENT.replace("start: true", "start: true, wait: 1d"))
    project.flow("start", "second.yaml")
    agent.chooses("wait-for-child", child_ids=[2]).chooses("wait-for-child", child_ids=[1])
    project.flow("start", "parent.yaml")
    eventually(lambda: len(agent.heard) == 2)
    parked(project, 2)
    agent.chooses("wait-for-child", child_ids=[2]).chooses("finish").chooses("finish")
    project.flow("wake", 1)
    project.flow("wait", 1, 2)
    assert "you are run 2, and would wait for run 2." in agent.heard[1]
    assert "you are run 1, and would wait for run 2, which waits for run 1." in agent.heard[3]


def test_an_unknown_id_stays_settled_when_a_stranger_is_given_it(project, agent):
    project.write("parent.yaml", PARENT)
    project.flow("start", project.write("sleeper.yaml", SLEEPER))
    agent.chooses("wait-for-child", child_ids=[1, 3]).chooses("finish")
    project.flow("start", "parent.yaml")
    parked(project, 2)
    project.flow("start", "sleeper.yaml")
    project.flow("stop", 1)
    project.flow("wait", 2, "--timeout", "60s")
    assert '{"id": 3, "status": "unknown"}' in agent.heard[1]


def test_a_child_that_is_deleted_just_before_the_wait_is_on_record_does_not_strand_its_parent(project, agent):
    project.flow("start", project.write("sleeper.yaml", SLEEPER))
    agent.chooses("wait-for-child", child_ids=[1]).chooses("finish")
    program = load(read_source(project.write("parent.yaml", PARENT)))
    with closing(open_store(project.home)) as store:
        runner = Runner(store, project.env, patience=0)
        with runner.hold(runner.create(Launch(program, {}, project.dir))) as held:
            append = held.journal.append

            def delete_first(records, *, sync):
                if any(type(record) is Waiting for record in records) and store.get(1):
                    project.flow("delete", 1)
                append(records, sync=sync)

            held.journal.append = delete_first
            assert runner.drive(held).verdict == "success"
    assert '{"id": 1, "status": "unknown"}' in agent.heard[1]
