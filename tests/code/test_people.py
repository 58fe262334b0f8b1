"""Questions, from code flows and step files, answered from other processes and at a terminal."""

import asyncio
import os
import pty
import select
import subprocess

import pytest

from sluiceway import Refusal, Reply, flow
from support.project import FLOW, eventually
from support.world import history, step

SHIP = """
    from sluiceway import flow

    @flow
    async def ship(f):
        reply = await f.human("Ship it?", to="maintainers", name="ship", details=True)
        await f.run("echo after >> effects")
        return [reply.answer, reply.by, reply.note]
"""

BOTH = """
    import asyncio
    from sluiceway import flow

    @flow
    async def both(f):
        async def ask(region):
            return await f.human(f"How in {region}?", choices=["all at once", "slowly"])

        return await asyncio.gather(ask("eu"), ask("us"))
"""


def test_a_run_parks_and_prints_the_command_that_answers_it(project):
    project.write("ship.py", SHIP)
    assert "flow answer 1 ship yes|no" in project.flow("run", "ship.py", code=3).stderr
    [asked] = project.show()["questions"]
    assert (asked["id"], asked["text"], asked["to"]) == ("ship", "Ship it?", "maintainers")
    project.flow("resume", 1, code=3)
    assert "Give one of: yes, no" in project.flow("answer", 1, "perhaps", code=2).stderr
    assert "Did you mean `ship`" in project.flow("answer", 1, "shp", "yes", code=2).stderr
    project.flow("answer", 1, "Y", "--note", "looks fine", "--by", "release-team")
    assert project.json("resume", 1)["value"] == [True, "release-team", "looks fine"]


def test_of_two_answers_at_once_one_wins_and_two_resumes_run_what_follows_once(project):
    project.write("ship.py", SHIP)
    project.flow("run", "ship.py", code=3)
    answers = {word: project.spawn("answer", 1, word) for word in ("yes", "no")}
    winner, loser = sorted(answers, key=lambda word: answers[word].wait())
    assert (answers[winner].returncode, answers[loser].returncode) == (0, 2)
    assert f"already answered `{winner}`" in answers[loser].stderr.read()
    assert min(resume.wait() for resume in [project.spawn("resume", 1), project.spawn("resume", 1)]) == 0
    assert (project.show()["value"][0], project.read("effects")) == (winner == "yes", "after\n")


def test_two_questions_answered_in_reverse_each_reach_their_own_branch(project):
    project.write("both.py", BOTH)
    assert project.flow("run", "both.py", code=3).stderr.count("'all at once'|slowly") == 2
    assert "question_ambiguous" in project.flow("answer", 1, "slowly", code=2).stderr
    project.flow("answer", 1, "ask:us/human", "slowly")
    assert "How in us" not in project.flow("resume", 1, code=3).stderr
    project.flow("answer", 1, "All at once")
    assert project.json("resume", 1)["value"] == ["all at once", "slowly"]


def test_a_second_answer_is_told_the_first_answer_to_that_question(project):
    project.write("both.py", BOTH)
    project.flow("run", "both.py", code=3)
    project.flow("answer", 1, "ask:us/human", "slowly", "--by", "first")
    project.flow("answer", 1, "ask:eu/human", "all at once", "--by", "second")
    for _ in ("before the run has taken it", "and after"):
        assert "`slowly` by first" in project.flow("answer", 1, "ask:us/human", "slowly", code=2).stderr
        project.flow("resume", 1)


def converse(project, *exchanges, run):
    """Run a flow at a terminal, and type each reply once its cue has appeared. Gives the exit code and stdout."""
    ours, theirs = pty.openpty()
    argv = [FLOW, "run", run]
    with subprocess.Popen(
        argv, cwd=project.dir, env=project.env, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True
    ) as process:
        screen = bytearray()

        def shows(cue):
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 4096))
            return cue.encode() in screen

        try:
            for cue, reply in exchanges:
                eventually(lambda cue=cue: shows(cue), 30)
                screen.clear()
                reply() if callable(reply) else os.write(ours, reply.encode())
            eventually(lambda: shows("\0") or process.poll() is not None, 30)
            return process.returncode, process.stdout.read()
        finally:
            process.kill()
            os.close(ours), os.close(theirs)


def test_a_terminal_is_asked_on_the_spot(project):
    project.write("ship.py", SHIP)
    project.env["FLOW_ACTOR"] = "me"
    code, out = converse(project, ("[yes/no", "what\n"), ("is no answer", "no: not today\n"), run="ship.py")
    assert (code, out.replace(", ", ",")) == (0, '[false,"me","not today"]\n')


def test_a_terminal_takes_an_answer_from_elsewhere_and_parks_at_the_end_of_input(project):
    project.write("both.py", BOTH)
    elsewhere = lambda: [project.flow("answer", 1, f"ask:{it}/human", "slowly") for it in ("eu", "us")]  # noqa: E731
    assert converse(project, ("a note]", elsewhere), run="both.py")[0] == 0
    assert converse(project, ("a note]", "slowly\n"), ("a note]", "\x04"), run="both.py")[0] == 3
    assert len(project.show(2)["questions"]) == 1


@pytest.mark.parametrize(("reply", "verdict", "effects"), [("yes", "success", "yes\n"), ("no", "declined", "")])
def test_in_a_step_file_a_no_skips_what_follows(project, reply, verdict, effects):
    file = project.steps(
        {"id": "ok", "type": "human", "question": "Go?"},
        {"id": "go", "command": "echo yes >> effects", "dependsOn": ["ok"]},
    )
    project.flow("run", file, code=3)
    project.flow("answer", 1, reply)
    assert (project.json("resume", 1)["completionReason"], project.read("effects")) == (verdict, effects)


def test_a_question_that_nobody_answers_in_time_raises_and_takes_no_late_answer(world):
    @flow
    async def hurried(f):
        try:
            return await f.human("Well?", timeout=1)
        except TimeoutError:
            return "nobody"

    if (first := hurried.run()).verdict == "needs_human":
        assert eventually(lambda: hurried.resume(first.id)).value == "nobody"
    with pytest.raises(Refusal, match="no open question"):
        hurried.answer(first.id, True)
    assert hurried.resume(first.id).value == "nobody"


def test_each_pass_of_a_loop_asks_afresh(world):
    @flow
    async def until(f):
        replies = []
        while not (replies and replies[-1]):
            replies.append(await f.human("Now?", details=True))
        return replies

    until.run()
    for answer in (False, True):
        until.answer(1, answer, by="me")
        result = until.resume(1)
    assert result.value == [Reply(False, "me"), Reply(True, "me")]


@pytest.mark.parametrize("edit", [{"question": "Ship more?"}, {"version": 2}])
def test_an_answer_does_not_carry_over_to_an_edited_question_or_to_other_work(world, edit):
    def asking(question="Ship?", version=1):
        @flow
        async def ask(f):
            await step(f, "build", version)
            return await f.human(question)

        return ask

    asking().run()
    asking().answer(1, True)
    assert asking(**edit).resume(1).verdict == "needs_human"
    asking().answer(1, False)
    assert asking(**edit).resume(1).value is False


def test_a_question_that_loses_a_race_is_withdrawn(world):
    @flow
    async def race(f):
        tasks = [asyncio.create_task(work) for work in (f.human("Veto?", name="veto"), f.sleep(0.01))]
        for late in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[1]:
            late.cancel()
        return await f.human("Ship?", name="ship")

    assert [question.id for question in race.run().questions] == ["ship"]
    race.answer(1, True)
    assert race.resume(1).value is True
    assert history().steps["veto"].status == "dropped"


def test_a_question_can_be_answered_while_another_answer_is_waking_the_run(project):
    slow = "import os, time; time.sleep(1.5 * os.path.exists('../woken'))\n        async def ask"
    project.write("both.py", BOTH.replace("async def ask", slow))
    project.flow("start", "both.py")
    project.flow("wait", 1, code=3)
    project.write("../woken", "")
    project.flow("answer", 1, "ask:eu/human", "slowly")
    eventually(lambda: project.show(1)["phase"] == "working")
    project.flow("answer", 1, "ask:us/human", "slowly")
    project.flow("wait", 1)
