"""Bad keys, rate limits, outages and crashes, with the real CLIs and SDKs."""

import signal

import psutil
import pytest

from support.model_server import USAGE, Fail, Hang, Run, Say
from support.project import alive, eventually

ANSWERERS = ["claude", "codex", "anthropic", "openai"]
REQUEST = USAGE.input + USAGE.output


def ask(cli, **fields):
    named = {"model": "some-model"} if cli in ("anthropic", "openai") else {}
    return {"id": "ask", "type": "llm", "cli": cli, "prompt": "Say hello.", **named, **fields}


def agent(cli, **fields):
    return {"id": "edit", "type": "agent", "cli": cli, "instruction": "Mend app.txt.", **fields}


@pytest.mark.parametrize("cli", [*ANSWERERS, "gemini", "opencode"], indirect=True)
@pytest.mark.thorough("opencode")
def test_a_bad_key_fails_at_once(repo, model, cli):
    model.otherwise = Fail(401, "invalid key")

    said = repo.flow("run", repo.steps(ask(cli, maxIterations=3, transportRetries=3)), code=1).stderr

    assert "refused the credentials" in said
    assert repo.show()["step"]["ask"]["attempts"] == 1
    assert len(model.requests) <= 2


@pytest.mark.parametrize("cli", ANSWERERS, indirect=True)
@pytest.mark.thorough("anthropic")
def test_an_outage_uses_the_transport_retries_and_then_fails(repo, model, cli):
    repo.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    model.script(Fail(500), Fail(500), Fail(500), Say("hello"))
    flow = repo.steps(ask(cli, maxIterations=5))

    repo.flow("run", flow, code=1)
    assert len(model.requests) == 2
    repo.flow("resume", 1)
    assert repo.show()["step"]["ask"]["output"] == "hello"


def test_a_provider_that_cannot_be_reached_is_not_tried_for_ever(repo, model, cli):
    repo.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    model.__exit__()

    repo.flow("run", repo.steps(ask(cli)), code=1)

    assert repo.show()["step"]["ask"]["attempts"] == 2


@pytest.mark.parametrize("cli", ["claude", "anthropic"], indirect=True)
@pytest.mark.thorough("anthropic")
def test_a_rate_limit_holds_the_run_for_as_long_as_it_says_and_spends_no_retry(repo, model, cli):
    model.script(Say("first"), Say("second"), Fail(429, retry_after=2))
    model.otherwise = Say("later")
    # Agents take turns at the folder, whatever the capacity.
    step, capacity = (agent, 4) if cli == "claude" else (ask, 1)
    steps = [step(cli, id=f"step{number}", transportRetries=0) for number in range(10)]

    repo.flow("run", repo.steps(*steps), "--agent-capacity", capacity)

    assert len(model.requests) == 11
    assert model.requests[3].at - model.requests[2].at >= 2, "no other step started meanwhile"
    assert repo.show()["spent"]["tokens"] == 10 * REQUEST


@pytest.mark.parametrize(
    ("cli", "limit"),
    [
        ("claude", Fail(400, "Your credit balance is too low to access the Anthropic API.")),
        ("codex", Fail(429, code="rate_limit_exceeded")),
        ("codex", Fail(429, code="usage_limit_reached")),
        ("gemini", Fail(429)),
        ("opencode", Fail(429, retry_after=0)),
    ],
    indirect=["cli"],
)
@pytest.mark.thorough("opencode")
def test_a_limit_in_the_middle_of_the_work_makes_the_step_wait_with_its_edits_kept(repo, model, cli, limit):
    model.script(Run("echo half > app.txt"))
    model.otherwise = limit

    repo.spawn("run", repo.steps(agent(cli, transportRetries=0)))

    eventually(lambda: len(model.requests) > 1 and repo.show()["step"]["edit"]["status"] == "waiting")
    assert repo.read("app.txt") == "half\n"
    assert repo.show()["spent"]["tokens"] == REQUEST


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini", "opencode"], indirect=True)
@pytest.mark.thorough("opencode", "gemini")
def test_what_a_killed_attempt_used_is_counted_once_when_its_conversation_goes_on(repo, model, cli):
    model.script(Run("echo half > app.txt"), hang := Hang(), Say("done"))
    runner = repo.spawn("run", repo.steps(agent(cli, recoveryMode="inspect")))
    assert hang.reached.wait(60)
    eventually(lambda: repo.show()["spent"]["tokens"] == REQUEST)
    runner.kill()
    runner.wait()

    repo.flow("resume", 1)

    assert "echo half" in model.requests[2].text and "You were interrupted" in model.requests[2].text
    spent = repo.show()["spent"]
    assert spent["tokens"] == 2 * REQUEST and not spent["unmetered"]
    assert not repo.processes()


@pytest.mark.parametrize(("cli", "mode"), [("claude", "workspace-write"), ("codex", "yolo")], indirect=["cli"])
def test_an_agent_does_not_go_on_spending_after_its_runner_is_killed(repo, model, cli, mode):
    model.otherwise = Run("sleep 0.1")
    runner = repo.spawn("run", repo.steps(agent(cli, mode=mode)))
    eventually(lambda: len(model.requests) > 1)

    runner.kill()

    eventually(lambda: not repo.processes())


def test_an_agent_that_ignores_sigterm_ends_with_its_runner_too(repo):
    script = "#!/bin/sh\necho relayflows-agent-cli-v1; read -r _ || exit 0; trap '' TERM; echo > began; sleep 600"
    repo.write("deaf", script, executable=True)
    runner = repo.spawn("run", repo.steps(agent("./deaf")))
    eventually(lambda: repo.read("began"))

    runner.kill()

    eventually(lambda: not repo.processes())


def test_an_agent_that_runs_out_of_time_is_stopped_and_has_its_transport_retry(repo, model):
    repo.write("slow", "#!/bin/sh\necho relayflows-agent-cli-v1; read -r _ && exec sleep 600; exit 0", executable=True)

    assert "timed out" in repo.flow("run", repo.steps(agent("./slow", timeoutMs=200)), code=1).stderr

    assert repo.show()["step"]["edit"]["attempts"] == 2
    assert not repo.processes()


@pytest.mark.parametrize("cli", ["claude", "codex", "anthropic"], indirect=True)
@pytest.mark.thorough("anthropic")
def test_ctrl_c_stops_a_step_that_is_waiting_for_its_model(repo, model, cli):
    model.script(hang := Hang(), Say("hello"))
    runner = repo.spawn("run", repo.steps(ask(cli)))
    assert hang.reached.wait(60)

    runner.send_signal(signal.SIGINT)
    runner.wait(30)

    assert not repo.processes()
    repo.flow("resume", 1)


def test_stopping_a_parent_stops_its_childs_agent_and_that_agents_command(repo, model, cli):
    model.script(Run("touch began; sleep 600"))
    repo.steps(agent(cli), name="child.json")
    runner = repo.spawn("run", repo.steps({"id": "child", "type": "dispatch", "flow": "child.json"}))
    eventually((repo.dir / "began").exists)
    family = psutil.Process(runner.pid).children(recursive=True)

    repo.flow("stop", 1)

    assert runner.wait() == 1
    assert [repo.show(run)["phase"] for run in (1, 2)] == ["stopped", "stopped"]
    eventually(lambda: not any(alive(process.pid) for process in family) and not repo.processes())
