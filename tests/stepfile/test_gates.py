import pytest

LONG = "echo first; head -c 200000 /dev/zero | tr '\\0' ' '; echo last"
SOURCES = [
    {"id": "green", "command": "printf T-42"},
    {"id": "red", "command": "exit 3", "onNonZero": "record"},
]
BOUND = {"input": {"ticket": {"step": "green", "path": ["stdout"]}}}
SCHEMA = {"properties": {"stdout_tail": {"const": "ok"}}}

# The gate, the step's other keys, a command that fails it, one that passes it, and the evidence of the failure.
CASES = {
    "exit": ({"type": "exit_code"}, {}, "echo boom >&2; exit 4", "true", "exited 4: boom"),
    "contains": ({"type": "output_contains", "value": "first"}, {}, "echo FIRST", LONG, "FIRST"),
    "schema": ({"type": "json_schema", "schema": SCHEMA}, {}, "printf no", "printf ok", "/stdout_tail"),
    "regex": ({"type": "regex_match", "pattern": "^FIRST$", "flags": "im"}, {}, "echo a first", LONG, "^FIRST$"),
    "regex-at": (
        {"type": "regex_match", "pattern": "x", "in_output_at": ["stderr_tail"]}, {}, "echo x", "echo x >&2", "/x/",
    ),
    "regex-value": (
        {"type": "regex_match", "pattern": "^{{odd}}$"}, {}, "printf 'aXc  é(x'", "printf %s {{odd}}", "is not in",
    ),
    "few": ({"type": "word_count_bounds", "min": 2, "max": 2}, {}, "echo one", LONG, "1 words"),
    "many": ({"type": "word_count_bounds", "max": 2}, {}, "echo a b c", "true", "3 words"),
    "input": ({"type": "references_input", "input_key": "ticket"}, BOUND, "echo T-4", "echo for T-42.", "T-42"),
    "command": (
        {"type": "subprocess_gate", "command": 'case $INPUT in first*) ;; *) echo "no $INPUT"; exit 5;; esac'},
        {}, "echo other", LONG, "exited 5: no other",
    ),
    "command-value": (
        {"type": "subprocess_gate", "command": 'test "$INPUT" = {{odd}}'}, {}, "true", "printf %s {{odd}}", "exited 1",
    ),
    "command-at": (
        {"type": "subprocess_gate", "command": "test $INPUT = 7", "from_output": ["exit_code"]},
        {"onNonZero": "record"}, "exit 6", "exit 7", "exited 1",
    ),
}  # fmt: skip


def test_each_gate_fails_with_its_evidence_and_has_the_step_itself_tried_again(project):
    steps = [
        {
            "id": name,
            "command": f'if [ "$FLOW_ATTEMPT" = 1 ]; then {bad}; else {good}; fi',
            "verification": gate,
            "maxIterations": 2,
            **keys,
        }
        for name, (gate, keys, bad, good, _) in CASES.items()
    ]
    progress = project.flow("run", project.steps(*SOURCES, *steps, args={"odd": "a.c  é(x"})).stderr
    shown = project.show()["step"]
    for name, (gate, *_, evidence) in CASES.items():
        assert (shown[name]["status"], shown[name]["attempts"]) == ("succeeded", 2), name
        assert (shown[name]["gates"][-1]["type"], shown[name]["gates"][-1]["passed"]) == (gate["type"], True)
        assert any(name in line and evidence in line for line in progress.splitlines()), name


@pytest.mark.parametrize(
    ("keys", "gate", "evidence"),
    [
        ({"verification": {"type": "steps_green", "ids": ["green", "red"]}}, "steps_green", "red exited 3"),
        ({"verification": {"type": "regex_match", "pattern": "", "in_output_at": ["x"]}}, "regex_match", "nothing at"),
        ({"command": "kill -9 $$", "onNonZero": "record"}, "exit_code", "signal"),
        (
            {"verification": [{"type": "subprocess_gate", "command": "sleep 60", "timeoutMs": 50}]},
            "subprocess_gate",
            "timed out",
        ),
    ],
)
def test_a_failed_gate_is_named_and_nothing_after_it_runs(project, keys, gate, evidence):
    after = {"id": "after", "command": "touch after", "dependsOn": ["judged"]}
    done = project.flow("run", project.steps(*SOURCES, {"id": "judged", "command": "true", **keys}, after), code=1)
    verdict = project.show()["step"]["judged"]["gates"][-1]
    assert (verdict["type"], verdict["passed"]) == (gate, False)
    assert evidence in verdict["detail"]
    assert gate in done.stderr
    assert not (project.dir / "after").exists()


def test_steps_green_waits_for_the_steps_that_it_names(project):
    gated = {"id": "gated", "command": "cat made", "verification": {"type": "steps_green", "ids": ["slow"]}}
    project.flow("run", project.steps(gated, {"id": "slow", "command": "sleep 0.2; touch made"}))


def test_an_agent_that_says_done_and_wrote_nothing_fails_by_name(project, wrapper):
    wrapper("echo done")
    project.write("report.md", "from before")
    gate = {"type": "artifact_exists", "path": "report.md"}
    edit = {"id": "edit", "type": "agent", "instruction": "Write report.md", "verification": gate}
    after = {"id": "after", "command": "touch after", "dependsOn": ["edit"]}
    assert "artifact_exists" in project.flow("run", project.steps(edit, after, cli="./agent"), code=1).stderr
    assert not (project.dir / "after").exists()


def test_an_agent_is_told_which_gate_failed_and_why(project, wrapper):
    asked = wrapper('[ "$FLOW_ATTEMPT" = 1 ] || echo new > report.md; echo done')
    gates = [{"type": "output_contains", "value": "done"}, {"type": "artifact_exists", "path": "./report.md"}]
    edit = {"id": "edit", "type": "agent", "instruction": "Write it", "verification": gates, "maxIterations": 2}
    project.flow("run", project.steps(edit, cli="./agent"))
    first, second = (request["instruction"] for request in asked())
    assert "artifact_exists" not in first
    assert "artifact_exists" in second
    assert "report.md was not created" in second


def test_a_value_that_comes_out_empty_proves_nothing(project):
    gate = {"type": "output_contains", "value": "{{steps.a.output}}"}
    flow = project.steps({"id": "a", "command": "true"}, {"id": "b", "command": "echo hi", "verification": gate})
    assert "{{steps.a.output}} is empty" in project.flow("run", flow, code=1).stderr


def test_evidence_shows_the_newline_that_a_pattern_did_not_allow_for(project):
    flow = project.steps({"id": "a", "command": "echo 12", "verification": {"type": "regex_match", "pattern": "2$"}})
    assert r'which is "12\n"' in project.flow("run", flow, code=1).stderr


@pytest.mark.parametrize(
    ("schema", "right"),
    [({"type": "object", "requried": ["a"]}, "required"), ({"properties": {"a": {"minlength": 1}}}, "minLength")],
)
def test_a_misspelt_keyword_is_refused_and_not_passed_over(project, schema, right):
    flow = project.steps({"id": "a", "type": "llm", "prompt": "p", "output": schema})
    assert f"Write `{right}`" in project.flow("validate", flow, code=2).stderr


def test_names_and_annotations_in_a_schema_are_no_keywords(project):
    schema = {"x-items": 1, "nullable": True, "properties": {"item": {"const": {"types": 1}}}}
    assert not project.flow(
        "validate", project.steps({"id": "a", "type": "llm", "prompt": "p", "output": schema})
    ).stderr


def test_a_gate_whose_program_is_missing_is_warned_of_before_an_attempt_is_spent(project):
    flow = project.steps(
        {"id": "a", "command": "true", "verification": {"type": "subprocess_gate", "command": "pytst"}}
    )
    assert "`pytst` is not on PATH" in project.flow("check", flow).stderr
