"""The real CLIs do real work, and only a gate decides whether it is done."""

import json

import pytest

from support.model_server import USAGE, Answer, Run, Say, Write

FIXED = {"type": "subprocess_gate", "command": "grep -q fixed app.txt || { echo app.txt is still broken; exit 1; }"}
REVIEW = {
    "type": "object",
    "properties": {"verdict": {"enum": ["ship", "hold"]}, "notes": {"type": "array", "items": {"type": "string"}}},
    "required": ["verdict"],
}


def agent(cli, **fields):
    return {"id": "edit", "type": "agent", "cli": cli, "instruction": "Mend app.txt.", **fields}


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "opencode"], indirect=True)
def test_an_agent_is_told_which_gate_failed_and_its_second_attempt_passes(repo, model, cli):
    model.script(Write(repo.dir / "notes.txt", "tried"), Say("All done."))
    model.script(Run("echo fixed > app.txt"), Say("Now it is."))

    repo.flow("run", repo.steps(agent(cli, verification=FIXED, maxIterations=2)))

    told = model.requests[2]
    assert "app.txt is still broken" in told.prompt
    assert "Mend app.txt." not in told.prompt and "All done." in told.text, "it goes on in the same conversation"
    shown = repo.show()
    assert shown["step"]["edit"]["attempts"] == 2
    assert repo.read("app.txt") == "fixed\n"
    assert repo.run("git", "status", "--short").stdout.split() == ["M", "app.txt", "??", "flow.json", "??", "notes.txt"]
    assert sorted(path.name for path in repo.dir.iterdir()) == [".git", "app.txt", "flow.json", "notes.txt"]
    assert "echo fixed > app.txt" in repo.flow("logs", 1, "edit").stdout
    assert shown["spent"]["tokens"] == 4 * (USAGE.input + USAGE.output), "a resumed conversation is counted once"
    assert shown["spent"]["dollars"] > 0 and not shown["spent"]["unmetered"]


def test_an_agent_that_says_done_and_wrote_nothing_fails_by_the_gates_name(repo, model, cli):
    model.script(Say("Done! I wrote report.md."))
    gate = {"type": "artifact_exists", "path": "report.md"}
    flow = repo.steps(agent(cli, verification=gate), {"id": "ship", "command": "touch shipped", "dependsOn": ["edit"]})

    assert "artifact_exists" in repo.flow("run", flow, code=1).stderr
    assert not (repo.dir / "shipped").exists()


def test_a_structured_answer_reaches_the_next_step(repo, model, cli):
    # Codex is sent a strict schema, to which a model answers null for a key that it leaves out.
    model.script(Answer({"verdict": "ship", "notes": None} if cli == "codex" else {"verdict": "ship"}))
    use = {"id": "use", "command": 'printf %s "$FLOWS_INPUT" > got', "input": {"review": {"step": "edit"}}}

    repo.flow("run", repo.steps(agent(cli, output=REVIEW), use))

    assert json.loads(repo.read("got")) == {"review": {"verdict": "ship"}}
    [request] = model.requests
    assert "StructuredOutput" in request.tools or request.body["text"]["format"]["strict"]


@pytest.mark.parametrize("cli", ["claude", "codex", "anthropic", "openai"], indirect=True)
def test_an_answer_that_is_cut_off_is_asked_for_again(repo, model, cli):
    cut_off = Say('{"notes": [], "inner": {"verdict": "ship"}, "verd')
    model.otherwise = lambda request: Answer({"verdict": "hold"}) if "cut off" in request.text else cut_off
    ask = {"id": "ask", "type": "llm", "cli": cli, "model": "some-model", "prompt": "Ship?", "output": REVIEW}

    repo.flow("run", repo.steps(ask | {"maxIterations": 2}))

    step = repo.show()["step"]["ask"]
    assert (step["attempts"], step["output"]) == (2, {"verdict": "hold"})


def test_a_prompt_stays_text(repo, model, cli):
    model.script(Say("one"), Say("two"))
    prompts = {"command": "/context", "mention": "--help `x` $(touch x) @app.txt"}
    steps = [agent(cli, id=name, instruction=prompt) for name, prompt in prompts.items()]

    repo.flow("run", repo.steps(*steps))

    assert all(any(prompt in request.prompt for request in model.requests) for prompt in prompts.values())
    assert not any("\tbroken" in request.text for request in model.requests), "no file was brought in"


def test_three_megabytes_of_input_reach_the_model_whole(repo, model, cli):
    make = {"id": "make", "command": "yes 0123456789abcde | head -c 3000000 | tr '\\n' ' '; printf END"}
    ask = {"id": "ask", "type": "llm", "cli": cli, "prompt": "{{steps.make.output}}"}
    if cli == "codex":  # It takes no more than a mebibyte, and so is given a file.
        model.script(lambda request: Run(f"wc -c {request.prompt.partition('all of ')[2].partition(',')[0]}"))
    model.script(Say("read"))

    repo.flow("run", repo.steps(make, ask))

    last = model.requests[-1]
    assert "3000003 " in last.tool_output if cli == "codex" else "0123456789abcde " * 187_500 + "END" in last.prompt


def test_an_llm_step_cannot_change_files(repo, model, cli):
    model.script(Run("echo changed > app.txt"), Say("hello"))

    repo.flow("run", repo.steps({"id": "ask", "type": "llm", "cli": cli, "prompt": "Say hello."}))

    assert repo.read("app.txt") == "broken\n"
    assert repo.show()["step"]["ask"]["output"] == "hello"


def test_a_conversation_that_does_not_exist_is_named(repo, model, cli):
    unknown = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000"

    assert f"no conversation `{unknown}`" in repo.flow("run", repo.steps(agent(cli, resume=unknown)), code=1).stderr
    assert not model.requests


def test_an_agent_in_a_subfolder_leaves_nothing_at_the_top(repo, model, cli):
    repo.write("api/app.txt", "broken\n")
    model.script(Run("echo fixed > app.txt"), Say("done"))
    flow = repo.steps({"id": "edit", "type": "agent", "cli": cli, "cwd": "api", "instruction": "Mend it."})

    repo.flow("run", flow)

    assert repo.read("api/app.txt") == "fixed\n"
    assert {path.name for path in repo.dir.iterdir()} == {".git", "api", "app.txt", flow}
