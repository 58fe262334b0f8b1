"""`flow new` and `flow skill`."""

import re
import sys

import pytest
import yaml

from sluiceway import templates
from sluiceway.testing import Says, chooses

BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("form", "kind", "printed"),
    [("steps", "stepfile", "HELLO, WORLD!"), ("code", "code", "Hello, world!"), ("machine", "machine", "done"),
     ("graph", "graph", "6")],
)  # fmt: skip
def test_each_starter_is_in_the_catalog_and_runs_with_no_key(project, form, kind, printed):
    assert project.json("new", form, "null")["name"] == "null"
    assert [(it["name"], it["form"]) for it in project.json("catalog")["flows"]] == [("null", kind)]
    done = project.flow("run", "null")
    assert printed in done.stdout and "WARNING" not in done.stderr


@pytest.mark.parametrize("form", ["steps", "code", "machine"])
def test_each_starter_with_an_agent_sends_back_a_false_claim(flows, form):
    flows.write({(file := f"mine{templates.SUFFIXES[form]}"): templates.starter(form, "mine", "codex")})
    claim = chooses("done") if form == "machine" else Says("Done!")
    flows.agent("edit", claim, claim._replace(files={"proof": ""}))
    flows.human("accept", True)
    run = flows.run(file, task="Prove it.", check="test -e proof")
    assert run.ok and run.step("edit").attempts == 2


def test_new_writes_where_it_is_told_and_replaces_nothing(project):
    project.flow("new", "steps", "deep/er/mine.yml", "--agent", "codex")
    assert "cli: codex" in project.read("deep/er/mine.yml")
    project.write("flows/mine.yaml", "mine")
    refused = {"steps mine": "exists", "code mine": "name_taken", "code a.yaml": ".py", "code json": "hide"}
    for words, said in (refused | {'code a"b': "cannot name", "graph --agent claude": "no agents"}).items():
        assert said in project.flow("new", *words.split(), code=2).stderr
    assert [(file.name, file.read_text()) for file in (project.dir / "flows").iterdir()] == [("mine.yaml", "mine")]


def test_every_snippet_and_command_of_the_skill_works(project):
    skill = project.flow("skill").stdout
    assert yaml.safe_load(skill.split("---\n")[1]).keys() == {"name", "description"}
    blocks = BLOCK.findall(skill)
    assert all(title or language == "console" for language, title, _ in blocks)
    files = [project.write(title, text) for _, title, text in blocks if title]
    assert project.json("validate", *(file for file in files if file.parent.name == "flows"))["diagnostics"] == []
    for command in re.findall(r"^\$ (.*)", skill, re.MULTILINE):
        project.run("sh", "-c", command)
    assert "1 passed" in project.run(sys.executable, "-m", "pytest", "-q").stdout
    commands = re.findall(r"^  (\w+)", project.flow("--help").stdout, re.MULTILINE)
    assert set(re.findall(r"`flow (\w+)", skill)) <= set(commands)


def test_installing_the_skill_keeps_an_edited_copy(project):
    first, second = project.json("skill", "--install")["paths"]
    assert project.read(first) == project.read(second) == project.flow("skill").stdout
    project.flow("skill", "--install")
    project.write(second, "mine")
    assert "--force" in project.flow("skill", "--install", code=2).stderr
    assert project.read(second) == "mine"
    project.flow("skill", "--install", "--force")
    assert project.read(second) == project.read(first)
    assert project.json("skill", "--user")["paths"][0] == f"{project.env['HOME']}/.claude/skills/sluiceway/SKILL.md"
