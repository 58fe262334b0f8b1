"""The files that are published with the form: the examples, and the schema for editors."""

import json
from pathlib import Path

import jsonschema_rs
import pytest

from sluiceway.forms.documents import parse

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs/step-file.schema.json"


def repository(project, files):
    for name, text in files.items():
        project.write(name, text)
    project.run("sh", "-c", "git init -q && git add . && git commit -qm start")


def test_the_checks_pass_on_a_sound_repository(project):
    repository(project, {"a b.py": "x = 1", "docs/a.md": "[up](../a%20b.py#L1) [web](https://example.com) `[x](y)`"})
    assert "Tracked files: 2" in project.flow("run", ROOT / "examples/checks.yaml").stdout


@pytest.mark.parametrize(
    ("step", "name", "text"),
    [
        ("conflicts", "merged.txt", "<" * 7 + " HEAD\n"),
        ("private-keys", "id.pem", "-" * 5 + "BEGIN OPENSSH PRIVATE KEY"),
        ("syntax", "broken.py", "def f(:"),
        ("links", "index.md", "[gone](gone.md)"),
        ("sizes", "large.txt", "x" * 2000),
    ],
    ids=lambda value: value[:12],
)
def test_each_check_fails_on_its_mistake_and_names_the_file(project, step, name, text):
    repository(project, {name: text})
    assert name in project.flow("run", ROOT / "examples/checks.yaml", "--max-kb", 1, code=1).stderr
    assert [each["id"] for each in project.show()["steps"] if each["status"] == "failed"] == [step]


def test_the_fix_is_accepted_only_when_a_file_changed_and_the_tests_pass(project, wrapper):
    asked = wrapper("case $FLOW_ATTEMPT in 2) echo 41 > answer;; 3) echo 42 > answer;; esac; echo fixed")
    repository(project, {"fix.yaml": (ROOT / "examples/fix.yaml").read_text().replace("cli: claude", "cli: ./agent")})
    done = project.flow("run", "fix.yaml", "--task", "Fix it", "--test", "! grep 41 answer")
    assert done.stdout.split() == ["fixed", "Changed", '["answer"]']
    first, second, third = (request["instruction"] for request in asked())
    assert "No such file" in first
    assert "regex_match" in second
    assert "exited 1: 41" in third
    assert "FLOW_VALUE_1='! grep 41 answer'; " in third


def test_the_published_schema_is_current(project):
    assert project.flow("schema").stdout == SCHEMA.read_text(), f"Run: flow schema > {SCHEMA}"


def test_the_schema_accepts_sound_files_and_marks_mistakes():
    fits = jsonschema_rs.validator_for(json.loads(SCHEMA.read_text())).is_valid

    def flow(step):
        return {"version": "0.1.0", "steps": [{"id": "a", **step}]}

    for path in (ROOT / "examples/checks.yaml", ROOT / "examples/fix.yaml"):
        assert fits(parse(path.read_text(), path).data)
    shell = {"type": "deterministic", "command": "x"}
    assert fits(flow(shell | {"depends_on": [], "verification": {"output_contains": "x"}}))
    assert fits(flow({"slack": {"post": {"channel": "#ops", "text": {"step": "b"}}}}))
    assert not fits(flow(shell | {"verfication": {}}))
    assert not fits(flow(shell | {"verification": {"type": "regex_match"}}))
    assert not fits(flow({"type": "agent", "instruction": "x", "mode": "readonly"}))
    assert not fits(flow({"slack": {"shout": {}}}))
    assert not fits(flow({}))
