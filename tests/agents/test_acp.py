"""Gemini CLI and OpenCode, over the Agent Client Protocol."""

import json
from pathlib import Path

import pytest

from support.model_server import USAGE, Answer, Fail, Run

pytestmark = pytest.mark.parametrize("cli", ["gemini", "opencode"], indirect=True)

MOOD = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}


@pytest.mark.thorough("opencode")
def test_an_llm_step_changes_no_file_and_gives_a_priced_and_structured_answer(repo, model, cli):
    (settings := Path(repo.env["HOME"], ".gemini/settings.json")).write_text(
        json.dumps(json.loads(settings.read_text()) | {"model": {"name": "flash"}})  # An alias, which has no price.
    )
    model.script(Run("echo changed > app.txt"), Answer({"mood": "good"}))

    repo.flow("run", repo.steps({"id": "ask", "type": "llm", "cli": cli, "prompt": "How are you?", "output": MOOD}))

    shown = repo.show()
    assert (shown["step"]["ask"]["output"], repo.read("app.txt")) == ({"mood": "good"}, "broken\n")
    assert shown["spent"]["tokens"] == 2 * (USAGE.input + USAGE.output)
    assert shown["spent"]["dollars"] and not shown["spent"]["unmetered"]


@pytest.mark.thorough("opencode")
def test_a_turn_that_fails_half_way_is_priced(repo, model, cli):
    model.script(Run("echo half > app.txt"))
    model.otherwise = Fail(400, "the request is not understood")

    said = repo.flow("run", repo.steps({"id": "edit", "type": "agent", "cli": cli, "instruction": "Work."}), code=1)

    assert "the request is not understood" in said.stderr
    spent = repo.show()["spent"]
    assert spent["tokens"] == USAGE.input + USAGE.output and spent["dollars"] and not spent["unmetered"]
