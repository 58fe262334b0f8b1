import json

import pytest


def meet(me, other):
    """A command that ends only if the other step runs at the same time."""
    return {"id": me, "command": f"touch {me}; until [ -e {other} ]; do sleep 0.01; done", "timeoutMs": 60_000}


def test_ready_steps_start_together_and_order_in_the_file_implies_nothing(project):
    last = {"id": "last", "command": "ls a b", "dependsOn": ["a", "b"]}
    assert project.json("run", project.steps(last, meet("a", "b"), meet("b", "a")))["completedSteps"] == 3


@pytest.mark.parametrize("limits", [{"timeoutMs": 50, "lease_ms": 900_000}, {"timeoutMs": 900_000, "lease_ms": 50}])
def test_the_smaller_time_limit_ends_a_command_for_good(project, limits):
    step = {"id": "a", "command": "sleep 600", "onNonZero": "record", "maxIterations": 3, **limits}
    project.flow("run", project.steps(step), code=1)
    shown = project.show()["step"]["a"]
    assert (shown["reason"], shown["attempts"]) == ("timeout", 1)


def test_editing_a_step_reruns_it_and_what_follows_but_tuning_one_does_not(project):
    def flow(b, **tuning):
        return project.steps(
            {"id": "a", "command": "echo a >> ran", **tuning},
            {"id": "b", "command": f"echo b >> ran; echo {b}", "dependsOn": ["a"]},
            {"id": "c", "command": "echo c >> ran; test {{steps.b.output}} = 'good\n'"},
        )

    project.flow("run", flow("bad"), code=1)
    flow("good", maxIterations=2, timeoutMs=90_000, retry={"initial_backoff_ms": 1})
    assert "its definition changed" in project.flow("resume", 1, "--dry-run").stdout
    assert "its definition changed" in project.flow("resume", 1).stderr
    assert project.read("ran").split() == ["a", "b", "c", "b", "c"]


def test_commands_run_where_the_run_was_started_or_in_a_cwd_inside_it(project):
    project.write("pkg/api/here", "")
    gate = {"type": "subprocess_gate", "command": "test -e here"}
    steps = (
        {"id": "a", "command": "test -d pkg"},
        {"id": "b", "command": "ls here", "cwd": "pkg/api", "verification": gate},
    )
    project.flow("run", project.steps(*steps, name="flows/f.json"))


def test_a_cwd_that_a_link_leads_out_of_the_run_is_refused_or_fails(project):
    step = {"id": "b", "command": "touch escaped", "cwd": "out", "dependsOn": ["a"]}
    flow = project.steps({"id": "a", "command": "ln -s .. out"}, step)
    assert "outside the run's folder" in project.flow("run", flow, code=1).stderr
    assert "outside the run's folder" in project.flow("run", flow, code=2).stderr
    assert not (project.dir.parent / "escaped").exists()


def test_a_secret_must_be_set_and_is_never_stored(project):
    flow = project.steps({"id": "a", "command": 'echo "$TOKEN" | tee got', "secrets": ["TOKEN"]})
    assert "TOKEN" in project.flow("run", flow, code=2).stderr
    done = project.flow("run", flow, env={"TOKEN": "hunter2-hunter2"})
    assert project.read("got") == "hunter2-hunter2\n"
    assert "hunter2" not in done.stdout + done.stderr
    assert not [path for path in project.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_no_skips_what_needs_it_and_a_choice_is_passed_on(project):
    flow = project.steps(
        {"id": "build", "command": "printf 2.4"},
        {"id": "ship", "type": "human", "question": "Ship {{steps.build.output}}?"},
        {"id": "deploy", "command": "printf 1; touch deployed", "dependsOn": ["ship"]},
        {"id": "announce", "command": "touch announced {{steps.deploy.output}}"},
        {"id": "tone", "type": "human", "question": "Tone?", "choices": ["dry", "warm"]},
        {"id": "note", "command": "echo {{steps.tone.output}} > note"},
    )
    project.flow("run", flow, code=3)
    questions = {question["text"]: question["id"] for question in project.show()["questions"]}
    project.flow("answer", 1, questions["Ship 2.4?"], "no")
    project.flow("answer", 1, questions["Tone?"], "warm")
    project.flow("resume", 1)
    shown = project.show()
    assert (shown["verdict"], shown["step"]["announce"]["status"]) == ("declined", "skipped")
    assert (project.read("note"), (project.dir / "deployed").exists()) == ("warm\n", False)


def test_a_child_gets_values_placeholders_and_bindings_and_gives_its_last_output(project):
    step = {"id": "say", "command": "printf '%s|' {{a}} {{b}} {{c}}"}
    project.steps(step, name="flows/child.json", args={"a": None, "b": None, "c": None})
    project.write(
        "flows/parent.yaml",
        """
        version: 0.1.0
        steps:
          - {id: x, type: deterministic, command: printf hi}
          - id: child
            type: dispatch
            flow: child.json
            input: {a: 1.10, b: "<{{steps.x.output}}>", c: {step: x, path: [exit_code]}}
        """,
    )
    project.flow("run", "flows/parent.yaml")
    assert project.show()["value"] == "1.10|<hi>|0|"


def test_a_helper_takes_earlier_outputs_and_memory_reaches_a_later_step(project):
    learn = {"question": "Which parser?", "chosen": {"step": "pick", "path": ["stdout"]}, "reasoning": "{{why}}"}
    memory = {"scope": "script", "query": "parser"}
    flow = project.steps(
        {"id": "pick", "command": "printf libyaml"},
        {"id": "note", "memory": {"learn": learn}},
        {"id": "use", "command": 'echo "$RELAYFLOW_MEMORY"', "memory": memory, "dependsOn": ["note"]},
        args={"why": "speed"},
    )
    project.flow("run", flow)
    [note] = json.loads(project.show()["value"])
    assert (note["chosen"], note["reasoning"]) == ("libyaml", "speed")


def test_agents_that_share_a_surface_take_turns(project, wrapper):
    wrapper('mkdir "$HOME/held" || exit 1; sleep 0.2; rmdir "$HOME/held"; echo done')
    shared = {"type": "agent", "instruction": "go", "mode": "read-only", "surfaces": {"external": ["/tracker"]}}
    project.flow("run", project.steps(*({"id": name, **shared} for name in "abc"), cli="./agent"))


def test_check_reports_gates_and_who_answers_each_step(project, wrapper):
    for name in ("bin/project", "flows/named", "flows/own"):
        wrapper("echo spent > spent", name)
    project.write("flows.json", '{"cli": "./bin/project"}')
    flow = project.steps(
        {"id": "a", "command": "true", "verification": {"type": "output_contains", "value": "x"}},
        {"id": "b", "type": "llm", "prompt": "p", "output": {"type": "object"}},
        {"id": "c", "type": "agent", "instruction": "p", "agent": "writer"},
        {"id": "d", "type": "agent", "instruction": "p", "agent": "writer", "cli": "./own", "model": "m2"},
        name="flows/f.json",
        agents={"writer": {"cli": "./named", "model": "m1"}},
    )
    report = project.json("check", flow)
    assert {gate["stepId"]: gate["checks"] for gate in report["gates"]} == {
        "a": ["exit_code", "output_contains"],
        "b": ["json_schema"],
    }
    assert report["resolutions"] == [
        {"stepId": "b", "cli": "./bin/project", "source": "project"},
        {"stepId": "c", "cli": "./named", "source": "named", "model": "m1"},
        {"stepId": "d", "cli": "./own", "source": "step", "model": "m2"},
    ]
    assert not project.read("spent")


def test_what_this_machine_lacks_is_refused_by_line_before_anything_runs(project):
    project.write("flows.json", '{"models": ["small"]}')
    project.write(
        "f.yaml",
        """
        version: 0.1.0
        triggers: [{id: t, executor: worker}]
        steps:
          - {id: a, type: deterministic, command: touch ran}
          - {id: b, type: deterministic, command: ./absent.sh now}
          - {id: c, type: deterministic, command: ./made-by-a.sh, dependsOn: [a]}
          - {id: d, type: deterministic, command: no-such-tool-here -v}
          - {id: e, type: llm, prompt: p}
          - {id: f, type: llm, prompt: p, cli: ./absent}
          - {id: g, type: llm, prompt: p, cli: claude, model: large}
          - {id: h, mcp: {tracker: {search: {}}}}
          - {id: i, type: dispatch, flow: absent.yaml}
          - {id: j, type: human, question: q, to: "slack:#ops"}
          - {id: k, type: deterministic, command: ls, secrets: [UNSET]}
        """,
    )
    project.flow("validate", "f.yaml")
    project.flow("run", "f.yaml", code=2)
    found = project.json("check", "f.yaml", code=2)["diagnostics"]
    assert sorted((each["line"], each["severity"], each["kind"]) for each in found) == [
        (2, "refusal", "no_executor"),
        (5, "refusal", "command_missing"),
        (6, "warning", "command_missing"),
        (7, "warning", "command_unresolved"),
        (8, "refusal", "cli_unresolved"),
        (9, "refusal", "cli_missing"),
        (10, "refusal", "model_unknown"),
        (11, "refusal", "mcp_undeclared_server"),
        (12, "refusal", "flow_missing"),
        (13, "refusal", "helper_slack.credential_missing"),
        (14, "refusal", "secret_missing"),
    ]
    assert not (project.dir / "ran").exists()


def test_validating_imports_nothing_that_runs_steps(project):
    flow = project.steps(
        {"id": "a", "command": "true"}, {"id": "b", "type": "agent", "instruction": "{{steps.a.output}}"}
    )
    imported = project.flow("validate", flow, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "sluiceway.forms.documents" in modules
    assert not modules & {"sluiceway.kernel.loop", "sluiceway.steps.shell", "sqlite3", "yaml", "subprocess"}


@pytest.mark.parametrize("edit", [{"thinking": "high"}, {"fast": True}, {"mode": "yolo"}, {"model": "other"}], ids=str)
def test_an_agent_that_is_to_work_in_another_way_runs_again(project, wrapper, edit):
    asked, step = wrapper("echo done"), {"id": "a", "type": "agent", "cli": "./agent", "instruction": "i"}
    project.flow("run", project.steps(step))
    project.steps(step | edit)
    assert "its definition changed" in project.flow("resume", 1).stderr
    assert len(asked()) == 2


@pytest.mark.parametrize("indent", [None, 2])
def test_a_wrappers_transcript_has_its_answer_and_not_the_envelope(project, wrapper, indent):
    project.write(
        "answer", json.dumps({"output": "hello", "protocol": "relayflows-agent-cli-v1-result"}, indent=indent)
    )
    wrapper("cat answer")
    project.flow("run", project.steps({"id": "a", "type": "llm", "cli": "./agent", "prompt": "p"}))
    assert project.flow("logs", 1, "a").stdout == "hello\n"


def test_an_argument_that_an_edit_adds_takes_its_default_or_is_asked_for(project):
    project.flow("run", project.steps({"id": "a", "command": "false"}), code=1)
    project.steps({"id": "a", "command": "echo {{name}}"}, args={"name": None})
    assert "--name and `--reuse-from 1`" in project.flow("resume", 1, code=2).stderr
    project.steps({"id": "a", "command": "echo {{name}}"}, args={"name": "Ada"})
    assert project.flow("resume", 1).stdout == "Ada\n"


def test_no_line_of_a_long_secret_is_stored(project):
    key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END KEY-----\n"
    step = {"id": "a", "command": "echo $KEY; printenv KEY | sed s/^/log:/", "secrets": ["KEY"]}
    assert "log:***" in project.flow("run", project.steps(step), env={"KEY": key}).stdout
    assert not any(b"MIIEvQ" in file.read_bytes() for file in project.home.glob("store.db*"))
