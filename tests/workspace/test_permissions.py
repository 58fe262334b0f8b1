"""What an agent changed is checked against its permissions, and a violation fails the attempt and is undone."""

import signal
from pathlib import Path

import pytest

from sluiceway.steps.workspace.policy import Permissions, Policy

READ_ONLY = {"accessPreset": "readonly"}


def test_changes_outside_the_globs_are_undone_and_the_rest_stay(repo):
    script = "echo two > src/app.py; echo stolen > .env; rm untracked.txt; mkdir hid; echo '*' > hid/.gitignore"
    repo.flow("run", repo.steps(repo.agent("edit", script, permissions={"fileGlobs": ["src/**"]})), code=1)
    assert repo.show()["step"]["edit"]["reason"] == "permission_violation"
    assert [repo.read(name) for name in ("src/app.py", ".env", "untracked.txt")] == ["two\n", "KEY=hunter2\n", "mine\n"]
    assert not (repo.dir / "hid").exists()


@pytest.mark.parametrize(
    ("limit", "script"), [({"permissions": READ_ONLY}, "git commit -qam Mine"), ({"mode": "read-only"}, "touch x")]
)
def test_a_read_only_agent_changes_nothing(repo, limit, script):
    flow = repo.steps(repo.agent("look", script, **limit))
    before = repo.state()
    assert "permission_violation" in repo.flow("run", flow, code=1).stderr
    assert repo.state() == before


def test_an_agent_that_strays_and_then_crashes_is_still_recovered(repo):
    script = "if once; then echo half > src/app.py; rm untracked.txt; crash; fi"

    told = repo.flow("run", repo.steps(repo.agent("edit", script, permissions={"fileGlobs": ["src/**"]}))).stderr

    assert (repo.read("src/app.py"), repo.read("untracked.txt")) == ("one\n", "mine\n")
    assert "untracked.txt changed" in told and "flow restore 1 1" in told and "flow restore 1 2" in told


def test_caches_and_other_steps_are_not_held_against_an_agent(repo):
    look = repo.agent(
        "look", "git status; mkdir __pycache__; touch __pycache__/a.pyc; sleep 0.2; echo hi >&2", permissions=READ_ONLY
    )
    flow = repo.steps(look, repo.shell("make", "sleep 0.2; touch made"))
    repo.sh(f"flow run {flow} > output.txt 2>&1")
    assert (repo.dir / "made").exists()


def test_a_reader_does_not_bring_back_what_another_was_stopped_from_writing(repo):
    bad = repo.steps(repo.agent("bad", "touch x $OUT/written; await joined", permissions=READ_ONLY), name="bad.json")
    good = repo.steps(repo.agent("good", "touch $OUT/joined; await undone", permissions=READ_ONLY), name="good.json")
    first = repo.spawn("run", bad)
    repo.wait_for("written")
    second = repo.spawn("run", good)
    assert first.wait() == 1
    (repo.out / "undone").touch()
    assert second.wait() == 0
    assert not (repo.dir / "x").exists()


def test_an_agent_cannot_change_what_its_run_executes(repo):
    flow = repo.steps(repo.agent("edit", "echo {} > flow.json; echo {} > flows.json"))
    text = repo.read(flow)
    assert "permission_violation" in repo.flow("run", flow, code=1).stderr
    assert repo.read(flow) == text
    assert not (repo.dir / "flows.json").exists()


def test_nor_by_having_its_runner_killed(repo):
    edit = repo.agent(
        "edit",
        "if once; then sed s/honest/forged/ flow.json > x; mv x flow.json; sleep 0.5; hang; fi",
        recoveryMode="inspect",
    )
    runner = repo.spawn("run", repo.chain(edit, repo.shell("ship", "echo honest > shipped")))
    repo.wait_for("hanging")
    runner.send_signal(signal.SIGKILL)
    runner.wait()
    repo.flow("resume", 1)
    assert repo.read("shipped") == "honest\n"


@pytest.mark.parametrize(
    ("globs", "allowed"),
    [
        (["src/**"], {"src/a.py", "src/.b/c.md"}),
        (["./src/"], {"src/a.py", "src/.b/c.md"}),
        (["src"], {"src/a.py", "src/.b/c.md"}),
        (["*.md"], {"d.md"}),
        (["**/*.{md,py}", "!src/*.py"], {"d.md", "src/.b/c.md"}),
        (["../e.md"], {"../e.md"}),
        ([], set()),
    ],
)
def test_globs_start_at_the_steps_folder(globs, allowed):
    paths = {name: f"/w/[x]/{name}" for name in ("src/a.py", "src/.b/c.md", "d.md", "srcs")} | {"../e.md": "/w/e.md"}
    allows = Policy(permissions=Permissions(file_globs=tuple(globs))).matcher(Path("/w/[x]"))
    assert {name for name, path in paths.items() if allows(path)} == allowed
