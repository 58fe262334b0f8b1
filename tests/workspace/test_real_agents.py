"""Claude Code and Codex, killed in the middle of an edit, recover in each mode."""

import signal

import pytest

from support.model_server import Hang, ModelServer, Run, Say


@pytest.mark.parametrize("mode", ["reset", "inspect", "manual"])
@pytest.mark.parametrize("cli", ["claude", "codex"])
@pytest.mark.thorough("codex-manual", "codex-reset")
def test_an_agent_killed_mid_edit_recovers(repo, cli, mode):
    with ModelServer() as model:
        repo.env |= model.environment(repo.env["HOME"], cli)
        hang = Hang()
        model.script(Run("echo half > src/app.py; rm untracked.txt"), hang, Run("echo rest >> src/app.py"), Say("done"))
        flow = repo.steps({"id": "edit", "type": "agent", "cli": cli, "instruction": "Edit", "recoveryMode": mode})
        runner = repo.spawn("run", flow)
        assert hang.reached.wait(120)
        assert repo.read("src/app.py") == "half\n"
        runner.send_signal(signal.SIGKILL)
        runner.wait()
        if mode == "manual":
            repo.flow("resume", 1, code=3)
            assert "-one\n+half" in repo.question()
            repo.flow("answer", 1, "yes")
        repo.flow("resume", 1)
    kept = mode == "inspect"
    assert repo.read("src/app.py") == ("half\nrest\n" if kept else "one\nrest\n")
    assert repo.read("untracked.txt") == ("" if kept else "mine\n")
    assert not (repo.dir / ".codex").exists() and not (repo.dir / ".claude").exists()
    assert ("echo half" in model.requests[2].text) == kept
    assert repo.show()["step"]["edit"]["output"]["artifacts"] == ["src/app.py"]


def test_the_users_edit_is_not_blamed_on_an_agent_that_a_sandbox_keeps_from_writing(repo):
    def user_saves_a_file(request):
        repo.write("src/app.py", "mine\n")
        return Say("looks fine")

    with ModelServer() as model:
        repo.env |= model.environment(repo.env["HOME"], "codex")
        model.script(Run("touch blocked"), user_saves_a_file)
        repo.flow(
            "run",
            repo.steps({"id": "look", "type": "agent", "cli": "codex", "instruction": "Look", "mode": "read-only"}),
        )
    assert repo.read("src/app.py") == "mine\n"
    assert not (repo.dir / "blocked").exists()
    assert repo.show()["step"]["look"]["output"]["artifacts"] == []


@pytest.mark.parametrize(("cli", "flow"), [("claude", "flows/edit.json"), ("codex", "edit.json")])
def test_nor_is_an_edit_to_the_flow_or_beside_the_globs(repo, cli, flow):
    def user_saves_files(request):
        repo.write(flow, repo.read(flow).replace("Edit", "Mine"))
        repo.write("unstaged.txt", "mine\n")
        return Run("echo two > src/app.py; echo x >> unstaged.txt")

    step = {"id": "edit", "type": "agent", "cli": cli, "instruction": "Edit", "permissions": {"fileGlobs": ["src"]}}
    with ModelServer() as model:
        repo.env |= model.environment(repo.env["HOME"], cli)
        model.script(user_saves_files, Say("done"), user_saves_files, Say("done"))
        repo.flow("run", repo.steps(step, name=flow))
        assert "Mine" in repo.read(flow)
        assert (repo.read("unstaged.txt"), repo.read("src/app.py")) == ("mine\n", "two\n")

        del step["permissions"]
        repo.flow("run", repo.steps(step, name=flow))
        assert "Mine" in repo.read(flow)
