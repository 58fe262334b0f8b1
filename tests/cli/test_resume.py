"""A fix costs only the work that changed."""

import pytest


def chain(project, b="printf b", c="test -e fixed", **tuning):
    return project.steps(
        {"id": "a", "command": "echo a >> ran; printf a"},
        {"id": "b", "command": f"echo b >> ran; {b}", "dependsOn": ["a"], **tuning},
        {"id": "side", "command": "true", "dependsOn": ["a"]},
        {"id": "c", "command": f"echo c >> ran; {c} && printf {{{{steps.b.output}}}}", "dependsOn": ["side"]},
        name="chain.json",
    )


@pytest.fixture
def failed(project):
    project.flow("run", chain(project), code=1)
    project.write("ran", "")
    project.write("fixed", "")
    return project


def test_an_edit_reruns_that_step_and_what_follows_and_says_why(failed):
    chain(failed, b="printf B")
    assert failed.json("resume", 1)["reran"] == {
        "b": "its definition changed",
        "c": "it comes after b, which ran again",
    }
    assert failed.read("ran") == "b\nc\n"
    assert [step["id"] for step in failed.show()["steps"] if step["reused"]] == ["a", "side"]


def test_tuning_retries_and_timeouts_reruns_nothing(failed):
    chain(failed, maxIterations=5, timeoutMs=99999, transportRetries=3)
    failed.flow("resume", 1)
    assert failed.read("ran") == "c\n"


def test_a_dry_run_says_what_would_run_and_changes_nothing(failed):
    chain(failed, b="printf B")
    before = failed.json("export", 1)
    steps = failed.json("resume", 1, "--dry-run")["steps"]
    assert {step["id"]: step["action"] for step in steps} == {"a": "reuse", "b": "run", "side": "reuse", "c": "run"}
    assert failed.json("export", 1) == before
    assert failed.read("ran") == ""


@pytest.mark.parametrize(
    ("options", "ran", "value"),
    [(["--from", "a"], "abc", "B"), (["--keep", "b"], "c", "b"), (["--set", 'b="planted"'], "c", "planted")],
)
def test_a_person_can_direct_a_step(failed, options, ran, value):
    chain(failed, b="printf B")
    assert failed.json("resume", 1, *options)["value"] == value
    failed.flow("resume", 1)
    assert failed.read("ran").split() == list(ran)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "sid"], "Did you mean `side`?"),
        (["--keep", "c"], "no result to keep"),
        (["--set", "b=text"], "text needs double quotes"),
        (["--set", "b"], "STEP=JSON"),
        (["--from", "b", "--keep", "b"], "only one of"),
        (["--budget", "/run"], "single quotes"),
    ],
)
def test_a_wrong_direction_is_refused_and_changes_nothing(failed, options, message):
    before = failed.json("export", 1)
    assert message in failed.flow("resume", 1, *options, code=2).stderr
    assert failed.json("export", 1) == before


def test_reuse_from_takes_what_is_unchanged(failed):
    flow = chain(failed, b="printf B")
    assert failed.json("run", flow, "--reuse-from", 1)["reuse"] == {
        "fromRunId": 1,
        "reusedSteps": 2,
        "executedSteps": 2,
    }
    assert failed.read("ran") == "b\nc\n"
    assert "reuse_run_not_found" in failed.flow("run", flow, "--reuse-from", 9, code=2).stderr
    other = failed.steps({"id": "a", "command": "true"}, name="other.json")
    assert "reuse_spec_mismatch" in failed.flow("run", other, "--reuse-from", 1, code=2).stderr


def test_a_resume_works_in_the_folder_where_the_run_began(failed):
    failed.run("sh", "-c", "mkdir elsewhere && cd elsewhere && flow resume 1")
    assert failed.read("ran") == "c\n"


def test_a_run_whose_file_is_gone_uses_its_own_copy(failed):
    (failed.dir / "chain.json").unlink()
    assert "flow_file_gone" in failed.flow("resume", 1).stderr


def test_a_finished_once_step_is_not_repeated_unasked(project):
    def flow(before, mail):
        return project.steps(
            {"id": "before", "command": before},
            {"id": "mail", "command": f"echo {mail} >> sent", "once": True, "dependsOn": ["before"]},
        )

    project.flow("run", flow("true", "one"))
    flow("echo changed", "one")
    project.flow("resume", 1)
    flow("echo changed", "two")
    project.flow("resume", 1, code=3)
    assert project.read("sent") == "one\n"


def test_a_time_budget_refuses_the_next_step_and_survives_a_resume(project):
    flow = project.steps(
        {"id": "a", "command": "sleep 0.2"},
        {"id": "b", "command": "touch b", "dependsOn": ["a"]},
        budget={"wallclock": "100ms"},
    )
    assert project.json("run", flow, code=1)["completionReason"] == "budget_exceeded"
    assert project.json("resume", 1, code=1)["completionReason"] == "budget_exceeded"
    assert not (project.dir / "b").exists()
    project.flow("resume", 1, "--budget", '{"wallclock": "1h"}')
    assert project.show()["step"]["a"]["attempts"] == 1
