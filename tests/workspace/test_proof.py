"""Checks and approvals hold only for the files that they judged."""

import signal

from sluiceway.steps.workspace.checks import Ledger
from sluiceway.store.runs import open_store
from support.project import eventually

ASK = {"id": "ask", "type": "human", "question": "Ship?"}


def pipeline(repo):
    gate = {"type": "subprocess_gate", "command": repo.counted("gate", "grep -q two src/app.py")}
    return repo.chain(
        repo.shell("fetch", "true"),
        repo.agent("edit", "echo two > src/app.py", verification=gate),
        repo.shell("test", "! grep -q bug src/app.py"),
        repo.shell("notify", "true", once=True),
        ASK,
        repo.shell("ship", f"echo tried >> tries; test ! -e {repo.out}/broken"),
    )


FIRST = ["fetch", "edit", "gate", "test", "notify"]


def test_with_the_files_unchanged_verdicts_are_replayed(repo):
    flow = pipeline(repo)
    repo.flow("run", flow, code=3)
    repo.sh(f"touch src/app.py; echo x > debug.log; echo >> {flow}; git add -A")
    repo.go_on("yes")
    assert repo.ran() == [*FIRST, "ship"]


def test_after_a_change_the_checks_run_again_and_the_approval_is_asked_again_with_the_diff(repo):
    repo.flow("run", pipeline(repo), code=3)
    repo.flow("answer", 1, "yes")
    repo.write("src/app.py", "two\nmore\n")
    assert "the workspace has changed" in (forecast := repo.flow("resume", 1, "--dry-run")).stdout + forecast.stderr
    repo.flow("resume", 1, code=3)
    assert repo.ran() == [*FIRST, "gate", "test"]
    assert " two\n+more" in repo.question()
    assert "+more" in repo.flow("diff", 1, "ask").stdout
    repo.go_on("yes")
    assert repo.ran() == [*FIRST, "gate", "test", "ship"]


def test_a_check_that_no_longer_passes_stops_the_run(repo):
    repo.flow("run", pipeline(repo), code=3)
    repo.write("src/app.py", "two\nbug\n")
    repo.go_on("yes", code=1)
    assert repo.ran() == [*FIRST, "gate", "test"]


def test_a_gate_that_no_longer_passes_does_not_set_the_agent_on_the_users_edit(repo):
    repo.flow("run", pipeline(repo), code=3)
    repo.write("src/app.py", "mine\n")
    repo.go_on("yes", code=1)
    assert (repo.ran(), repo.read("src/app.py")) == ([*FIRST, "gate"], "mine\n")


def test_an_approval_that_was_already_acted_on_expires_too(repo):
    (repo.out / "broken").touch()
    repo.flow("run", pipeline(repo), code=3)
    repo.go_on("yes", code=1)
    repo.write("src/app.py", "two\nfix\n")
    repo.flow("resume", 1, code=3)
    assert "+fix" in repo.question()
    assert repo.ran() == [*FIRST, "ship", "gate", "test"]


def test_a_no_stands(repo):
    repo.flow("run", repo.steps(ASK), code=3)
    repo.write("src/app.py", "changed\n")
    repo.go_on("no", code=None)
    assert repo.show()["questions"] == []


def test_without_agents_a_step_that_wrote_files_is_no_check(repo):
    repo.flow(
        "run", repo.chain(repo.shell("make", "echo made > made"), repo.shell("test", "test -s made"), ASK), code=3
    )
    repo.write("made", "edited\n")
    repo.flow("resume", 1, code=3)
    assert repo.ran() == ["make", "test", "test"]


def test_plain_commands_take_no_snapshot_and_do_not_run_again_after_a_fix(repo):
    repo.flow("run", repo.chain(repo.shell("a", "true"), repo.shell("b", "test -e fixed")), code=1)
    repo.write("fixed", "")
    repo.flow("resume", 1)
    assert repo.ran() == ["a", "b", "b"]
    assert not (repo.home / "private/snapshots.git").exists()


def test_proof_expires_while_a_killed_run_is_down(repo):
    check = repo.shell("test", "cat src/app.py", verification={"type": "output_contains", "value": "one"})
    runner = repo.spawn("run", repo.chain(check, repo.shell("ship", f"touch {repo.out}/shipping; sleep 600")))
    repo.wait_for("shipping")
    store = open_store(repo.home)
    eventually(lambda: Ledger.of(store.history(1)).snapshot)
    store.close()
    runner.send_signal(signal.SIGKILL)
    runner.wait()
    repo.sh("sleep 0.4; echo broken > src/app.py")
    repo.flow("resume", 1, code=1)
    assert repo.ran() == ["test", "ship", "test"]


def test_a_code_flows_gate_is_checked_again(repo):
    repo.agent("edit", "echo two > src/app.py")
    repo.write(
        "fix.py",
        f"""
        from pathlib import Path
        from sluiceway import flow

        @flow(cli="{repo.out}/agent")
        async def fix(f):
            await f.agent("edit", task="Edit").gate(lambda _: "two" in Path("src/app.py").read_text())
            if await f.human("Ship?"):
                await f.run("touch shipped")
        """,
    )
    repo.flow("run", "fix.py", code=3)
    repo.write("src/app.py", "two\nmore\n")
    repo.go_on("yes", code=3)
    repo.write("src/app.py", "broken\n")
    repo.go_on("yes", code=1)
    assert repo.ran() == ["edit"]
    assert not (repo.dir / "shipped").exists()


def test_a_parents_checks_expire_while_its_child_waits_for_a_person(repo):
    repo.steps(ASK, name="child.json")
    gate = {"type": "subprocess_gate", "command": "grep -q two src/app.py"}
    edit = repo.agent("edit", "echo two > src/app.py", verification=gate)
    repo.flow("run", repo.chain(edit, {"id": "release", "type": "dispatch", "flow": "child.json"}), code=3)
    repo.write("src/app.py", "broken\n")
    assert "verification_failed" in repo.flow("resume", 1, code=1).stderr


def test_what_a_child_changes_while_its_parent_is_parked_expires_nothing(repo):
    repo.steps(ASK, repo.shell("bump", "echo 2 > version", dependsOn=["ask"]), name="child.json")
    flow = repo.chain(ASK, {"id": "release", "type": "dispatch", "flow": "child.json"})
    repo.flow("run", flow, code=3)
    repo.go_on("yes", code=3)
    repo.flow("answer", 2, "yes")
    repo.flow("resume", 2)
    repo.flow("resume", 1)
    assert repo.ran() == ["bump"]


def test_the_diff_behind_a_question_keeps_the_agents_edit_after_another_change(repo):
    ask = {"id": "ask", "type": "human", "question": "Ship?"}
    repo.flow("run", repo.chain(repo.agent("edit", "echo two > src/app.py"), ask), code=3)
    repo.write("drift.txt", "x\n")
    repo.flow("resume", 1, code=3)
    assert [file["path"] for file in repo.json("diff", 1, "ask")["files"]] == ["drift.txt", "src/app.py"]
