"""What a machine asks of its agent, and what it makes of the answers."""

import json

import pytest

from support.project import alive

REVIEW = """
    flow: {name: review, args: {file: notes.md}}
    draft:
      start: true
      prompt: Write {{file}}.
      transitions:
        - {if: "{{file}} is ready", go: signed_off}
        - {go: dropped}
    signed_off: {end: true}
    dropped: {end: true}
"""


def test_a_state_costs_one_turn_that_gives_the_task_the_choices_and_the_scratchpad(project, agent):
    project.write("m.yaml", REVIEW)
    agent.says('```json\n{"request_id": "req-1", "choice": "signed_off"}\n```')
    project.flow("run", "m.yaml")
    shown, (heard,) = project.show(), agent.heard
    assert shown["end_state"] == "signed_off"
    for part in ("Write notes.md.", "`signed_off`: notes.md is ready", "`keep-working`", shown["scratchpad_path"]):
        assert part in heard
    assert "`finish`" not in heard


def test_a_bad_answer_is_asked_for_again_with_the_reason(project, agent):
    project.write("m.yaml", REVIEW)
    agent.says("All done!").says('{"action": "signed_off"}').chooses("finish").chooses("wait-for-child", child_ids=[])
    agent.chooses("dropped")
    project.flow("run", "m.yaml")
    assert project.show()["end_state"] == "dropped"
    complaints = [heard.partition("not accepted")[2] for heard in agent.heard[1:]]
    reasons = ["must be JSON", '"choice" is a required', '"finish" is not one of', "needs `child_ids`"]
    assert [reason in complaint for reason, complaint in zip(reasons, complaints, strict=True)] == [True] * 4


def test_an_agent_that_never_answers_well_needs_help(project, agent):
    project.write("m.yaml", REVIEW.replace("start: true", "start: true\n      maxIterations: 2"))
    agent.says("Hm.").says("Hm.").chooses("dropped")
    assert "must be JSON" in project.flow("run", "m.yaml", code=3).stderr
    assert [project.show()[key] for key in ("phase", "state", "end_state")] == ["needs_help", "draft", None]
    project.flow("resume", 1)
    assert project.show()["end_state"] == "dropped"


def test_needs_help_waits_for_a_person_each_time(project, agent):
    project.write("m.yaml", REVIEW)
    agent.chooses("needs-help", reason="no password").chooses("needs_help", reason="wrong password").chooses("dropped")
    assert "no password" in project.flow("run", "m.yaml", code=3).stderr
    assert "no password" in project.show()["latest_event"]["detail"]
    assert "wrong password" in project.flow("resume", 1, code=3).stderr
    project.flow("resume", 1)
    assert len(agent.heard) == 3


def test_keep_working_is_capped(project, agent):
    project.write("m.yaml", REVIEW.replace("name: review", "name: review, maxTurns: 2"))
    agent.chooses("keep-working").chooses("keep_working").chooses("keep-working").chooses("dropped")
    assert "maxTurns" in project.flow("run", "m.yaml", code=3).stderr
    assert len(agent.heard) == 2
    project.flow("resume", 1)


def test_gates_hold_the_agent_in_its_state_and_say_what_failed(project, agent):
    project.write(
        "m.yaml",
        """
        flow: {name: m}
        fix:
          start: true
          prompt: Fix it.
          verification: {type: artifact_exists, path: report.md}
          transitions:
            - if: it is fixed
              verification: {type: subprocess_gate, command: "test -f fixed || { echo still broken; exit 1; }"}
              go: shipped
            - {go: abandoned}
        shipped: {end: true}
        abandoned: {end: true}
        """,
    )
    agent.chooses("abandoned").chooses("keep-working", after="touch report.md")
    agent.chooses("shipped").chooses("shipped", after="touch fixed")
    project.flow("run", "m.yaml")
    assert "report.md was not created" in agent.heard[1]
    assert "exited 1: still broken" in agent.heard[3]
    steps = project.show()["step"]
    assert [gate["type"] for gate in steps["fix#1"]["gates"]] == ["json_schema"]
    assert [gate["type"] for gate in steps["fix#1/2"]["gates"]] == ["json_schema", "artifact_exists", "subprocess_gate"]
    assert project.show()["end_state"] == "shipped"


def test_two_edges_to_one_target_are_told_apart(project, agent):
    project.write(
        "m.yaml",
        """
        flow: {name: m}
        look:
          start: true
          transitions:
            - {if: it is far off, wait: 1d, go: finish}
            - {if: it is close, wait: 1ms, go: finish}
        finish: {end: true, prompt: Sum up.}
        """,
    )
    agent.chooses("finish:2").chooses("finish", reason="all is well")
    project.flow("run", "m.yaml")
    assert "`finish:2`: it is close" in agent.heard[0]
    assert "keep-working" not in agent.heard[0]
    assert project.show()["value"] == {"end_state": "finish", "reason": "all is well"}


def test_an_agent_judges_a_commands_result_but_cannot_overrule_its_gates(project, agent):
    project.write(
        "m.yaml",
        """
        flow: {name: m}
        test:
          start: true
          run: echo ran >> log; echo 2 tests failed; exit 1
          transitions:
            - {if: all is well, verification: {type: exit_code}, go: good}
            - {if: something broke, go: bad}
        good: {end: true}
        bad: {end: true}
        """,
    )
    agent.chooses("good").chooses("bad")
    project.flow("run", "m.yaml")
    assert "It exited 1" in agent.heard[0]
    assert "gate exit_code failed: exited 1: 2 tests failed" in agent.heard[1]
    assert (project.show()["end_state"], project.read("log")) == ("bad", "ran\n")


def test_version_2_wants_a_reason(project, agent):
    project.write("m.flow", "flow: {name: m}\na: {start: true, prompt: Go., exit: 5}\n")
    agent.says('{"choice": "finish"}').chooses("finish", reason=" ").chooses("finish")
    project.flow("m.flow", code=5)
    assert len(agent.heard) == 3


def test_a_budget_stops_the_next_turn(project, agent):
    project.write("m.yaml", REVIEW.replace("name: review", "name: review, budget: {tokens: 150}"))
    usage = {"input_tokens": 90, "output_tokens": 10}
    for choice in ("keep-working", "keep-working", "dropped"):
        result = {"protocol": "relayflows-agent-cli-v1-result", "output": {"choice": choice}, "usage": usage}
        agent.says(json.dumps(result))
    project.flow("run", "m.yaml", code=1)
    assert (project.show()["verdict"], len(agent.heard)) == ("budget_exceeded", 2)
    project.flow("resume", 1, "--budget", '{"tokens": 1000}')
    assert project.show()["end_state"] == "dropped"


@pytest.mark.parametrize(("command", "code"), [("check", 2), ("run", 2), ("validate", 0)])
def test_a_missing_agent_is_found_before_anything_runs(project, command, code):
    machine = "a: {start: true, run: touch ran, transitions: [{go: z}]}\nz: {end: true, prompt: Go.}\n"
    project.write("m.yaml", "flow: {name: m, cli: ./absent}\n" + machine)
    assert ("cli_missing" in project.flow(command, "m.yaml", code=code).stderr) == bool(code)
    assert not (project.dir / "ran").exists()


def test_an_agent_never_judges_a_result_from_before_a_person_helped(project, agent):
    project.write(
        "m.yaml",
        """
        flow: {name: m}
        test:
          start: true
          run: grep -q right code
          transitions:
            - {if: it passes, verification: {type: exit_code}, go: good}
            - {if: it fails, go: bad}
        good: {end: true}
        bad: {end: true}
        """,
    )
    project.write("code", "right")
    agent.chooses("needs-help").chooses("good").chooses("bad")
    project.flow("run", "m.yaml", code=3)
    project.write("code", "wrong")
    project.flow("resume", 1)
    assert "It exited 1" in agent.heard[1]
    assert project.show()["end_state"] == "bad"


def test_a_job_that_an_unconfined_agent_starts_is_there_for_a_later_state_and_ends_with_a_stop(project, agent):
    machine = """
        flow: {name: m, mode: yolo}
        launch: {start: true, prompt: Start the job., transitions: [{go: look}]}
        look: {end: true, prompt: Look at the job.}
    """
    agent.chooses("look", after="sleep 600 > /dev/null 2>&1 & echo $! > pid").chooses("needs-help")
    project.flow("run", project.write("m.yaml", machine), code=3)
    assert alive(project.read("pid"))
    project.flow("stop", 1)
    assert not alive(project.read("pid"))
