"""An agent's result says what it changed, and stands for another run only while the workspace holds that."""


def test_artifacts_and_diffs_are_what_each_step_changed(repo):
    script = (
        "once && echo a > early; echo two > app.py; echo x > run.log; ln -sf app.py link; touch ../up; ! once || crash"
    )
    edit = repo.agent("edit", script, cwd="src", recoveryMode="inspect")
    repo.flow("run", repo.chain(edit, repo.agent("more", "echo secret >> .env; rm untracked.txt")))
    assert repo.show()["step"]["edit"]["output"]["artifacts"] == ["app.py", "early", "run.log"]
    step, whole = repo.flow("diff", 1, "edit").stdout, repo.flow("diff", 1)
    assert "--- a/src/app.py\n+++ b/src/app.py\n@@ -1 +1 @@\n-one\n+two" in step
    assert "untracked.txt" not in step
    assert "+two" in whole.stdout and "-mine" in whole.stdout
    assert "hunter2" not in whole.stdout + whole.stderr
    assert repo.json("diff", 1, "more")["files"] == [
        {"path": ".env", "status": "modified", "ignored": True},
        {"path": "untracked.txt", "status": "deleted", "ignored": False},
    ]
    assert "Did you mean `edit`?" in repo.flow("diff", 1, "edti", code=2).stderr


def test_another_runs_result_is_reused_only_while_the_workspace_holds_it(repo):
    gate = {"type": "subprocess_gate", "command": repo.counted("gate", "true")}
    flow = repo.steps(repo.agent("edit", "echo two > src/app.py", verification=gate))
    repo.flow("run", flow)
    repo.flow("run", flow, "--reuse-from", 1)
    assert repo.ran() == ["edit", "gate"]
    repo.write("other.txt", "unrelated\n")
    repo.flow("run", flow, "--reuse-from", 1)
    assert repo.ran()[2:] == ["gate"]
    repo.write("src/app.py", "one\n")
    repo.flow("run", flow, "--reuse-from", 1)
    assert repo.ran()[3:] == ["edit", "gate"]


def test_a_diff_shows_no_secret_that_an_agent_wrote(repo):
    repo.env["DB_PASS"] = "correct-horse"
    repo.flow("run", repo.steps(repo.agent("edit", 'echo "pass=$DB_PASS" > db.ini', secrets=["DB_PASS"])))
    shown = repo.flow("diff", 1)
    assert "+pass=***\n" in shown.stdout and "a secret was written" in shown.stderr
    assert "+pass=***\n" in repo.json("diff", 1, "edit")["patch"]
