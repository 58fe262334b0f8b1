"""One conversation a run, with the real agents."""

import re
import shutil

import pytest

from support.model_server import Answer, Hang, Say

MACHINE = """
    flow: {name: m, %s}
    first: {start: true, prompt: The first task., transitions: [{go: second}]}
    second: {end: true, prompt: The second task., thinking: low}
"""


def choose(choice):
    return Answer({"choice": choice, "reason": "scripted"})


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_run_is_one_conversation_across_states_and_runners(project, model, cli):
    project.env |= model.environment(project.env["HOME"], cli)
    project.write("m.yaml", MACHINE % f"cli: {cli}")
    model.script(choose("keep-working"), choose("second"), choose("needs-help"), choose("finish"))
    project.flow("run", "m.yaml", code=3)
    opener = project.show()["conversation"]
    assert re.search(f"{cli} .*resume [0-9a-f-]{{36}}", opener)
    assert opener in project.flow("show", 1).stdout
    project.flow("resume", 1)
    assert len(model.requests) == 4
    assert [model.requests[-1].text.count(f"The {task} task.") for task in ("first", "second")] == [1, 2]


def test_codex_is_the_default_and_a_bad_answer_is_asked_for_again_in_the_conversation(project, model):
    project.env |= model.environment(project.env["HOME"], "codex")
    project.write("m.yaml", MACHINE % "")
    model.script(Say("Done, I think."), choose("second"), choose("finish"))
    project.flow("run", "m.yaml")
    assert [request.body["reasoning"]["effort"] for request in model.requests] == ["xhigh", "xhigh", "low"]
    assert "second" in model.requests[0].body["text"]["format"]["schema"]["properties"]["choice"]["enum"]
    assert "must be JSON" in model.requests[1].prompt
    assert model.requests[-1].text.count("The first task.") == 1


def test_a_move_keeps_the_conversation_of_the_turn_that_it_cuts_short(project, model):
    project.env |= model.environment(project.env["HOME"], "codex")
    project.write("m.yaml", MACHINE % "")
    model.script(hang := Hang(), choose("finish"))
    runner = project.spawn("run", "m.yaml")
    assert hang.reached.wait(60)
    project.flow("move", 1, "second")
    runner.wait(60)
    assert [project.show()[key] for key in ("phase", "state")] == ["suspended", "second"]
    project.flow("resume", 1)
    assert "The second task." in model.requests[-1].prompt
    assert "The first task." in model.requests[-1].text


def test_a_lost_conversation_is_begun_again_from_the_scratchpad(project, model):
    project.env |= model.environment(project.env["HOME"], "claude")
    project.write("m.flow", MACHINE.replace("end: true", "exit: 0") % "cli: claude")
    model.script(choose("second"), choose("needs-help"), choose("finish"))
    project.flow("run", "m.flow", code=3)
    shutil.rmtree(project.dir.parent / "user" / ".claude" / "projects")
    project.flow("resume", 1)
    assert "Read the scratchpad" in model.requests[-1].prompt
    assert "The second task." in model.requests[-1].prompt
