"""Budgets hold across parallel steps, retries, children, resumes and days, in every form."""

import json
import signal
from contextlib import closing

import pytest

from sluiceway.store.runs import open_store
from support.project import eventually

SPENDER = """\
#!/bin/sh
[ "$1" = auth ] && exit 0
echo relayflows-agent-cli-v1; read -r request || exit 0; echo relayflows-agent-cli-v1-execute
echo "$FLOW_STEP" >> "$HOME/calls"
echo '{"protocol": "relayflows-agent-cli-v1-result", "usage": {"input_tokens": 80000, "output_tokens": 0},
       "output": {"choice": "done", "reason": "paid"}}'
"""
"""Each call costs $0.40."""

PAID = {"cli": "./spender", "model": "claude-opus-5"}


@pytest.fixture(autouse=True)
def spender(project):
    project.write("spender", SPENDER, executable=True)


def calls(project):
    return len(project.read("../user/calls").split())


def asks(count, **fields):
    return [{"id": f"ask{number}", "type": "llm", "prompt": "Hi", **PAID, **fields} for number in range(count)]


def test_parallel_steps_stop_at_the_cap_and_the_spend_survives_a_resume(project):
    said = project.flow("run", project.steps(*asks(10), budget="$1/run"), "--agent-capacity", 2, code=1).stderr

    made = calls(project)
    assert made in (3, 4) and "[budget_exceeded]" in said and "--budget" in said
    assert project.json("resume", 1, code=1)["completionReason"] == "budget_exceeded"
    assert calls(project) == made
    assert project.json("resume", 1, "--budget", "$4/run")["spent"]["dollars"] == 4
    assert calls(project) == 10


def test_retries_are_refused_like_any_other_attempt(project):
    flow = project.steps(*asks(1, maxIterations=9, verification={"type": "output_contains", "value": "never"}))

    assert project.json("run", flow, "--budget", '{"tokens": 100000}', code=1)["completionReason"] == "budget_exceeded"
    assert calls(project) == 2


def test_a_code_flow_cannot_catch_its_budget_and_go_on(project):
    project.write(
        "greedy.py",
        """
        from sluiceway import flow

        @flow(cli="./spender", model="claude-opus-5", budget="$1/run")
        async def greedy(f):
            async def ask(number):
                try:
                    await f.llm(f"Hi {number}")
                except Exception:
                    await f.llm("Again")

            await f.map(ask, range(10), limit=2)
        """,
    )

    assert project.json("run", "greedy.py", code=1)["completionReason"] == "budget_exceeded"
    assert calls(project) in (3, 4)
    assert project.json("resume", 1, "--budget", "$5/run")["spent"]["dollars"] == 4


def test_children_draw_on_their_parents_budget_and_go_on_when_it_is_raised(project):
    first, second = asks(2)
    project.steps(first, second | {"dependsOn": ["ask0"]}, name="child.json")
    one, two = ({"id": name, "type": "dispatch", "flow": "./child.json"} for name in ("one", "two"))

    ended = project.json("run", project.steps(one, two | {"dependsOn": ["one"]}, budget="$1/run"), code=1)

    assert (ended["completionReason"], ended["spent"]["dollars"], calls(project)) == ("budget_exceeded", 1.2, 3)
    assert project.json("resume", 1, "--budget", "$2/run")["spent"]["dollars"] == 1.6


def test_a_days_budget_covers_all_runs_of_its_flow_until_midnight(project):
    flow = project.steps(*asks(1), budget="$0.50/day")
    for code in (0, 0, 1):
        project.flow("run", flow, code=code)
    project.flow("run", project.steps(*asks(1), name="other.json", budget="$0.50/day"))
    project.flow("delete", 1)
    assert "$0.8 of $0.5 a day" in project.flow("resume", 3, code=1).stderr

    with closing(open_store(project.home)) as store:
        store.db.execute("UPDATE spending SET at = at - 86400")

    project.flow("resume", 3)


def test_a_machine_that_is_named_for_its_argument_has_one_budget_a_day(project):
    header = {"name": "fix-{{ticket}}", "args": {"ticket": {}}, "budget": "$0.30/day", **PAID}
    work = {"start": True, "prompt": "Fix it.", "transitions": [{"if": "it is fixed", "go": "done"}]}
    project.write("fix.yaml", json.dumps({"flow": header, "work": work, "done": {"end": True}}))

    project.flow("run", "fix.yaml", "--ticket", "A", code=None)
    assert project.json("run", "fix.yaml", "--ticket", "B", code=1)["completionReason"] == "budget_exceeded"
    assert calls(project) == 1


def test_an_interrupted_attempt_is_charged_its_time(project):
    flow = project.steps(
        {"id": "slow", "command": "sleep 0.2; echo >> begun; sleep 600"}, budget={"wallclock": "100ms"}
    )
    runner = project.spawn("run", flow)
    eventually(lambda: project.read("begun"))
    runner.send_signal(signal.SIGINT)
    runner.wait()

    assert project.json("resume", 1, code=1)["completionReason"] == "budget_exceeded"


def test_the_time_of_a_step_that_is_still_running_counts(project):
    slow = {"id": "slow", "command": "touch begun; until [ -e waited ]; do sleep 0.02; done; sleep 1"}
    beside = {"id": "beside", "command": "until [ -e begun ]; do sleep 0.02; done; sleep 0.6; touch waited"}
    then = {"id": "then", "command": "touch ran", "dependsOn": ["beside"]}

    project.flow("run", project.steps(slow, beside, then, budget={"wallclock": "1s"}), code=1)

    assert not (project.dir / "ran").exists()


def test_a_dollar_budget_that_cannot_hold_a_step_says_so(project):
    unnamed = project.steps({"id": "ask", "type": "llm", "prompt": "Hi", "cli": "./spender"}, budget="$1/run")
    assert "[budget_unmetered]" in project.flow("check", unnamed).stderr

    project.write("spender", SPENDER.replace('"usage"', '"unused"'), executable=True)
    said = project.flow("run", project.steps(*asks(2)), "--budget", "$1/run").stderr
    assert "[budget_unmetered] the cost of `claude-opus-5` is not known" in said
