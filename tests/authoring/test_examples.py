"""Our own examples, tested as users test theirs."""

import subprocess

from sluiceway.testing import NO_ANSWER, Answer, Says, chooses

CHECK = "grep -q fixed app.txt"
PLAN = {"title": "Fix the app", "steps": ["Edit app.txt"]}
FIXED = Says("Fixed it.", files={"app.txt": "fixed\n"})


def log(flows):
    return subprocess.check_output(["git", "log", "--format=%B"], cwd=flows.dir, env=flows.env, text=True)


def test_fix_shows_the_agent_why_its_claim_was_refused(flows):
    flows.write({"app.txt": "broken\n"})
    flows.agent("edit", "All done!", FIXED)
    run = flows.run("examples/fix.yaml", task="Mend the app", test=f"{CHECK} || (echo still broken; exit 4)")
    assert run.value == 'Fixed it.\n\nChanged ["app.txt"]\n'
    first, second = (call.prompt for call in flows.calls("edit"))
    assert "It now exits 4" in first and "still broken" in second


def test_fix_takes_no_credit_for_tests_that_passed_all_along(flows):
    flows.agent("edit", lambda call: "All done!")
    run = flows.run("examples/fix.yaml", task="Mend the app", test="true")
    assert (run.verdict, run.step("edit").attempts, run.step("summary").attempts) == ("step_failed", 3, 0)


def test_fix_stops_at_its_budget(flows):
    flows.agent("edit", Says(dollars=3), Says(dollars=3))
    run = flows.run("examples/fix.yaml", task="Mend the app", test="false")
    assert (run.verdict, run.dollars) == ("budget_exceeded", 6)


def test_ticket_commits_only_after_a_review_and_an_approval(flows):
    flows.commit({"app.txt": "broken\n"})
    flows.llm("plan", PLAN)
    flows.agent("edit", FIXED, Says("Added a test.", files={"test.txt": ""}))
    flows.agent("review", {"problems": ["It has no test"]}, {"problems": []})
    flows.human("approve", NO_ANSWER, Answer(True, by="maintainer"))
    run = flows.run("examples/ticket.py", ticket="It is broken", check=CHECK)
    assert run.verdict == "needs_human" and "Fix the app" not in log(flows)
    assert "- It has no test" in flows.calls("edit")[1].prompt and "test.txt" in run.questions[0]
    assert flows.resume(run).ok
    assert log(flows).startswith("Fix the app\n\nIt is broken\n\nApproved-by: maintainer")


def test_ticket_does_not_let_its_reviewer_edit(flows):
    flows.commit({"app.txt": "broken\n"})
    flows.llm("plan", PLAN)
    flows.agent("edit", FIXED)
    flows.agent("review", Says({"problems": []}, files={"app.txt": "meddled"}))
    run = flows.run("examples/ticket.py", ticket="It is broken", check=CHECK)
    assert (run.verdict, run.step("review").status) == ("step_failed", "failed")
    assert (flows.dir / "app.txt").read_text() == "fixed\n"


def test_ticket_declines_a_dirty_tree_before_it_spends_anything(flows):
    flows.commit()
    flows.write({"mine.txt": ""})
    assert flows.run("examples/ticket.py", ticket="It is broken").verdict == "declined"


def test_review_reads_each_changed_file_and_fails_on_a_bug(flows):
    flows.commit(dict.fromkeys(["a.py", "b c.py", "same.py"], "old\n"))
    flows.write({"a.py": "fine\n", "b c.py": "1 / 0\n"})
    bug = {"line": 1, "severity": "bug", "problem": "It divides by zero"}
    flows.llm("review", lambda call: {"findings": [bug] if "+1 / 0" in call.prompt else []})
    run = flows.run("examples/review.py")
    assert run.verdict == "step_failed" and "b c.py:1: bug: It divides by zero" in run.message
    assert len(flows.calls("review")) == 2


def test_watch_polls_mends_and_pushes(flows):
    flows.commit({"app.txt": "broken\n"})
    subprocess.run("git init -q --bare ../remote && git remote add origin ../remote && git push -qu origin main",
                   shell=True, cwd=flows.dir, env=flows.env, check=True)  # fmt: skip
    flows.program("gh", "pending\n", "pass\nfail\n", "pass\npass\n")
    flows.program("make", (2, "1 test failed"), "ok")
    flows.agent("mend", chooses("push"), chooses("push", files=FIXED.files))
    run = flows.run("examples/watch.yaml", pr=42)
    assert run.states == ["poll", "poll", "mend", "push", "poll", "green"]
    assert 600 <= run.waited < 601
    assert flows.calls("gh")[0].args[:3] == ["pr", "checks", "42"]
    assert "1 test failed" in flows.calls("mend")[1].prompt and log(flows).startswith("Fix the failing checks")


def test_pipeline_takes_the_branch_that_fits(flows):
    run = flows.run("examples/pipeline.py")
    assert (run.step("count").status, run.step("apologise").status) == ("skipped", "succeeded")
    flows.write({"a.md": "sluice gate sluice"})
    assert flows.run("examples/pipeline.py").ok
    assert (flows.dir / "words.txt").read_text().split() == ["2", "sluice", "1", "gate"]


def test_checks_makes_no_report_of_a_repository_with_a_dead_link(flows):
    flows.commit({"README.md": "[gone](gone.md)"})
    run = flows.run("examples/checks.yaml")
    assert (run.step("links").status, run.step("report").attempts) == ("failed", 0)
