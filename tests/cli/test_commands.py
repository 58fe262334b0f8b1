"""The command line keeps to its contract: exit codes, one JSON document, and text that stays text."""

import json
import os
import pkgutil
import pty
import subprocess

import pytest

from support.project import FLOW, eventually

SECRET = "s3cr3t-'quoted\"-value"


@pytest.mark.parametrize(
    ("args", "kind"),
    [
        (["run", "absent.yaml"], "flow_not_found"),
        (["run", "flow.json", "--nope"], "invalid_invocation"),
        (["run", "flow.json", "--input", "{oops"], "input_invalid"),
        (["run", "flow.json", "--input", '{"a": 1, "a": 2}'], "input_invalid"),
        (["run", "flow.json", "--input", "absent.json"], "input_unreadable"),
        (["run", "flow.json", "--budget", "five"], "budget_syntax_invalid"),
        (["run", "flow.ts"], "invalid_spec"),
        (["show", "7"], "run_unavailable"),
        (["show", "99999999999999999999999"], "invalid_invocation"),
        (["answer", "1", "yes"], "run_unavailable"),
        (["shwo"], "invalid_invocation"),
    ],
)
def test_a_refusal_exits_2_as_one_json_document_and_makes_no_run(project, args, kind):
    project.steps({"id": "a", "command": "touch ran"})
    project.write("flow.ts", "export default {}")
    done = project.flow(*args, "--json", code=2)
    assert [it["kind"] for it in json.loads(done.stdout)["diagnostics"]] == [kind]
    assert done.stderr.startswith(f"REFUSED [{kind}]")
    assert not (project.dir / "ran").exists()


def test_every_command_has_help(project):
    from sluiceway.cli import commands

    listed = project.flow("--help").stdout
    for module in pkgutil.iter_modules(commands.__path__):
        assert f"\n  {module.name} " in listed


def test_a_flows_own_flag_wins_over_ours(project):
    flow = project.steps(
        {"id": "a", "command": "printf {{budget}}-{{jobId}}"}, args={"budget": {}, "jobId": {"help": "The job"}}
    )
    assert project.flow("run", flow, "--budget", "small", "--job-id=7").stdout == "small-7\n"
    assert project.flow("run", "--input", '{"budget": "x", "jobId": "y"}', flow, "--job-id", "z").stdout == "x-z\n"
    assert "The job" in project.flow("run", flow, "--help").stdout
    assert "needs --job-id" in project.flow("run", flow, "--budget", "x", code=2).stderr


def test_a_secret_never_reaches_the_store(project):
    split = 'printf %s "${TOKEN%-value}"; sleep 0.3; echo -value'
    gate = {"type": "subprocess_gate", "command": 'echo "$TOKEN"; test -e fixed'}
    flow = project.steps(
        {
            "id": "a",
            "command": f'{split}; echo "$TOKEN" >&2; test {{{{arg}}}} = "$TOKEN"',
            "secrets": ["TOKEN"],
            "verification": gate,
        },
        args={"arg": {}},
        description=SECRET,
    )
    assert "secret_missing" in project.flow("run", flow, "--arg", "x", code=2).stderr
    shown = project.flow("run", flow, "--arg", SECRET, code=1, env={"TOKEN": SECRET}).stderr
    project.write("fixed", "")
    assert project.flow("resume", 1, env={"TOKEN": SECRET}).stdout == "***\n"
    stored = b"".join(path.read_bytes() for path in project.home.rglob("*") if path.is_file())
    assert b"s3cr3t" not in stored + shown.encode()


def test_an_argument_cannot_name_a_secret(project):
    flow = project.steps({"id": "a", "command": "printf %s {{text}} > got"}, args={"text": {}})
    project.flow("run", flow, "--text", text := "<secret $HOME> <quoted secret $$HOME>")
    assert project.read("got") == text


def test_logs_give_the_very_bytes_and_messages_give_no_control_codes(project):
    flow = project.steps({"id": "a", "command": r"printf '\033[2Jcaf\351\033]0;title\007'; exit 1"})
    assert "\x1b" not in project.flow("run", flow, code=1).stderr + project.flow("show", 1).stdout
    logs = subprocess.run([FLOW, "logs", "1", "a"], env=project.env, capture_output=True)
    assert logs.stdout == b"\x1b[2Jcaf\xe9\x1b]0;title\x07"


def test_logs_can_be_followed(project):
    flow = project.steps(
        {"id": "a", "command": "echo one; touch began; until test -e go; do sleep 0.05; done; echo two"}
    )
    project.spawn("run", flow)
    eventually((project.dir / "began").exists)
    follower = project.spawn("logs", 1, "a", "-f")
    assert follower.stdout.readline() == "one\n"
    project.write("go", "")
    assert follower.stdout.read() == "two\n"


def test_show_keeps_its_keys_in_order(project):
    project.flow("run", project.steps({"id": "a", "command": "echo hi"}))
    shown = project.json("show", 1)
    assert list(shown)[:10] == [
        "id", "flow", "state", "phase", "end_state", "terminated_reason", "ready_at", "scratchpad_path", "args",
        "latest_event",
    ]  # fmt: skip
    assert (shown["verdict"], shown["value"], shown["questions"], shown["children"]) == ("success", "hi\n", [], [])
    assert shown["steps"][0]["gates"] == [{"type": "exit_code", "passed": True, "detail": "exited 0"}]


def test_of_two_answers_at_once_one_wins_and_the_other_is_told(project):
    flow = project.steps({"id": "ok", "type": "human", "question": "Ship?"})
    project.flow("run", flow, code=3)
    assert "Give one of: yes, no" in project.flow("answer", 1, "maybe", code=2).stderr
    answers = {reply: project.spawn("answer", 1, reply) for reply in ("yes", "no")}
    (winner, _), (_, loser) = sorted(answers.items(), key=lambda item: item[1].wait())
    assert loser.returncode == 2
    assert f"already answered `{winner}`" in loser.stderr.read()


def test_a_terminal_is_asked_on_the_spot(project):
    flow = project.steps(
        {"id": "size", "type": "human", "question": "Which size?", "choices": ["small", "large"]},
        {"id": "use", "command": "printf %s {{steps.size.output}} > chosen"},
    )
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [FLOW, "run", flow], cwd=project.dir, env=project.env, stdin=theirs, stdout=theirs, stderr=theirs
    ) as runner:
        seen = b""
        for typed, prompts in ((b"huge\n", 1), (b"Large: it is cold\n", 2)):
            while seen.count(b"[small/large") < prompts:
                seen += os.read(ours, 65536)
            os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert runner.returncode == 0
    assert "large" in project.read("chosen")
    assert project.show()["step"]["size"]["output"]["note"] == "it is cold"


def test_a_result_is_the_same_text_in_any_locale(project):
    flow = project.steps({"id": "a", "command": "echo {{who}} é"}, args={"who": "nobody"})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert project.flow("run", flow, "--who", "李", env=ascii_only).stdout == "李 é\n"


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_run_does_not_need_its_standard_streams(project, closed):
    project.run("sh", "-c", f"flow run {project.steps({'id': 'a', 'command': 'cat; echo hi'})} {closed}")
    assert project.show()["value"] == "hi\n"


def test_a_deleted_working_folder_gives_a_message(project):
    script = f"mkdir gone; cd gone; rmdir ../gone; flow run ../{project.steps({'id': 'a', 'command': 'true'})}"
    assert "No such file or directory" in project.run("sh", "-c", script, code=1).stderr
