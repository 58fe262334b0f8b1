"""Users' own programs as a step's `cli`, and what `check` and `doctor` say of a machine."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.model_server import KEY, Say, need_agents

WRAPPER = """\
#!{python} -S
import json, os, sys
if sys.argv[1:] == ["auth", "status"]:
    sys.exit(os.path.exists("logged-out"))
print("relayflows-agent-cli-v1", flush=True)
if not (line := sys.stdin.readline()):
    sys.exit()
request = json.loads(line)
print("relayflows-agent-cli-v1-execute", flush=True)
def result(output, **usage):
    print(json.dumps(dict(protocol="relayflows-agent-cli-v1-result", output=output, usage=usage)))
{body}
"""


def wrapper(project, body, name="bin/wrapper"):
    project.write(name, WRAPPER.format(python=sys.executable, body=body), executable=True)


def ask(**fields):
    return {"id": "ask", "type": "llm", "cli": "./bin/wrapper", "prompt": "Say hello.", **fields}


def test_a_wrapper_gets_the_request_and_a_minimal_environment(repo):
    wrapper(repo, "result({'request': request, 'env': dict(os.environ)}, input_tokens=1000000, output_tokens=0)")
    repo.env |= {"GIVEN": "given-value", "PLAIN": "plain-value"}

    repo.flow("run", repo.steps(ask(model="claude-opus-5", secrets=["GIVEN"])))

    shown = repo.show()
    seen = json.loads(shown["step"]["ask"]["output"])
    assert seen["request"] == {
        "protocol": "relayflows-agent-cli-v1",
        "instruction": "Say hello.",
        "model": "claude-opus-5",
    }
    assert {"GIVEN", "FLOW_HOME", "FLOW_STEP", "RELAYFLOW_RUN_ID", "PATH"} <= seen["env"].keys()
    assert not {"PLAIN", "ANTHROPIC_API_KEY"} & seen["env"].keys()
    assert shown["spent"] == {"tokens": 10**6, "dollars": 5, "unmetered": 0}


def test_a_model_is_shown_the_event_that_started_its_run(repo):
    wrapper(repo, "print(json.dumps(request))")
    repo.write("flows.json", '{"executors": ["watcher"]}')
    repo.steps(ask(), name="added.yaml", triggers=[{"id": "added", "executor": "watcher", "eventType": "file.added"}])

    repo.flow("emit", "file.added", "--payload", '{"path": "new.txt"}', env={"FLOW_PATH": str(repo.dir)})
    repo.flow("wait", 1)

    request = json.loads(repo.show()["step"]["ask"]["output"])
    assert request["wakeContext"]["payload"] == {"path": "new.txt"} and "new.txt" in request["instruction"]


def test_a_relative_cli_starts_at_the_file_that_names_it(repo):
    wrapper(repo, "print('from the project')", "wrapper")
    wrapper(repo, "print('from the flow')", "flows/wrapper")
    repo.write("flows.json", '{"cli": "./wrapper"}')
    inherits = {"id": "inherits", "type": "llm", "prompt": "Who?"}

    repo.flow("run", repo.steps(ask(cli="./wrapper"), inherits, name="flows/flow.json"))

    assert [step["output"] for step in repo.show()["steps"]] == ["from the flow\n", "from the project\n"]


def test_a_wrapper_that_crashed_is_shown_its_transcript_when_it_goes_on(repo):
    crash = "print('I got half way', flush=True); os.kill(os.getpid(), 9)"
    wrapper(repo, f"if os.environ['FLOW_ATTEMPT'] == '1': {crash}\nopen('told', 'w').write(request['instruction'])")
    step = {"id": "edit", "type": "agent", "cli": "./bin/wrapper", "instruction": "Work.", "recoveryMode": "inspect"}

    repo.flow("run", repo.steps(step))

    account = '{"completion_reason":"crashed","trajectory_tail":"I got half way"}'
    assert repo.read("told") == f"Work.\n\nPrevious attempt (journaled):\n{account}"


@pytest.mark.parametrize(
    ("body", "message"),
    [("sys.exit('out of order')", "exited 1 without finishing: out of order"), ("result('x', tokens=1)", "must count")],
)
def test_a_wrappers_failure_is_final(repo, body, message):
    wrapper(repo, body)

    assert message in repo.flow("run", repo.steps(ask(maxIterations=3)), code=1).stderr
    assert repo.show()["step"]["ask"]["attempts"] == 1


@pytest.mark.parametrize(
    ("step", "kind", "fix"),
    [
        (ask(cli="./absent"), "cli_missing", "correct `cli`"),
        (ask(cli="./app.txt"), "cli_missing", "chmod +x"),
        (ask(cli="true"), "cli_unsupported", "acp:COMMAND"),
        (ask(), "cli_unauthenticated", "auth status"),
        (ask(cli="anthropic"), "model_unknown", "Set `model`"),
        (ask(model="claude-opus-6"), "model_unknown", "Did you mean `claude-opus-5`"),
        ({"id": "ask", "type": "llm", "prompt": "Who?"}, "cli_unresolved", "flows.json"),
        ({"id": "edit", "type": "agent", "cli": "openai", "instruction": "Work."}, "cli_unsupported", "`llm` steps"),
    ],
)
def test_a_step_that_cannot_be_answered_is_refused_before_anything_runs(repo, step, kind, fix):
    wrapper(repo, "print('hello')")
    repo.write("logged-out", "")
    repo.write("flows.json", '{"models": ["claude-opus-5"]}')

    said = repo.flow("run", repo.steps({"id": "first", "command": "touch ran"}, step), code=2).stderr

    assert f"[{kind}]" in said and fix in said
    assert not (repo.dir / "ran").exists()


def test_check_spends_nothing_and_knows_a_cli_that_is_logged_out(repo, model, cli):
    flow = repo.steps({"id": "edit", "type": "agent", "cli": cli, "instruction": "Work."})
    repo.flow("check", flow)
    repo.env = {name: value for name, value in repo.env.items() if value != KEY}
    (Path(repo.env["HOME"]) / ".codex/config.toml").write_text("[analytics]\nenabled = false\n")

    assert "[cli_unauthenticated]" in repo.flow("check", flow, code=2).stderr
    assert not model.requests


def test_any_acp_agent_can_be_named_by_its_command(repo, model):
    need_agents("gemini")
    model.script(Say("hello"))

    repo.flow("run", repo.steps(ask(cli="acp:gemini --acp --skip-trust", model="gemini-2.5-pro", prompt="/memory")))

    assert repo.show()["step"]["ask"]["output"] == "hello"
    assert "gemini-2.5-pro" in model.requests[0].path and "/memory" in model.requests[0].prompt


def test_doctor_says_what_works_and_how_to_mend_the_rest(repo, model, tmp_path):
    need_agents("claude")
    (only := tmp_path / "bin").mkdir()
    for name in ("claude", "bwrap", "socat", "git", "true"):
        (only / name).symlink_to(shutil.which(name, path=repo.env["PATH"]))
    env = {"PATH": str(only), "OPENAI_API_KEY": ""}

    found = {it["name"]: it for it in repo.json("doctor", env=env)["checks"]}

    assert [found[name]["ok"] for name in ("store", "git", "claude", "anthropic")] == [True] * 4
    assert not found["codex"]["ok"] and "npm install" in found["codex"]["detail"]
    assert not found["openai"]["ok"] and "OPENAI_API_KEY" in found["openai"]["detail"]
    (only / "socat").unlink()
    (only / "git").unlink()
    assert "apt-get install socat" in repo.flow("doctor", env=env, code=1).stdout
    assert not model.requests
