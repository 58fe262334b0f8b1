"""The published code flows, end to end, with the real Claude Code and a scripted model."""

from pathlib import Path

import pytest

from support.model_server import Answer, ModelServer, Run, Say

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def model(project):
    with ModelServer() as server:
        project.env |= server.environment(project.env["HOME"], "claude")
        project.write("app.txt", "broken\n")
        project.run("sh", "-c", "git init -qb main && git add . && git commit -qm start")
        yield server


def test_a_ticket_becomes_a_reviewed_commit_once_it_is_approved(project, model):
    model.script(Answer({"title": "Mend the app", "steps": ["Edit app.txt"]}), when="Plan the work")
    model.script(Say("It is done"), Run("echo fixed > app.txt"), Say("Now it is"), when="Resolve this ticket")
    model.script(Answer({"problems": ["No note"]}), Answer({"problems": []}), when="Review the uncommitted")
    model.script(Run("echo why > note.txt"), Say("Noted"), when="- No note")
    ticket = "It's `broken`: $(touch x)"
    asked = project.flow("run", EXAMPLES / "ticket.py", "--ticket", ticket, "--check", "grep fixed app.txt", code=3)
    assert "Commit “Mend the app”?" in asked.stderr
    assert project.show()["step"]["edit"]["attempts"] == 2
    project.flow("answer", 1, "yes", "--by", "maintainer")
    commit = project.flow("resume", 1).stdout.strip()
    shown = project.run("git", "show", "--format=%B", "--name-only", commit).stdout
    assert shown.split("\n\n")[:3] == ["Mend the app", ticket, "Approved-by: maintainer"]
    assert shown.split()[-2:] == ["app.txt", "note.txt"]
    assert project.flow("resume", 1).stdout.strip() == commit


def test_a_review_of_many_files_fails_on_a_bug_and_passes_once_it_is_fixed(project, model):
    project.write("app.txt", "fine\n")
    project.write("new file.txt", "1 / 0\n")
    project.run("git", "add", ".")
    model.otherwise = Answer({"findings": []})
    model.script(Answer({"findings": [{"line": 1, "severity": "bug", "problem": "It divides by 0"}]}), when="1 / 0")
    assert "new file.txt:1: bug: It divides by 0" in project.flow("run", EXAMPLES / "review.py", code=1).stderr
    project.write("new file.txt", "1 / 1\n")
    assert project.flow("run", EXAMPLES / "review.py").stdout == "Nothing to report in 2 files.\n"
