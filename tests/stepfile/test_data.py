"""What passes from step to step arrives whole, and stays data."""

import json

import pytest

HOSTILE = 'it\'s "quoted" `touch x`\n$(touch x); * \\ {{arg}} é\n\n'


def test_hostile_output_and_arguments_reach_a_command_as_the_same_bytes(project):
    (project.dir / "hostile").write_text(HOSTILE)
    command = """printf %s {{steps.a.output}} '{{steps.a.output}}' "{{ arg }}" '{{.Id}} {{prev}}' > got"""
    flow = project.steps({"id": "b", "command": command}, {"id": "a", "command": "cat hostile"}, args={"arg": None})
    project.flow("run", flow, "--arg", HOSTILE)
    assert project.read("got") == HOSTILE * 3 + "{{.Id}} {{prev}}"
    assert not (project.dir / "x").exists()


def test_bytes_that_are_not_text_pass_through_a_placeholder(project):
    steps = {"id": "a", "command": r"printf '\377\r\n'"}, {"id": "b", "command": "printf %s {{steps.a.output}} > got"}
    project.flow("run", project.steps(*steps))
    assert (project.dir / "got").read_bytes() == b"\xff\r\n"


def test_three_megabytes_arrive_whole_in_a_prompt_and_in_a_command(project, wrapper):
    asked, big = wrapper("echo read"), "".join(f"{n:09}'\n" for n in range(280_000))
    project.write("big", big)
    bound = {"text": {"step": "a", "path": ["stdout"]}}
    flow = project.steps(
        {"id": "a", "command": "cat big"},
        {"id": "placeholder", "command": "printf %s {{steps.a.output}} > one"},
        {"id": "binding", "command": 'cp "$FLOWS_INPUT_FILE" two', "input": bound},
        {"id": "prompt", "type": "llm", "cli": "./agent", "prompt": "<{{steps.a.output}}>"},
    )
    project.flow("run", flow)
    assert project.read("one") == big
    assert json.loads(project.read("two")) == {"text": big}
    assert asked()[0]["instruction"] == f"<{big}>"


def test_a_command_that_needs_a_variable_too_big_to_exist_is_told_of_the_file(project):
    bound = {"text": {"step": "a", "path": ["stdout"]}}
    steps = {"id": "a", "command": "seq 100000"}, {"id": "b", "command": 'echo "$FLOWS_INPUT"', "input": bound}
    assert "FLOWS_INPUT_FILE" in project.flow("run", project.steps(*steps), code=1).stderr


def test_bindings_keep_their_types_and_placeholders_give_text(project, wrapper):
    answer = {"hits": [{"city": "Oslo", "n": 2}], "tagged": {"$": "tuple", "v": [1]}}
    wrapper(f"echo '{json.dumps(answer)}'")
    bound = {"hit": {"step": "find", "path": ["hits", 0]}, "all": {"step": "find"}, "shell": {"step": "red"}}
    flow = project.steps(
        {"id": "find", "type": "llm", "cli": "./agent", "prompt": "find", "output": {"required": ["hits"]}},
        {"id": "red", "command": "printf out; printf err >&2; exit 2", "onNonZero": "record"},
        {"id": "bound", "command": 'printf %s "$FLOWS_INPUT" > bound', "input": bound},
        {
            "id": "text",
            "command": "echo {{steps.find.output.hits.0.city}} {{steps.find.output.hits}} ${FLOWS_INPUT-no}",
        },
    )
    project.flow("run", flow)
    envelope = {"exit_code": 2, "stdout_tail": "out", "stderr_tail": "err"}
    assert json.loads(project.read("bound")) == {"hit": answer["hits"][0], "all": answer, "shell": envelope}
    assert project.show()["value"] == 'Oslo [{"city":"Oslo","n":2}] no\n'


def test_a_value_that_is_not_there_fails_the_step_before_its_command(project):
    steps = {"id": "a", "command": "true"}, {"id": "b", "command": "touch ran {{steps.a.output.nope}}"}
    assert "nothing at ['nope']" in project.flow("run", project.steps(*steps), code=1).stderr
    assert project.show()["step"]["b"]["reason"] == "worker_error"
    assert not (project.dir / "ran").exists()


def test_a_models_json_is_found_in_fences_and_prose_and_asked_for_again_if_cut_off(project, wrapper):
    answers = {
        "fenced": '```json\n{"a": "x"}\n```',
        "prose": 'Here it is:\n{"a": "x"}',
        "inner": '```json\n{"a": "```sh\\nx\\n```"}\n```',
        "cut": '{"a": "x',
    }
    for name, answer in answers.items():
        project.write(name, answer)
    wrapper('if [ "$FLOW_ATTEMPT" = 1 ]; then cat "$FLOW_STEP"; else cat fenced; fi')
    schema = {"type": "object", "required": ["a"]}
    steps = [{"id": name, "type": "llm", "prompt": "p", "output": schema, "maxIterations": 2} for name in answers]
    project.flow("run", project.steps(*steps, cli="./agent"))
    assert {step["id"]: (step["attempts"], step["output"]["a"]) for step in project.show()["steps"]} == {
        "fenced": (1, "x"),
        "prose": (1, "x"),
        "inner": (1, "```sh\nx\n```"),
        "cut": (2, "x"),
    }


FILE = """\
version: 0.1.0
args: {on: no}
steps:
  - id: yes
    type: deterministic
    once: yes
    command: |
      echo {{on}} \\
        two >> got
    verification: {type: subprocess_gate, command: true}
"""


@pytest.mark.parametrize("saved", [FILE.replace("\n", "\r\n"), "\ufeff" + FILE], ids=["crlf", "bom"])
def test_line_ends_and_a_byte_order_mark_change_neither_the_command_nor_its_key(project, saved):
    (project.dir / "f.yaml").write_bytes(saved.encode())
    project.flow("run", "f.yaml")
    project.write("f.yaml", FILE)
    project.flow("run", "f.yaml", "--reuse-from", 1)
    assert (project.dir / "got").read_bytes() == b"no two\n"
    assert project.show(2)["step"]["yes"]["reused"]


@pytest.mark.parametrize("key", ["summary", "output", "session"])
def test_a_key_that_an_agent_left_out_is_not_filled_with_something_else(project, wrapper, key):
    wrapper("""echo '{"ok": true}'""")
    steps = [
        {"id": "a", "type": "agent", "cli": "./agent", "instruction": "i", "output": {"type": "object"}},
        {"id": "b", "command": f"echo {{{{steps.a.output.{key}}}}}"},
    ]
    assert f"nothing at ['{key}']" in project.flow("run", project.steps(*steps), code=1).stderr


def test_echo_does_not_garble_the_backslashes_in_a_value(project):
    text = r'{"path": "C:\\new\tab\c", "lines": "a\nb"}'
    project.write("text", text)
    gate = {"type": "subprocess_gate", "command": 'echo -n "$INPUT" | cmp - text'}
    bound = {"text": {"step": "a", "path": ["stdout"]}}
    flow = project.steps(
        {"id": "a", "command": "cat text", "verification": gate},
        {"id": "placeholder", "command": "IFS=:; echo is {{steps.a.output}} > one"},
        {"id": "binding", "command": 'echo "$FLOWS_INPUT" > two', "input": bound},
    )
    project.flow("run", flow)
    assert project.read("one") == f"is {text}\n"
    assert json.loads(project.read("two")) == {"text": text}
