"""A graph with a journal: what is replayed, and what runs again."""

import contextlib
import csv
import dataclasses
import itertools
import os
import sqlite3
import sys
from pathlib import Path

import numpy
import pydantic
import pytest

from flowing import STEP_KEY_VERSION, Flow, StepState, compute_step_key, task
from support.graphs import JOURNAL, SCRIPT, chain, ran, run

pytestmark = pytest.mark.usefixtures("in_own_folder")


def test_a_crash_or_an_edit_costs_only_the_work_that_changed(project):
    def go(script, seed, code=0, **env):
        project.write("pipeline.py", script)
        done = project.run(sys.executable, "-u", "pipeline.py", code=code, env={"PYTHONHASHSEED": str(seed), **env})
        return done.stdout.split()

    assert go(SCRIPT, 1, code=-9, CRASH="b") == ["a", "b"]
    assert go(SCRIPT, 2) == ["b", "c", "xx"]
    assert go(SCRIPT.replace("    @task\n", "    # Words.\n\n    @task(retry=2)\n").replace('"x"', "'x'"), 3) == ["xx"]
    assert go(SCRIPT.replace("min(", "max("), 4) == ["b", "c", "zz"]
    assert go(SCRIPT, 5) == ["xx"]


def test_a_replayed_result_says_so_and_has_its_key():
    c = chain()
    first, second = run(c), run(c)
    assert [(r.cached, r.value) for r in second.values()] == [(True, 1), (True, 2), (True, 3)]
    assert not first["c"].cached and first["c"].step_key == second["c"].step_key
    a = c.depends_on[0].depends_on[0]
    assert first["a"].step_key == compute_step_key(a, []) != compute_step_key(a, ["other"])
    assert first["a"].step_key.startswith(STEP_KEY_VERSION)


def test_keys_chain_even_when_the_value_is_the_same():
    run(chain(0, 2))
    assert ran(chain(0, 3)) == ["b", "c"]


def test_a_renamed_task_replays():
    run(task(lambda: 1, name="old"))
    assert ran(task(lambda: 1, name="new")) == []


def test_captured_data_counts_as_it_stands_when_the_run_starts():
    @dataclasses.dataclass
    class Limits:
        top: int

    config, limits, calls = {"scale": 1}, Limits(5), {"a": 0}

    @task
    def a():
        calls["a"] += 1
        return config["scale"] * limits.top

    assert [run(a)["a"].value, run(a)["a"].value, calls["a"]] == [5, 5, 1]
    config["scale"] = 2
    assert run(a)["a"].value == 10
    limits.top = 6
    assert run(a)["a"].value == 12


def test_arrays_and_models_count_and_come_back_as_they_were():
    def build(numbers, least):
        class Row(pydantic.BaseModel):
            n: int = pydantic.Field(ge=least)

            @pydantic.field_validator("n")
            @classmethod
            def check(cls, n):
                return n

        array = numpy.array(numbers)
        return task(lambda: Row(n=int(array.sum())), name="a")

    assert [ran(build(*edit)) for edit in (([1], 0), ([1], 0), ([2], 0), ([2], 1))] == [["a"], [], ["a"], ["a"]]
    assert run(build([2], 1))["a"].value.model_dump() == {"n": 2}


def test_twins_are_told_apart_by_name_and_keep_their_results():
    a, b, c = (task(lambda: os.urandom(8), name=name) for name in "abc")
    alone = run(a)["a"].value
    together = run(a, b, c)
    assert together["a"].value == alone and len({(r.value) for r in together.values()}) == 3
    assert len({r.step_key for r in together.values()}) == 3
    assert ran(c, b, a) == [] and run(b)["b"].value == together["b"].value


def test_one_twins_success_is_not_replayed_as_the_others():
    Path("ticket").touch()
    a, b = (task(lambda: os.remove("ticket"), name=name) for name in "ab")
    Flow(a, b, max_workers=1, journal_path=JOURNAL).run()
    assert run(a, b)["b"].state is run(b)["b"].state is StepState.FAILED


def test_dependents_follow_the_value_of_a_task_that_is_not_cached():
    a = task(lambda: Path("source").read_text(), name="a", cache=False)
    b = task(lambda a: a.upper(), name="b", depends_on=[a])
    for text, expected in (("x", ["a", "b"]), ("x", ["a"]), ("y", ["a", "b"])):
        Path("source").write_text(text)
        assert ran(b) == expected
    Path("source").unlink()
    assert run(b)["b"].state is StepState.SKIPPED
    Path("source").write_text("x")
    assert ran(b) == ["a"]


def test_a_task_cannot_change_what_another_task_or_its_own_retry_sees():
    twice = {"retry": 1, "retry_backoff_base_ms": 0, "retry_until": lambda _: False}
    a = task(lambda: [1], name="a")
    b = task(lambda a: a.append(2) or a, name="b", depends_on=[a], when=lambda a: a.pop(), **twice)
    results = Flow(
        b, task(lambda a: a, name="c", depends_on=[a]), max_workers=1, fail_fast=False, journal_path=JOURNAL
    ).run()
    assert [results[name].value for name in "abc"] == [[1], [1, 2], [1]]


def test_a_value_that_cannot_be_stored_is_named_passed_on_and_never_trusted(capsys):
    a = task(lambda: {"a": [0, 1, iter(Path("source").read_text())]}, name="a")
    b = task(lambda a: next(a["a"][2]), name="b", depends_on=[a])
    for text in "xy":
        Path("source").write_text(text)
        assert run(b)["b"].value == text
    assert 'result["a"][2] cannot be stored' in capsys.readouterr().err


@pytest.mark.parametrize("make", [lambda text: (c for c in text), lambda text: csv.reader([text]), itertools.cycle])
def test_a_task_that_uses_what_cannot_be_read_always_runs(make):
    def build(text):
        stream = make(text)
        return task(lambda: next(stream)[0], name="a")

    assert [run(build(text))["a"].value for text in "xy"] == ["x", "y"]
    assert "cannot be read" in Flow(build("y"), journal_path=JOURNAL).plan()["a"]


def test_a_connection_does_not_keep_a_task_from_replaying():
    for expected in (["a"], []):
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            assert ran(task(lambda db=db: db.execute("SELECT 1").fetchall(), name="a")) == expected


@pytest.mark.parametrize("inputs", ["data/**/*.txt", ["data"], [Path("data/deep/[1].txt"), "data/deep/2.txt"]])
def test_a_changed_input_reruns_a_task_and_a_touched_one_does_not(inputs):
    Path("data/deep").mkdir(parents=True)
    if inputs == ["data"]:
        Path("data/deep/up").symlink_to("..")
    a = task(lambda: 1, name="a", inputs=inputs)
    for name, text, expected in (("[1]", "x", ["a"]), ("[1]", "x", []), ("[1]", "y", ["a"]), ("2", "", ["a"])):
        Path(f"data/deep/{name}.txt").write_text(text)
        assert ran(a) == expected


def test_the_journal_is_no_input_even_if_a_glob_matches_it():
    a = task(lambda: 1, name="a", inputs="**/*.jsonl", outputs="new")
    assert [ran(a), ran(a), Flow(a, journal_path=JOURNAL).plan()] == [["a"], [], {}]


def test_data_that_many_tasks_hold_is_read_once():
    reads = []

    class Spy(float):
        def __reduce_ex__(self, protocol):
            reads.append(1)
            return float, (1.0,)

    rows = [Spy()] + [0] * 99
    run(*(task(lambda held=(n, rows): len(held), name=f"t{n}") for n in range(10)))
    assert reads == [1]


def test_a_result_works_as_a_dataclass():
    result = run(chain())["c"]
    assert dataclasses.asdict(dataclasses.replace(result, value=4)) == vars(result) | {"value": 4}


def test_an_input_that_does_not_exist_is_pointed_out(capsys):
    run(task(lambda: 1, name="a", inputs=["dta.csv", "*.none"]))
    assert [line for line in capsys.readouterr().err.splitlines() if "warning" in line] == [
        "[flow] warning  a: its input dta.csv does not exist. Check the path in inputs=."
    ]


def test_a_missing_or_changed_output_reruns_a_task():
    def build(text):
        a = task(lambda: Path("out").write_text(text), name="a", outputs=["out"])
        return task(lambda a: Path("out").read_text(), name="b", depends_on=[a])

    assert [ran(build("x")), ran(build("x"))] == [["a", "b"], []]
    Path("out").unlink()
    assert ran(build("x")) == ["a"]
    assert ran(build("y")) == ["a", "b"]
    assert ran(build("x")) == ["a"] and Path("out").read_text() == "x"


def test_a_task_that_did_not_write_its_output_fails():
    assert "did not write report.md" in str(run(task(lambda: 1, name="a", outputs="report.md"))["a"].error)


def test_plan_says_what_would_run_and_why_and_does_nothing():
    def plan(last):
        return Flow(last, journal_path=JOURNAL).plan()

    assert plan(chain()) == {"a": "it has not run", "b": "it comes after a", "c": "it comes after b"}
    assert not JOURNAL.parent.exists()
    run(chain())
    before = JOURNAL.read_bytes()
    assert plan(chain()) == {}
    assert plan(chain(second=3)) == {"b": "its definition changed", "c": "it comes after b"}
    assert JOURNAL.read_bytes() == before
    assert list(Flow(chain()).plan()) == ["a", "b", "c"]
