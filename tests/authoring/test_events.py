import json

import pytest

from sluiceway.control.events import holds
from support.model_server import ModelServer, Run, Say

OPENED = {"id": "opened", "executor": "local", "eventType": "issue", "pattern": {"action": "opened"}}
KEYED = OPENED | {"dedupeKeyTemplate": "{{event.type}}:{{payload.issue.number}}"}
LOG = {"id": "log", "command": "echo ran >> log"}


@pytest.fixture(autouse=True)
def executors(project):
    project.write("flows.json", '{"executors": ["local"]}')


def listener(project, name, *triggers, step=LOG, **header):
    return project.steps(step, name=f"flows/{name}.json", triggers=triggers, **header)


def payload(number=1, **more):
    return json.dumps({"action": "opened", "issue": {"number": number, **more}})


def emit(project, text, kind="issue", **options):
    emitted = project.json("emit", kind, "--payload", text, **options)
    return [(run["flow"], run["id"], run["new"]) for run in emitted["runs"]]


def test_matching_flows_start_once_for_each_key_even_after_a_prune(project):
    listener(project, "a", KEYED, KEYED | {"id": "again"})
    listener(project, "b", OPENED)
    listener(project, "c", OPENED | {"pattern": {"action": "closed"}}, OPENED | {"id": "push", "eventType": "push"})
    assert emit(project, payload()) == [("a", 1, True), ("b", 2, True)]
    project.flow("wait", 1, 2)
    project.flow("prune", "--older-than", "0s")
    assert emit(project, payload("1", title="edited")) == [("a", 1, False), ("b", 3, True)]
    assert emit(project, payload(2)) == [("a", 4, True), ("b", 5, True)]
    assert emit(project, payload(), "other") == []
    project.flow("wait", 3, 4, 5)
    assert project.read("log") == "ran\n" * 5


def test_one_event_sent_many_times_at_once_starts_one_run(project):
    listener(project, "a", KEYED)
    senders = [project.spawn("emit", "issue", "--payload", payload(), "--json") for _ in range(5)]
    runs = [json.loads(sender.communicate()[0])["runs"][0] for sender in senders]
    assert sorted((run["id"], run["new"]) for run in runs) == [(1, False)] * 4 + [(1, True)]
    project.flow("wait", 1)
    assert project.read("log") == "ran\n"


def test_the_payload_reaches_commands_as_text(project):
    step = {"id": "log", "command": "printf '%s|' {{issue_title}} {{event_type}} {{other}} {{payload}} > log"}
    args = {"issue_title": None, "event_type": None, "other": "default", "payload": None}
    listener(project, "a", OPENED, step=step, args=args)
    sent = payload(title=(title := "$(touch hacked) '\" {{other}} é"))
    project.flow("emit", "issue", "--payload", "-", stdin=f"\ufeff{sent}\r\n")
    project.flow("wait", 1)
    *words, whole, _ = project.read("log").split("|")
    assert (words, json.loads(whole)) == ([title, "issue", "default"], json.loads(sent))
    assert not (project.dir / "hacked").exists()


def test_a_model_is_shown_the_event_and_no_secret_in_it_is_kept(project):
    with ModelServer() as model:
        project.env |= model.environment(project.env["HOME"], "codex") | {"GITHUB_TOKEN": "ghp_0123456789abcdef"}
        model.script(Say("seen"), when="a crash with")
        listener(project, "a", OPENED, step={"id": "a", "type": "llm", "cli": "codex", "prompt": "?"})
        emit(project, payload(title="a crash with ghp_0123456789abcdef"))
        project.flow("wait", 1)
    assert project.show()["step"]["a"]["output"] == "seen"
    assert "ghp_0123" not in project.flow("export", 1).stdout


def test_a_refused_flow_holds_up_no_other_and_keeps_its_key(project):
    listener(project, "a", KEYED, step=LOG | {"secrets": ["NEEDED"]})
    listener(project, "b", KEYED)
    project.write("flows/broken.yaml", "triggers: [")
    said = project.flow("emit", "issue", "--payload", payload(), code=1).stderr
    assert "secret_missing" in said and "flows/broken.yaml: this file gets no events" in said
    assert emit(project, payload(), env={"NEEDED": "a-value"}) == [("a", 2, True), ("b", 1, False)]
    said = project.flow("emit", "issue", "--payload", '{"action": "opened"}', code=2).stderr
    assert "no `payload.issue.number`" in said
    for bad in ("[1]", "{", "absent.json"):
        assert "REFUSED [input_" in project.flow("emit", "issue", "--payload", bad, code=2).stderr


def test_a_listener_that_an_agent_wrote_waits_for_a_person_once(project, agent_writes):
    agent_writes(name := listener(project, "a", OPENED), project.read(name))
    assert "approval_needed" in project.flow("emit", "issue", "--payload", payload()).stderr
    emit(project, payload())
    project.flow("wait", 2, 3, code=3)
    assert project.read("log") == ""
    project.flow("answer", 2, "yes")
    project.flow("wait", 2)
    emit(project, payload())
    project.flow("wait", 4)
    assert project.read("log") == "ran\n" * 2


def test_a_run_that_a_step_sets_off_is_its_child(project):
    listener(project, "a", OPENED)
    project.flow("run", project.steps({"id": "tell", "command": f"flow emit issue --payload '{payload()}'"}))
    assert project.show(2)["parent"] == 1


def test_a_sandboxed_agent_can_neither_emit_nor_schedule(project, store):
    listener(project, "a", OPENED)
    commands = [f"flow emit issue --payload '{payload()}'", "flow schedule add a --cron @daily", "flow mcp < /dev/null"]
    lines = [f'{hide} {command} 2>&1; echo "@$?"' for command in commands for hide in ("", "env -u FLOW_BRIDGE")]
    script, seen = project.write("script.sh", "\n".join(lines)), []
    with ModelServer() as model:
        project.env |= model.environment(project.env["HOME"], "codex")
        model.script(Run(f"sh {script}"), lambda request: seen.append(request.tool_output) or Say("done"))
        project.flow("run", project.steps({"id": "a", "type": "agent", "cli": "codex", "instruction": "Go."}))
    assert seen[0].count("[not_permitted]") == 4 and seen[0].count("@") == 6 and "@0" not in seen[0], seen[0]
    assert (len(store.select()), store.db.query("SELECT id FROM schedules")) == (1, [])


@pytest.mark.parametrize(
    ("value", "pattern", "expected"),
    [
        ({"a": {"b": 1, "c": 2}, "d": 3}, {"a": {"b": 1.0}}, True),
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, False),
        ({"a": 1}, {"a": True}, False),
        ({"a": [0]}, {"a": [False]}, False),
        ({"a": "1"}, {"a": 1}, False),
        ({}, {"a": None}, False),
        ({"a": None}, {"a": None}, True),
        ({"a": "text"}, {"a": {}}, False),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 1}]}, False),
        ({"a": [{"b": 1}]}, {"a": [{"b": 1}]}, True),
    ],
)
def test_a_pattern_is_a_subset_of_objects_with_exact_arrays(value, pattern, expected):
    assert holds(value, pattern) is expected
