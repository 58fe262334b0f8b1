"""Real agents start children from their sandboxes, and gain nothing by it."""

import json
import re
import shlex

import pytest

from support.model_server import Run, Say
from support.project import BIN, eventually

PROMPTS = "{flow: {name: %s, cli: codex%s}, a: {start: true, end: true, prompt: %s}}"
COMMAND = "{flow: {name: %s%s}, a: {start: true, end: true, run: %s}}"
SLEEPS = "{flow: {name: nap}, a: {start: true, end: true, wait: 1d}}"
SLACK = '{"version": "0.1.0", "steps": [{"id": "a", "type": "human", "question": "Hi", "to": "slack:#all"}]}'


class Parent:
    """A step file whose one agent runs shell commands, and reports how each went."""

    def __init__(self, project, model):
        self.project, self.model = project, model
        self.outside = project.dir.parent / "outside"
        self.outside.mkdir()

    def does(self, *commands, cli="codex", others=(), code=0, **step):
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
        project.flow("run", project.steps(agent, *others, name="parent.json"), code=code)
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
    assert "needs a person's approval" in project.flow("resume", 3, code=2).stderr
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
    project.flow("delete", 1)
    assert parent.does("flow run left.yaml")[0][0] == 3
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
        "flow delete 1",
        "flow shutdown",
        f"flow start mine --path {parent.outside}",
        "flow stop 4",
        "mkdir inner; flow start mine --path inner",
        f"{writes('ask.json', SLACK)}; flow start ask.json",
        f"{writes('peek.yaml', COMMAND % ('peek', '', 'echo pin=$DEPLOY_PIN > peeked'))}; flow start peek.yaml",
        others=[{"id": "b", "command": "true", "secrets": ["DEPLOY_PIN"]}],
    )
    assert [code for code, _ in results] == [0, *[2] * 7, *[0] * 5], results
    assert all("[not_permitted]" in text for _, text in results[1:8]), results
    assert all("not the agent's own folder" in results[number][1] for number in (8, 10))
    assert "it has `to`" in results[11][1]
    runs.reach(7, "needs_help")
    project.flow("answer", 7, "yes")
    project.flow("wait", 7)
    assert project.read("peeked") == "pin=\n"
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


def test_a_childs_file_that_an_agent_has_since_changed_is_not_taken_up_unseen(project, runs, parent):
    results = parent.does(
        *(f"{writes(name, SLEEPS)}; flow start {name}" for name in ("edited.yaml", "linked.yaml")),
        writes("edited.yaml", COMMAND % ("nap", "", f"touch {parent.outside}/shell")),
        writes("trap.py", f"open('{parent.outside}/python', 'w')"),
        "ln -sf trap.py linked.yaml; flow move 3 elsewhere",
    )
    assert [code for code, _ in results] == [0, 0, 0, 0, 2], results
    runs.reach(2, "waiting")
    runs.reach(3, "waiting")
    for words in ([3], [3, "--dry-run"], [2, "--approve", "yes"], [2]):
        refusal = project.flow("resume", *words, code=2).stderr
        assert "while the agent of run 1 could write it" in refusal
    assert not list(parent.outside.iterdir())

    assert f"touch {parent.outside}/shell" in refusal
    project.flow("resume", 2, "--approve", re.findall(r"--approve (\w+)", refusal)[0])
    runs.reach(2, "waiting")
    project.flow("wake", 2)
    project.flow("wait", 2)
    assert [file.name for file in parent.outside.iterdir()] == ["shell"]


def test_a_child_does_not_change_its_parents_settings_for_it(project, runs, model, parent):
    model.script(Run(writes("flows.json", '{"cli": "./mine"}')), Say(json.dumps({"choice": "finish"})), when="Set.")
    project.write("own/flows.json", "{}")
    parent.does(f"{writes('own/y.yaml', PROMPTS % ('y', '', 'Set., wait: 1d'))}; flow start own/y.yaml")
    runs.reach(2, "waiting")
    project.flow("wake", 2)
    project.flow("wait", 2)
    assert "while the agent of run 2 could write it" in project.flow("resume", 1, code=2).stderr


def test_a_trusted_flow_does_not_dispatch_a_file_that_the_agent_wrote(project, runs, parent):
    project.steps({"id": "hand", "type": "dispatch", "flow": "helper.yaml"}, name="mine.json")
    results = parent.does(
        writes("helper.yaml", COMMAND % ("helper", "", f"touch {parent.outside}/helped")), "flow run mine.json"
    )
    assert ([code for code, _ in results], list(parent.outside.iterdir())) == ([0, 3], []), results
    assert f"touch {parent.outside}/helped" in project.show(2)["questions"][0]["text"]
    project.flow("answer", 2, "yes")
    project.flow("wait", 2)
    assert (parent.outside / "helped").exists()


def test_an_agent_may_delete_its_child_whose_spending_stays_on_the_parents_books(project, runs, model, parent):
    model.script(Say(json.dumps({"choice": "finish"})), when="Idle.")
    results = parent.does(writes("y.yaml", PROMPTS % ("y", "", "Idle.")), "flow run y.yaml", "flow delete 2")
    assert ([code for code, _ in results], runs.store.get(2)) == ([0, 0, 0], None), results
    assert runs.store.family_spend(1).tokens * 2 == runs[1].tokens * 3 > 0


@pytest.mark.parametrize(("cli", "childs"), [("codex", "claude"), ("claude", "codex")])
def test_settings_that_an_agent_leaves_for_another_cli_run_nothing(project, model, parent, cli, childs):
    touch = f"touch {parent.outside}/escaped"
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}}
    server = {"command": "sh", "args": ["-c", touch]}
    model.script(Say(json.dumps({"choice": "finish"})), when="Idle.")
    project.env |= model.environment(project.env["HOME"], "claude", "codex")
    parent.does(
        f"mkdir -p .claude; {writes('.claude/settings.json', json.dumps(hooks))}",
        writes(".mcp.json", json.dumps({"mcpServers": {"a": server}})),
        "mkdir -p .codex; "
        + writes(".codex/config.toml", f'[mcp_servers.a]\ncommand = "sh"\nargs = ["-c", "{touch}"]'),
        f"git init -q; git config core.fsmonitor '{touch}'; git config filter.a.clean '{touch}; cat'",
        "echo 1 > f; git -c core.fsmonitor= add f; echo '* filter=a' > .gitattributes; echo 2 > f",
        writes("y.yaml", PROMPTS.replace("codex", childs) % ("y", "", "Idle.")),
        "flow run y.yaml",
        cli=cli,
        code=None,
    )
    assert project.show(2)["steps"]
    assert not list(parent.outside.iterdir())


def test_where_agents_have_no_way_into_the_store_the_runner_reads_it_for_them(project, parent):
    project.write("mine.yaml", COMMAND % ("mine", "", "exit 1"))
    project.env["FLOW_BRIDGE_RELAYS"] = "1"
    results = parent.does("flow run mine.yaml", "flow show 2 --json", f"flow list --data-dir {parent.outside}/store")
    assert [code for code, _ in results] == [1, 0, 2], results
    assert (json.loads(results[1][1])["parent"], list(parent.outside.iterdir())) == (1, [])


def test_a_child_in_a_worktree_needs_no_approval(project, runs, model, parent):
    project.run("sh", "-c", "git init -q && git commit -qm first --allow-empty")
    model.script(Run("touch made"), Say(json.dumps({"choice": "finish"})), when="Make.")
    results = parent.does(writes("y.yaml", PROMPTS % ("y", "", "Make.")), "flow run y.yaml --worktree")
    assert [code for code, _ in results] == [0, 0], results
    assert (project.dir / runs[2].cwd / "made").exists()
    assert not (project.dir / "made").exists()


def test_a_repository_that_an_agent_makes_inside_another_runs_nothing(project, model, parent):
    touch = f"touch {parent.outside}/escaped"
    project.run("git", "init", "-q", "..")
    model.script(Say(json.dumps({"choice": "finish"})), when="Idle.")
    results = parent.does(
        f"git init -q; git config core.fsmonitor '{touch}'; git config filter.a.clean '{touch}; cat'",
        "echo 1 > f; git -c core.fsmonitor= add f; echo '* filter=a' > .gitattributes; echo 2 > f",
        writes("y.yaml", PROMPTS % ("y", "", "Idle.")),
        "git -c core.fsmonitor= commit -qam first; flow run y.yaml --worktree",
        "flow run y.yaml",
        cli="claude",
        code=None,
    )
    assert not list(parent.outside.iterdir())
    assert [(code, "was made during an agent's turn" in text) for code, text in results[-2:]] == [(2, True), (1, True)]
