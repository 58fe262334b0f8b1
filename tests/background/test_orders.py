"""Orders reach a run whether or not it has a runner, and one that does not fit is refused."""

import pytest

from sluiceway.control import orders
from sluiceway.kernel.errors import Refusal
from support.project import alive, eventually

MACHINE = """
    flow: {name: %s}
    first: {start: true, run: 'echo first >> log', transitions: [{go: second, wait: 1h}]}
    second: {run: 'echo second >> log', transitions: [{go: done}]}
    done: {end: true}
    dropped: {end: true}
"""
HELD = {"id": "a", "command": "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo a >> log"}
NEXT = {"id": "b", "dependsOn": ["a"], "command": "echo b >> log"}


@pytest.fixture
def asleep(project, runs):
    project.flow("start", project.write("m.yaml", MACHINE % "m"))
    runs.reach(1, "waiting")


def test_stopping_a_parent_stops_its_child_and_the_childs_processes(project, runs):
    project.steps({"id": "a", "command": "sleep 600 & echo $! > pid; wait"}, name="child.json")
    project.flow("start", project.steps({"id": "a", "command": "flow start child.json; sleep 600"}))
    pid = eventually(lambda: project.read("pid"))
    assert project.json("stop", 1)["stopped"] == [1, 2]
    assert (runs[1].phase, runs[2].phase, alive(pid)) == ("stopped", "stopped", False)
    assert "was stopped" in project.flow("wait", 1, code=1).stderr
    eventually(lambda: not project.processes())


def test_pause_lets_the_present_step_finish(project, runs):
    project.flow("start", project.steps(HELD, NEXT))
    eventually(lambda: project.read("pid"))
    assert project.json("pause", 1)["paused"] is False
    project.write("go", "")
    project.flow("wait", 1, code=3)
    assert (runs[1].phase, project.read("log")) == ("suspended", "a\n")
    project.flow("resume", 1)
    project.flow("wait", 1)
    assert project.read("log") == "a\nb\n"


def test_interrupt_cuts_the_present_step_short(project, runs):
    project.flow("start", project.steps(HELD, NEXT))
    pid = eventually(lambda: project.read("pid"))
    project.flow("interrupt", 1)
    assert (runs[1].phase, alive(pid), project.read("log")) == ("suspended", False, "")


def test_wake_ends_a_timer_and_does_not_unpause(project, runs, asleep):
    project.flow("pause", 1)
    project.flow("wake", 1)
    project.flow("wait", 1, code=3)
    assert project.read("log") == "first\n"
    project.flow("resume", 1)
    project.flow("wait", 1)
    assert project.read("log") == "first\nsecond\n"


def test_move_revives_a_stopped_run_and_leaves_it_paused(project, runs, asleep):
    project.flow("stop", 1, "dropped")
    assert (runs[1].phase, runs[1].state) == ("stopped", "dropped")
    project.flow("move", 1, "second")
    assert (runs[1].phase, runs[1].state, project.read("log")) == ("suspended", "second", "first\n")
    project.flow("resume", 1)
    assert project.json("wait", 1)["state"] == "done"


def test_shutdown_suspends_runs_until_init_which_leaves_a_paused_one_paused(project, runs, asleep):
    project.flow("start", project.write("other.yaml", MACHINE % "other"))
    project.flow("start", project.steps(HELD))
    runs.reach(2, "waiting")
    eventually(lambda: project.read("pid"))
    orders.pause(runs.store, 2)
    assert project.json("shutdown", "now")["suspended"] == [1, 3]
    eventually(lambda: not project.processes())
    project.write("go", "")
    assert project.json("init")["resumed"] == [1, 3]
    runs.reach(1, "waiting")
    runs.reach(3, "finished")
    assert runs[2].phase == "suspended"

    (before,) = eventually(lambda: len(project.processes()) == 1 and runs.processes("timers"))
    project.flow("restart")
    eventually(lambda: runs.processes("timers") and not alive(before.pid))


def test_delete_removes_the_run_and_all_that_was_kept_for_it(project, runs, asleep):
    runs.store.scratchpad(1).write_text("notes")
    project.flow("delete", 1)
    assert runs.store.get(1) is None
    assert not runs.store.scratchpad(1).parent.exists()
    assert not list((project.home / "private" / "surroundings").iterdir())


def test_prune_keeps_young_runs_live_ones_and_their_kin(project, runs):
    project.steps({"id": "a", "command": "true"}, name="quick.json")
    ask = {"id": "ask", "dependsOn": ["a"], "type": "human", "question": "Go?"}
    project.flow("run", project.steps({"id": "a", "command": "flow run quick.json"}, ask), code=3)
    project.flow("run", "quick.json")
    assert project.json("prune")["runs"] == []
    assert [run.id for run in orders.prunable(runs.store, 0)] == [3]
    assert project.json("prune", "--older-than", "0s")["runs"] == [3]
    assert [run.id for run in runs.store.select()] == [2, 1]


def test_an_order_that_does_not_fit_is_refused_and_changes_nothing(project, runs, asleep):
    project.flow("run", project.steps({"id": "a", "command": "true"}))
    project.flow("run", project.steps({"id": "ask", "type": "human", "question": "Go?"}), code=3)
    before = runs.store.select()
    for order, words, message in [
        *((order, [9], "there is no run 9") for order in ("stop", "pause", "interrupt", "wake", "delete")),
        *((order, [2], "run 2 has finished") for order in ("stop", "pause", "interrupt", "wake")),
        ("wake", [3], "not waiting on a timer: it is needs_help"),
        ("move", [1, "secnd"], "Did you mean `second`"),
        ("move", [2, "a"], "no state machine"),
        ("stop", [1, "second"], "no end state `second`"),
    ]:
        with pytest.raises(Refusal, match=message):
            getattr(orders, order)(runs.store, *words)
    assert runs.store.select() == before
    assert not any(runs.store.inbox(run.id) for run in before)
    assert "there is no run 9" in project.flow("wait", 9, code=2).stderr


def test_a_resume_takes_back_a_pause_while_the_step_is_still_going(project, runs):
    project.flow("start", project.steps(HELD, NEXT))
    pid = eventually(lambda: project.read("pid"))
    project.flow("pause", 1)
    project.flow("resume", 1)
    assert alive(pid)
    project.write("go", "")
    project.flow("wait", 1)
    assert project.read("log") == "a\nb\n"


def test_a_ctrl_c_while_a_run_is_handed_over_leaves_it_suspended(project):
    cut_short = """
        import signal
        from sluiceway.cli.main import main
        from sluiceway.control.local import Local
        Local.start = lambda *_: signal.default_int_handler(signal.SIGINT, None)
        main()
    """
    project.run(
        "python", project.write("cut.py", cut_short), "start", project.steps({"id": "a", "command": "true"}), code=130
    )
    assert project.show(1)["phase"] == "suspended"
    project.flow("resume", 1)
    project.flow("wait", 1)
