"""A graph with a journal: what is replayed, what runs again, and what the file survives."""

import ast
import base64
import contextlib
import csv
import dataclasses
import itertools
import json
import linecache
import os
import pickle
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import numpy
import pydantic
import pytest

from flowing import STEP_KEY_VERSION, Flow, StepState, compute_step_key, task
from support.project import eventually

JOURNAL = Path("new/folder/journal.jsonl")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*tasks):
    return Flow(*tasks, journal_path=JOURNAL, fail_fast=False).run()


def ran(*tasks):
    return [name for name, result in run(*tasks).items() if result.attempts]


def chain(first=1, second=2):
    a = task(lambda: first, name="a")
    b = task(lambda a: a * second, name="b", depends_on=[a])
    return task(lambda b: b + 1, name="c", depends_on=[b])


SCRIPT = """
    import os
    from flowing import Flow, task

    def note(name):
        print(name)
        if os.environ.get("CRASH") == name:
            os.kill(os.getpid(), 9)

    @task
    def a():
        note("a")
        return {word for word in {"x", "y", "z"}}

    @task(depends_on=[a])
    def b(a):
        note("b")
        return min(a)

    @task(depends_on=[b])
    def c(b):
        note("c")
        return b * 2

    flow = Flow(c, journal_path="journal.jsonl")
    flow.run()
    print(flow.value(c))
"""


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


def test_a_script_saved_with_a_bom_and_crlf_has_the_same_keys(project):
    path = project.write("pipeline.py", SCRIPT)
    project.run(sys.executable, path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.run(sys.executable, path).stdout == "xx\n"


def declare(path, body):
    Path(path).write_text(text := f"from flowing import task\n@task\ndef a(): return {body}\n")
    exec(compile(text, path, "exec"), scope := {})
    return scope["a"]


def test_a_task_is_keyed_by_the_source_that_it_was_declared_with():
    old, new = declare("edited.py", 1), declare("edited.py", 2)
    assert [run(old)["a"].value, run(new)["a"].value] == [1, 2]
    assert ran(declare("copy.py", 1)) == ran(declare("copy.py", "(2)")) == []


def test_a_helper_whose_file_was_edited_after_its_import_is_not_taken_for_the_new_one():
    Path("helper.py").write_text("def h(): return 2")
    for version in (1, 2):
        exec(compile(f"def h(): return {version}", "helper.py", "exec"), scope := {})
        assert run(task(lambda h=scope["h"]: h(), name="a"))["a"].value == version


def test_a_notebook_cell_that_is_run_again_replays(monkeypatch):
    scope = {"task": task, "seen": {}}

    def cell(number, text):
        name = f"<cell-{number}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), name, "exec"), scope)
        return ran(scope["a"])

    body = "import os\n@task\ndef a():\n    seen['a'] = seen.get('a', 0) + os.getpid()\n    return 1\n"
    assert [cell(1, body), cell(2, f"# Again.\n{body}"), cell(3, body.replace("n 1", "n 2"))] == [["a"], [], ["a"]]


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


def test_a_chain_takes_one_sync_a_task_and_its_replay_takes_none(monkeypatch):
    from sluiceway.store import jsonl

    syncs, sync = [], jsonl._sync
    monkeypatch.setattr(jsonl, "_sync", lambda fd: syncs.append(sync(fd)))
    assert [(run(chain()) and len(syncs)) for _ in range(2)] == [3, 3]


def test_flowings_lines_are_left_in_place_unread_with_one_notice(capsys):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    line = json.dumps({"key": "v1:0", "value": base64.b64encode(pickle.dumps(Payload())).decode()}) + "\n"
    JOURNAL.parent.mkdir(parents=True)
    JOURNAL.write_text(line * 3)
    assert ran(chain()) == ["a", "b", "c"]
    assert capsys.readouterr().err.count("from flowing") == 1
    assert ran(chain()) == [] and JOURNAL.read_text().startswith(line * 3) and not Path("executed").exists()


def test_a_journal_cut_at_any_byte_loses_only_its_tail():
    run(chain())
    whole = JOURNAL.read_bytes()
    for size in {*range(0, len(whole), 7), *range(len(whole) - 3, len(whole))}:
        JOURNAL.write_bytes(whole[:size])
        assert ran(chain()) == ["a", "b", "c"][whole[: size + 1].count(b"\n") :]
        assert ran(chain()) == []


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data + b"\0" * 99, []),
        (lambda data: data + b"\xff\xfe junk", []),
        (lambda data: data + b'{"key": "v1:torn', []),
        (lambda data: data.replace(b",2,[]", b",7,[]"), ["b"]),
        (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"), []),
    ],
)
def test_damage_costs_only_its_own_line_and_does_not_swallow_the_next(damage, expected):
    run(chain())
    JOURNAL.write_bytes(damage(JOURNAL.read_bytes()))
    assert ran(chain()) == expected
    extra = task(lambda: "more", name="extra")
    assert [ran(extra), ran(extra), run(chain())["c"].value] == [["extra"], [], 3]


@pytest.mark.parametrize("content", ["name,age\nann,3\n", '{"sluiceway":99,"records":[]}\n'])
def test_a_file_that_is_no_journal_of_ours_is_refused_and_left_alone(content):
    Path("file").write_text(content)
    with pytest.raises(OSError, match=r"not a journal|newer Sluiceway"):
        Flow(chain(), journal_path="file").run()
    assert Path("file").read_text() == content


def test_a_full_disk_stops_the_run_and_spoils_nothing(project):
    project.write("pipeline.py", SCRIPT)
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)); runpy.run_path('pipeline.py')"
    )
    done = project.run(sys.executable, "-B", "-c", limited, code=1)
    assert done.stdout.split() == ["a", "b"] and "OSError: cannot use the journal" in done.stderr
    assert project.run(sys.executable, "pipeline.py").stdout.split() == ["b", "c", "xx"]


def test_two_processes_on_one_journal_take_turns(project):
    path = project.write("pipeline.py", SCRIPT.replace('note("b")', 'note("b"); input()'))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": project.dir}
    with subprocess.Popen([sys.executable, "-u", path], **pipes) as first, open("log", "w") as log:
        assert [first.stdout.readline(), first.stdout.readline()] == ["a\n", "b\n"]
        with subprocess.Popen([sys.executable, path], stderr=log, **pipes) as second:
            try:
                eventually(lambda: "waiting for another run" in Path("log").read_text())
            finally:
                first.communicate("\n")
            assert second.communicate()[0] == "xx\n"


def test_a_flow_inside_a_task_cannot_wait_for_its_own_journal():
    assert "journal_path of its own" in str(run(task(lambda: run(chain()), name="outer"))["outer"].error)


def test_threads_on_one_journal_take_turns():
    calls = []
    a = task(lambda: calls.append(1), name="a")
    threads = [threading.Thread(target=run, args=(a,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert calls == [1]


def test_a_package_installed_in_any_folder_is_a_library_and_the_code_beside_it_is_not(project):
    project.write("vendor/lib-1.dist-info/RECORD", "lib/__init__.py,,\n")
    script = "import lib, mine, flowing; print(flowing.compute_step_key(flowing.task(lambda: lib.f() + mine.f())))"

    def key(lib, mine):
        project.write("vendor/lib/__init__.py", f"def f(): return {lib}")
        project.write("vendor/mine.py", f"def f(): return {mine}")
        return project.run(sys.executable, "-B", "-c", script, env={"PYTHONPATH": "vendor"}).stdout

    assert key(1, 1) == key(2, 1) != key(2, 2)


@pytest.mark.parametrize("declared", ["lib.t", "flowing.task(lib.f)"])
def test_a_task_whose_body_is_installed_is_still_seen_to_change(project, declared):
    project.write("site-packages/lib/__init__.py", "import flowing, lib.more\nf = lambda: more.N\nt = flowing.task(f)")

    def key(number):
        project.write("site-packages/lib/more.py", f"N = {number}")
        script = f"import lib, flowing; print(flowing.compute_step_key({declared}))"
        return project.run(sys.executable, "-B", "-c", script, env={"PYTHONPATH": "site-packages"}).stdout

    assert key(1) == key(1) != key(2)
