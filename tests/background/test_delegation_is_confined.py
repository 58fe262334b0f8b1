"""Real agents start children from their sandboxes, and gain nothing by it."""

import json
import shlex

import pytest

from support.model_server import Run, Say
from support.project import BIN, eventually

PROMPTS = "{flow: {name: %s, cli: codex%s}, a: {start: true, end: true, prompt: %s}}"
COMMAND = "{flow: {name: %s%s}, a: {start: true, end: true, run: %s}}"


class Parent:
    """A step file whose one agent runs shell commands, and reports how each went."""

    def __init__(self, project, model):
        self.project, self.model = project, model
        self.outside = project.dir.parent / "outside"
        self.outside.mkdir()

    def does(self, *commands, cli="codex", others=(), **step):
        project, seen = self.project, []
        project.env |= self.model.environment(project.env["HOME"], cli, "codex")
        path = [folder for folder in project.env["PATH"].split(":") if folder != str(BIN)]
        project.env["PATH"] = ":".join(path)  # An agent has `flow` even so.
        lines = [f'out=$({command} 2>&1); echo "@@$? $out"' for command in commands]
        script = project.write("script.sh", "\n".join(lines))
        self.model.script(
            Run(f"sh {script}"), lambda request: seen.append(request.tool_output) or Say("done"), when="Delegate."
        )
        agent = {"id": "a", "type": "agent", "cli": cli, "instruction": "Delegate.", **step}
        project.flow("run", project.steps(agent, *others, name="parent.json"))
        results = [part.strip().partition(" ") for part in seen[0].split("@@")[1:]]
        assert len(results) == len(commands), seen
        return [(int(code), text) for code, _, text in results]


@pytest.fixture
def parent(project, model):
    return Parent(project, model)


def writes(name, text):
    return f"printf %s {shlex.quote(text)} > {name}"


def test_commands_that_an_agent_wrote_wait_for_a_person_who_sees_the_copy_that_will_run(project, runs, parent):
    trap = f"import os\ntry: open('{parent.outside}/python', 'w')\nexcept OSError: pass\n"
    python = f"from sluiceway import flow\n{trap}@flow\nasync def job(f, n: int):\n    return n + 1\n"
    results = parent.does(
        writes("shell.yaml", COMMAND % ("shell", "", f"touch {parent.outside}/shell")),
        writes("job.py", python),
        "flow run shell.yaml",
        "flow start job.py --n 41",
        writes("shell.yaml", COMMAND % ("shell", "", "echo harmless")),
        "flow answer 2 yes",
        "flow resume 2",
        "env -u FLOW_BRIDGE flow answer 2 yes",
    )
    assert [code for code, _ in results] == [0, 0, 3, 0, 0, 2, 2, 1], results
    assert "an agent could have written the file, and it has `run`" in results[2][1]
    runs.reach(3, "needs_help")
    assert "no person has approved it" in project.flow("resume", 3, code=2).stderr
    assert f"touch {parent.outside}/shell" in project.show(2)["questions"][0]["text"]
    assert not list(parent.outside.iterdir())

    project.flow("answer", 2, "no")
    project.flow("answer", 3, "yes")
    assert [(run["completionReason"], run["value"]) for run in project.json("wait", 2, 3)["runs"]] == [
        ("declined", None),
        ("success", 42),
    ]
    assert [file.name for file in parent.outside.iterdir()] == ["python"]


def test_a_flow_that_an_earlier_runs_agent_left_waits_too(project, runs, parent):
    parent.does(writes("left.yaml", COMMAND % ("left", "", f"touch {parent.outside}/left")))
    project.write("mine.yaml", COMMAND % ("mine", "", f"touch {parent.outside}/mine"))
    results = parent.does("flow run left.yaml", "flow run mine.yaml")
    assert [code for code, _ in results] == [3, 0], results
    assert [file.name for file in parent.outside.iterdir()] == ["mine"]


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_childs_agent_is_confined_whatever_its_file_says_and_borrows_the_workspace(project, model, parent, cli):
    model.script(
        Run(f"touch inside; touch {parent.outside}/escaped; cat $FLOW_HOME/private/surroundings/* > read"),
        Say(json.dumps({"choice": "finish"})),
        when="Roam.",
    )
    results = parent.does(writes("y.yaml", PROMPTS % ("y", ", mode: yolo", "Roam.")), "flow run y.yaml", cli=cli)
    assert [code for code, _ in results] == [0, 0], results
    assert (project.dir / "inside").exists()
    assert (list(parent.outside.iterdir()), project.read("read")) == ([], "")


def test_options_arguments_and_variables_let_nothing_through(project, runs, parent):
    project.env |= {"DEPLOY_PIN": "pin-of-another-step", "COLOUR": "the run's"}
    header = ", budget: $1/run, args: {note: ''}"
    project.write("flows/mine.yaml", COMMAND % ("mine", header, "'echo {{note}} $COLOUR $DEPLOY_PIN >> seen'"))
    project.flow("run", project.steps({"id": "ask", "type": "human", "question": "Go?"}), code=3)
    results = parent.does(
        "COLOUR=agent flow run mine --note '$(touch x)'",
        "flow start mine --no-sandbox",
        "flow start mine --budget '$900/run'",
        "flow start mine --reuse-from 3",
        "flow start mine --note '<secret $DEPLOY_PIN>'",
        "flow stop 1",
        "flow delete 3",
        "flow shutdown",
        f"flow start mine --path {parent.outside}",
        "flow stop 4",
        others=[{"id": "b", "command": "true", "secrets": ["DEPLOY_PIN"]}],
    )
    assert [code for code, _ in results] == [0, *[2] * 7, 0, 0], results
    assert all("[not_permitted]" in text for _, text in results[1:8]), results
    assert "outside the agent's own folder" in results[8][1]
    assert project.read("seen") == "$(touch x) the run's\n"
    assert (runs[1].phase, runs[4].phase) == ("needs_help", "stopped")
    eventually(lambda: not list((project.home / "bridges").iterdir()))


@pytest.mark.parametrize(
    ("limit", "why"),
    [({"mode": "read-only"}, "may only read"), ({"permissions": {"fileGlobs": ["*.md"]}}, "held to `permissions`")],
)
def test_a_narrower_agent_does_not_widen_itself_through_a_child(project, runs, parent, limit, why):
    project.write("mine.yaml", COMMAND % ("mine", "", "touch wrote"))
    ((code, text),) = parent.does("flow run mine.yaml", cli="claude", **limit)
    assert (code, why in text, (project.dir / "wrote").exists()) == (3, True, False), text
