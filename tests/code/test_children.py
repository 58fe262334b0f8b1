"""Child flows, of every form."""

import asyncio

import pytest

from sluiceway import StepFailed, flow
from support.project import alive, eventually
from support.world import history, step


def parent(project, body, name="parent.py"):
    project.write(name, f"import asyncio\nfrom sluiceway import *\n\n@flow\nasync def parent(f):\n    {body}\n")
    return name


CHILDREN = {
    "child.py": """
        from sluiceway import flow

        @flow
        async def child(f, word: str):
            return await f.run(["printf", "%s!", word])
    """,
    "child.yaml": """
        version: 0.1.0
        args: {word: {help: Any}}
        steps: [{id: say, type: deterministic, command: "printf %s! {{word}}"}]
    """,
}


@pytest.mark.parametrize("child", CHILDREN)
@pytest.mark.parametrize("by", ["path", "name", "step file"])
def test_a_child_gives_its_value(project, child, by):
    project.write(f"flows/{child}", CHILDREN[child])
    project.env["FLOW_PATH"] = str(project.dir / "flows")
    target = "child" if by == "name" else f"flows/{child}"
    if by == "step file":
        file = project.steps({"id": "c", "type": "dispatch", "flow": target, "input": {"word": "a b"}})
    else:
        file = parent(project, f"return await f.dispatch({target!r}, {{'word': 'a b'}})")
    assert project.json("run", file)["value"] == "a b!"
    assert project.json("resume", 1)["value"] == "a b!"
    assert (project.show(1)["children"], project.show(2)["parent"]) == ([2], 1)


def test_a_task_graph_and_a_state_machine_can_be_children(project):
    project.write("graph.py", "from sluiceway import Flow, task\n@task\ndef seven(): return 7\nFlow(seven).run()")
    project.write(
        "machine.yaml",
        """
        flow: {name: machine}
        touch:
          start: true
          run: touch touched
          transitions: [{go: done}]
        done: {end: true}
        """,
    )
    file = parent(project, "return await asyncio.gather(f.dispatch('graph.py'), f.dispatch('machine.yaml'))")
    assert project.json("run", file)["value"][0] == 7
    assert (project.dir / "touched").exists()


@pytest.mark.parametrize("through", [1, 3])
def test_a_grandchilds_question_parks_the_family_and_any_of_them_takes_the_answer(project, through):
    parent(project, "return await f.human('Well?', name='ok')", "asks.py")
    parent(project, "return await f.dispatch('asks.py')", "middle.py")
    parked = project.flow("run", parent(project, "return await f.dispatch('middle.py')"), code=3).stderr
    assert "flow answer 3 ok yes|no" in parked
    assert "flow resume 1" in parked
    assert "flow resume 1" in project.flow("answer", through, "yes").stdout
    assert project.json("resume", 1)["value"] is True


def test_a_failed_child_is_carried_on_by_its_parents_resume_with_the_fix(project):
    steps = [{"id": "a", "command": "echo a >> effects"}, {"id": "b", "command": "exit 7", "dependsOn": ["a"]}]
    project.steps(*steps, name="child.json")
    failed = project.flow("run", parent(project, "return await f.dispatch('child.json')"), code=1).stderr
    assert "flow logs 2 b" in failed
    project.steps(steps[0], steps[1] | {"command": "printf fixed"}, name="child.json")
    assert project.json("resume", 1)["value"] == "fixed"
    assert (project.read("effects"), project.show()["children"]) == ("a\n", [2])


def test_new_input_gets_a_new_child_and_the_old_one_is_stopped(project):
    project.write("asks.py", CHILDREN["child.py"].replace('f.run(["printf", "%s!", word])', "f.human(word)"))
    project.flow("run", parent(project, "return await f.dispatch('asks.py', {'word': 'old'})"), code=3)
    parent(project, "return await f.dispatch('asks.py', {'word': 'new'})")
    project.flow("resume", 1, code=3)
    assert [question["text"] for question in project.show()["questions"]] == ["new"]
    assert project.show(2)["verdict"] == "canceled"
    parent(project, "return await f.dispatch('asks.py', {'word': 'old'})")
    assert "flow answer 4 " in project.flow("resume", 1, code=3).stderr


def test_a_child_that_an_edit_takes_out_is_stopped(project):
    parent(project, "return await f.human('Well?')", "asks.py")
    project.flow("run", parent(project, "return await f.dispatch('asks.py')"), code=3)
    parent(project, "return 1")
    project.flow("resume", 1)
    assert project.show(2)["verdict"] == "canceled"


def test_stopping_a_parent_stops_its_child_and_the_childs_processes(project):
    parent(project, "await f.run('sleep 600 & echo $! > pid; wait')", "slow.py")
    runner = project.spawn("run", parent(project, "await f.dispatch('slow.py')"))
    pid = eventually(lambda: project.read("pid"))
    project.flow("stop", 1)
    assert runner.wait() == 1
    assert not alive(pid)
    assert [project.show(run)["phase"] for run in (1, 2)] == ["stopped", "stopped"]


def test_stopping_a_parked_parent_closes_its_childs_question(project):
    parent(project, "return await f.human('Well?')", "asks.py")
    project.flow("run", parent(project, "await f.dispatch('asks.py')"), code=3)
    project.flow("stop", 1)
    assert project.show(2)["phase"] == "stopped"
    project.flow("answer", 2, "yes", code=2)


def test_runaway_nesting_is_refused(project):
    file = parent(project, "await f.dispatch('parent.py', max_iterations=3)")
    [failure] = project.json("run", file, code=1)["diagnostics"]
    assert failure["kind"] == "nesting_too_deep"
    assert failure["message"].count("run ") < 3


def test_a_flow_that_calls_itself_twice_over_is_cut_off(world, monkeypatch):
    monkeypatch.setattr("sluiceway.control.children.MAX_RECURSIVE_RUNS", 10)

    @flow
    async def split(f, depth: int = 0):
        await f.map(lambda _: f.dispatch(split, {"depth": depth + 1}), [1, 2])

    assert "has started 10 runs" in split.run().message


def test_a_sleeping_child_wakes_in_time_and_does_not_keep_its_parent_from_ending(world, monkeypatch):
    monkeypatch.setattr("sluiceway.control.children._PATIENCE_SECONDS", 0)

    @flow
    async def nap(f, seconds: float):
        await f.sleep(seconds)

    @flow
    async def top(f):
        async def decline():
            await f.dispatch(nap, {"seconds": 0.3})
            f.done("declined")

        await asyncio.gather(f.dispatch(nap, {"seconds": 3600}), decline())

    assert top.run().verdict == "declined"
    assert {history(run).ended.verdict for run in (2, 3)} == {"success", "canceled"}


@pytest.mark.parametrize(
    ("given", "reason", "said"),
    [({"wrd": "x"}, "input_invalid", "Did you mean `word`"), ({"word": "no"}, "child_declined", "not today")],
)
def test_a_child_that_does_not_succeed_raises(world, given, reason, said):
    @flow
    async def child(f, word: str):
        f.done("declined", "not today")

    @flow
    async def top(f):
        try:
            await f.dispatch(child, given)
        except StepFailed as error:
            return error.reason, said in str(error)

    assert top.run().value == top.resume(1).value == (reason, True)


def test_many_children_run_at_once_and_each_is_started_once(world):
    @flow
    async def child(f, number: int):
        return await step(f, f"n{number}")

    @flow
    async def top(f):
        return await f.map(lambda number: f.dispatch(child, {"number": number}), range(80))

    assert top.run().value == top.resume(1).value == [f"N{number}" for number in range(80)]
    assert len(world.ran()) == 80
