"""A kill costs a code flow only the work that was in hand."""

import itertools
import json
import time
from collections import Counter
from contextlib import closing

import pytest

from sluiceway.control import questions
from sluiceway.store.runs import open_store
from support.crashing import KILLED, crash
from support.project import eventually
from support.world import history

FAMILY = """
    import asyncio
    from sluiceway import flow

    def effect(label):
        with open("effects", "a") as file:
            print(label, file=file)
        return label

    @flow
    async def child(f, seen: list[str]):
        return await f.step(effect, "child") + "".join(seen)

    @flow
    async def family(f):
        async def branch(x):
            return "".join([await f.step(effect, x + turn) for turn in "12"])

        seen = await asyncio.gather(branch("a"), branch("b"))
        if await f.human("Go on?"):
            return await f.dispatch(child, {"seen": seen})
"""


def test_a_kill_at_every_journal_write_repeats_no_finished_step(project, monkeypatch):
    """The flow has loops, branches, a person and a child. Its writes before the answer are hit, then those after."""
    project.write("family.py", FAMILY)
    kills = 0
    for answered in (False, True):
        for write in itertools.count(1):
            project.env["FLOW_HOME"] = home = str(project.home / f"{answered}{write}")
            monkeypatch.setenv("FLOW_HOME", home)
            project.write("effects", "")
            if answered:
                project.flow("run", "family.py", code=3)
                answer()
            command = ["resume", 1] if answered else ["run", "family.py"]
            if crash(project, "before", write, *command).returncode != KILLED:
                break
            kills += 1
            finished, runs = stored()
            if not runs:
                continue
            if not answered:
                project.flow("resume", 1, code=3)
                answer()
            assert project.json("resume", 1)["value"] == "childa1a2b1b2", (answered, write)
            counts = Counter(project.read("effects").split())
            for label in ("a1", "a2", "b1", "b2", "child"):
                assert counts[label] in ((1,) if label in finished else (1, 2)), (answered, write, label)
            assert stored()[1] == 2
    assert kills > 15


def answer():
    with closing(open_store()) as store:
        questions.answer(store, questions.find_question(store, 1, None), "yes", by="test")


def stored():
    """The values of the finished steps, and how many runs there are."""
    with closing(open_store()) as store:
        runs = [run for run in (1, 2, 3) if store.get(run)]
    return [log.result.value for run in runs for log in history(run).steps.values() if log.result], len(runs)


def test_a_kill_in_a_loops_second_pass_runs_that_pass_and_all_later_ones(project):
    project.write(
        "loop.py",
        """
        from sluiceway import flow

        @flow
        async def loop(f):
            for turn in range(1, 4):
                await f.run(f"echo {turn} >> effects; test {turn}$FLOW_ATTEMPT != 21 || {{ touch hung; sleep 600; }}")
        """,
    )
    runner = project.spawn("run", "loop.py")
    eventually((project.dir / "hung").exists)
    runner.kill()
    runner.wait()
    assert project.show()["verdict"] is None
    project.flow("resume", 1)
    assert project.read("effects").split() == ["1", "2", "2", "3"]


@pytest.mark.parametrize("step", ["run", "run#2"])
def test_a_once_step_with_an_unknown_outcome_asks_even_beside_a_twin(project, step):
    project.write(
        "pay.py",
        """
        from sluiceway import flow

        @flow
        async def pay(f):
            for _ in range(2):
                await f.run("echo paid >> effects", once=True)
        """,
    )
    assert crash(project, "before", f"Finished:{step}", "run", "pay.py").returncode == KILLED
    assert "may or may not have taken effect" in project.flow("resume", 1, code=3).stderr
    project.flow("answer", 1, "no")
    project.flow("resume", 1)
    project.flow("resume", 1)
    assert project.read("effects") == "paid\n" * 2


def test_a_failure_that_nothing_caught_is_tried_again_after_a_kill(project):
    project.write("once.py", "from sluiceway import flow\n@flow\nasync def once(f):\n    await f.run('test -e go')")
    assert crash(project, "after", "Finished:run", "run", "once.py").returncode == KILLED
    project.write("go", "")
    project.flow("resume", 1)


def test_a_long_sleep_keeps_its_end_across_a_kill(project):
    project.write("nap.py", "from sluiceway import flow\n@flow\nasync def nap(f):\n    await f.sleep('1h')")
    began = time.time()
    for command in (["run", "nap.py"], ["resume", 1]):
        assert crash(project, "after", "Waiting", *command).returncode == KILLED
    log = history().steps["sleep"]
    assert began + 3600 <= log.waiting.until <= log.attempts[0].start.at + 3600 + 30
    assert log.waiting.until == log.attempts[0].notes["since"] + 3600
    runner = project.spawn("resume", 1, "--json")
    eventually(lambda: project.flow("wake", 1, code=None) and runner.poll() is not None)
    assert json.loads(runner.stdout.read())["ok"]
