"""`flow run script.py`."""

import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

TASKS = dedent("""
    '''Adds things up.'''
    import dataclasses, os, sys, threading
    from flowing import Flow, task

    def note(word):
        with open("notes", "a") as file:
            file.write(word + " ")

    note("top")

    @dataclasses.dataclass
    class Box:
        n: int

    @task
    def a():
        note("a")
        print("a says hello")
        return Box(1)

    @task(depends_on=[a])
    def b(a):
        note("b")
        if os.environ.get("CRASH"):
            os.kill(os.getpid(), 9)
        return a.n / 1
""")
BROKEN = TASKS.replace("a.n / 1", "a.n / 0")

ENDINGS = {
    "top level": "Flow(b).run()",
    "main guard": "flow = Flow(b)\nif __name__ == '__main__':\n    flow.run()",
    "main function": "def main():\n    Flow(b).run()\nif __name__ == '__main__':\n    sys.exit(main())",
    "never run": "flow = Flow(b)",
    "own thread": "thread = threading.Thread(target=Flow(b).run)\nthread.start()\nthread.join()",
}


def notes(project):
    found = project.read("notes").split()
    project.write("notes", "")
    return found


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_runs_once_and_validating_it_runs_no_task(project, ending):
    project.write("pipeline.py", TASKS + ENDINGS[ending])
    assert "Traceback" not in project.flow("validate", "pipeline.py").stderr
    assert notes(project) == ["top"]
    assert project.json("run", "pipeline.py")["ok"]
    assert notes(project) == ["top", "a", "b"]
    shown = project.show()
    assert (shown["verdict"], shown["value"], list(shown["step"])) == ("success", 1.0, ["a", "b"])


def test_a_failure_exits_1_is_logged_and_is_resumed_after_a_fix(project):
    project.write("pipeline.py", BROKEN + "Flow(b).run()")
    done = project.flow("run", "pipeline.py", code=1)
    assert "ZeroDivisionError" in done.stderr and (done.stdout + done.stderr).count("a says hello") == 1
    assert "a says hello" in project.flow("logs", 1, "a").stdout
    logs = project.flow("logs", 1, "b")
    assert "a.n / 0" in logs.stdout + logs.stderr
    notes(project)
    project.write("pipeline.py", TASKS + "Flow(b).run()\nnote('after')")
    assert "its definition changed" in project.flow("resume", 1, "--dry-run").stdout
    assert notes(project) == ["top"]
    project.flow("resume", 1)
    assert notes(project) == ["top", "b", "after"]
    assert [step["reused"] for step in project.show()["steps"]] == [True, False]


def test_a_killed_run_goes_on_from_its_last_result(project):
    project.write("pipeline.py", TASKS + "flow = Flow(b)")
    project.flow("run", "pipeline.py", env={"CRASH": "1"}, code=-9)
    project.flow("resume", 1)
    assert notes(project) == ["top", "a", "b", "top", "b"]


def test_a_value_set_by_hand_reaches_dependents(project):
    project.write("pipeline.py", BROKEN + "flow = Flow(task(lambda b: b + 1, name='c', depends_on=[b]))")
    project.flow("run", "pipeline.py", code=1)
    project.flow("resume", 1, "--set", "b=4")
    assert project.show()["value"] == 5


def test_a_scripts_own_journal_is_shared_with_python(project):
    script = TASKS + "Flow(b, journal_path='journal.jsonl').run()"
    project.write("pipeline.py", script)
    project.run(sys.executable, "pipeline.py")
    notes(project)
    project.write("pipeline.py", script.replace("/ 1", "/ 2"))
    project.flow("run", "pipeline.py")
    project.run(sys.executable, "pipeline.py")
    assert notes(project) == ["top", "b", "top"]


def test_a_task_that_was_killed_while_it_was_redone_does_not_fall_back_on_its_old_result(project):
    project.write("pipeline.py", TASKS + "Flow(b, journal_path='journal.jsonl').run()")
    project.flow("run", "pipeline.py")
    project.flow("resume", 1, "--from", "b", env={"CRASH": "1"}, code=-9)
    notes(project)
    project.flow("resume", 1)
    assert notes(project) == ["top", "b"]


def test_each_call_of_run_starts_afresh_and_resume_carries_on(project):
    project.write("pipeline.py", BROKEN + "Flow(a).run()\nf = Flow(b)\nf.run()\nf.override(b, 7)\nf.resume()")
    project.flow("run", "pipeline.py")
    assert notes(project) == ["top", "a", "a", "b"]
    shown = project.show()
    assert (list(shown["step"]), shown["value"]) == (["a", "2/a", "2/b"], 7)


def test_one_of_several_flows_is_picked_by_name(project):
    project.write("pipeline.py", TASKS + "short, long = Flow(a), Flow(b)")
    assert "pipeline.py:short" in project.flow("run", "pipeline.py", code=2).stderr
    project.flow("run", "pipeline.py:short")
    assert notes(project) == ["top", "top", "a"]


@pytest.mark.parametrize("ending", ["Flow(b).run(); sys.exit(3)", "Flow(b).run(); raise KeyError('late')"])
def test_a_script_that_fails_after_its_flow_fails_the_run(project, ending):
    project.write("pipeline.py", TASKS + ending)
    assert "the script" in project.flow("run", "pipeline.py", code=1).stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (TASKS + "Flow(task(lambda x: 1, name='c', depends_on=[b])).run()", "'c' depends on 'b'"),
        (TASKS, "Flow(last_task)"),
        ("import flowing\nimport missing_module", "pipeline.py:2"),
        ("import flowing\ndef (", "pipeline.py:2"),
        ("open('notes', 'w').write('a')", "it has no flow"),
    ],
    ids=["wiring", "no flow", "import", "syntax", "other script"],
)
def test_a_mistake_is_refused_with_no_task_run(project, script, message):
    project.write("pipeline.py", script)
    for command in ("validate", "run"):
        assert message in project.flow(command, "pipeline.py", code=2).stderr
    assert "a" not in notes(project)


def test_the_example_does_what_it_says(project):
    shutil.copy(Path(__file__).parents[2] / "examples/pipeline.py", project.dir)
    project.run(sys.executable, "pipeline.py")
    assert "no Markdown" in project.read("words.txt")
    project.write("a.md", "weir lock weir")
    project.flow("run", "pipeline.py")
    assert project.read("words.txt").split() == ["2", "weir", "1", "lock"]
    assert "Wrote" not in project.run(sys.executable, "pipeline.py").stdout
