"""Keys follow the code that really runs, wherever it comes from and whenever its file is edited."""

import ast
import linecache
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from flowing import task
from support.graphs import SCRIPT, ran, run

pytestmark = pytest.mark.usefixtures("in_own_folder")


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


def values(project, script):
    """Each line that a script prints, in a new process."""
    project.write("main.py", "import importlib, pathlib, sys\nfrom flowing import Flow, task\n" + dedent(script))
    return project.run(sys.executable, "-B", "main.py").stdout.splitlines()


SHOW = "def show(): result = Flow(a, journal_path='j').run()['a']; print(result.value, result.cached)\n"


@pytest.mark.parametrize(
    ("body", "shown"),
    [("import numpy; return numpy.ones(1)", "[1.]"), ("from rows import Row; return Row(1)", "Row(n=1)")],
)
def test_a_value_replays_when_only_its_task_imports_its_class(project, body, shown):
    project.write("rows.py", "import dataclasses\n@dataclasses.dataclass\nclass Row: n: int")
    script = f"{SHOW}@task\ndef a(): {body}\nshow()"
    assert values(project, script) + values(project, script) == [f"{shown} False", f"{shown} True"]


def test_a_module_that_was_edited_after_its_import_does_not_lend_its_old_result_to_the_new_text(project):
    project.write("mine.py", "N = 1")
    script = f"{SHOW}@task\ndef a(): import mine; return mine.N\nshow()\n"
    edited = f"{script}show()\npathlib.Path('mine.py').write_text('N = 2')\nshow()"
    assert values(project, edited) == ["1 False", "1 True", "1 False"]
    assert values(project, script) == ["2 False"]


@pytest.mark.parametrize(("folder", "replays"), [("'lib'", True), ("LIB", True), ("'LIB'.lower()", False)])
def test_a_module_from_a_folder_that_the_task_adds_is_seen_to_change(project, folder, replays):
    script = f"{SHOW}LIB = 'lib'\n@task\ndef a(): sys.path.insert(0, {folder}); import mine; return mine.N\nshow()"
    for number, cached in ((1, False), (1, replays), (2, False)):
        project.write("lib/mine.py", f"N = {number}")
        assert values(project, script) == [f"{number} {cached}"]


def test_compiled_and_validated_functions_have_steady_keys(project):
    script = """
        import pydantic, flowing
        from numpy.random import default_rng, rand

        class Row(pydantic.BaseModel):
            n: int = {default}
            _hidden: int = {hidden}

        @pydantic.validate_call
        def read(row: Row):
            return row.n + row._hidden

        rows, unrelated = pydantic.TypeAdapter(list[Row]), {unrelated}
        print(flowing.compute_step_key(task(lambda: (read({{}}), rows, default_rng, rand))))
    """
    edits = [(1, 1, 1), (1, 1, 2), (2, 1, 1), (1, 2, 1)]
    keys = [values(project, script.format(default=a, hidden=b, unrelated=c))[0] for a, b, c in edits]
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize("use", ["kit.part.N", "getattr(kit, 'part').N"])
def test_an_edit_to_a_lazily_imported_submodule_runs_the_task_again(project, use):
    project.write("kit/__init__.py", "")
    script = f"lazy import kit.part\nfrom flowing import Flow, task\nit = task(lambda: print({use}), name='it')\n"
    project.write("lazily.py", script + "Flow(it, journal_path='journal').run()")
    printed = []
    for value in (1, 1, 22):
        project.write("kit/part.py", f"N = {value}")
        printed.append(project.run(sys.executable, "lazily.py").stdout)
    assert printed == ["1\n", "", "22\n"]
