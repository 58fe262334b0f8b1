"""Input past a stated limit is refused, in little memory and little processor time."""

import json
import re

import pytest

MIB = 2**20
HEAD = "version: 0.1.0\nsteps: [{id: a, type: deterministic, command: touch ran}]\n"


def capped(project, arguments, code, megabytes=400):
    """`ulimit -t` counts processor time, so a busy machine does not fail the test."""
    command = f"ulimit -v {megabytes * 1024}; ulimit -t 20; exec flow {arguments}"
    return project.run("sh", "-c", command, code=code, env={"MALLOC_ARENA_MAX": "1"}).stderr


def bomb(first, link, levels=40):
    return f"x0: &x0 {first}\n" + "".join(f"x{n + 1}: &x{n + 1} {link.replace('@', f'*x{n}')}\n" for n in range(levels))


def step(**keys):
    return json.dumps({"version": "0.1.0", "steps": [{"id": "a", "type": "deterministic", "command": "ls", **keys}]})


FILES = {
    "size": (lambda: HEAD + "#" * 16 * MIB, "16 MiB"),
    "size in wide characters": (lambda: HEAD + "#" + "é" * 8 * MIB, "16 MiB"),
    "lists of aliases": (lambda: HEAD + bomb("[a, a]", "[@, @, @]"), "500,000"),
    "merges": (lambda: HEAD + bomb("{a: b}", "{<<: [@, @, @]}"), "500,000"),
    "aliased text": (lambda: HEAD + bomb("a" * MIB, "[@, @]", 8), "64 MiB"),
    "aliased nesting": (lambda: HEAD + bomb("[a]", "[@]", 200), "100"),
    "nesting": (lambda: HEAD + "x: " + "[" * 15 * MIB, "100"),
    "nesting in JSON": (lambda: '{"x": ' * 2 * MIB, "100"),
    "values": (lambda: HEAD + "x: [" + "1," * 7 * MIB + "]", "500,000"),
    "values in JSON": (lambda: '{"x": [' + "{}," * 5 * MIB + "{}]}", "500,000"),
    "pattern": (lambda: step(verification={"type": "regex_match", "pattern": "(a|b)" * MIB}), "8192"),
    "pattern that swells": (lambda: step(verification={"type": "regex_match", "pattern": r"\pL{999}" * 999}), "RE2"),
    "timeout": (lambda: step(timeoutMs=10**15), "timeoutMs"),
    "gate's timeout": (
        lambda: step(verification={"type": "subprocess_gate", "command": "ls", "timeoutMs": 10**15}),
        "timeoutMs",
    ),
    "duration": (lambda: HEAD + "budget: {wallclock: 36600d}", "100 years"),
    "long duration": (lambda: HEAD + "budget: {wallclock: " + "1s" * 7 * MIB + "}", "duration"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(project, name):
    make, limit = FILES[name]
    (project.dir / "f.yaml").write_text(make())
    said = capped(project, "run f.yaml", 2)
    assert limit in said and len(said) < 10_000
    assert not (project.dir / "ran").exists()


def test_input_with_no_end_is_refused(project):
    project.write("f.yaml", HEAD)
    assert "16 MiB" in capped(project, "run f.yaml --input - < /dev/zero", 2)


@pytest.mark.parametrize("name", ["flows.json", "input.json"])
@pytest.mark.parametrize(("text", "limit"), [(" ", "16 MiB"), ("[", "de(ep|pth)")], ids=["size", "nesting"])
def test_settings_and_input_past_a_limit_are_refused(project, name, text, limit):
    project.write("f.yaml", HEAD)
    project.write("input.json", "{}")
    (project.dir / name).write_text('{"x": ' + text * (16 if text == " " else 15) * MIB)
    assert re.search(limit, capped(project, "run f.yaml --input input.json", 2))


def test_a_command_that_prints_for_ever_fails_its_step(project):
    assert "256 MiB" in capped(project, f"run {project.steps({'id': 'a', 'command': 'yes'})}", 1, megabytes=1000)


@pytest.mark.parametrize(("depth", "said"), [(150, "nested"), (100_000, "must be JSON")])
def test_an_answer_that_is_nested_too_deeply_fails_its_step(project, wrapper, depth, said):
    project.write("answer", "[" * depth + "]" * depth)
    wrapper("cat answer")
    flow = project.steps({"id": "a", "type": "llm", "cli": "./agent", "prompt": "p", "output": {"type": "array"}})
    assert said in capped(project, f"run {flow}", 1)
