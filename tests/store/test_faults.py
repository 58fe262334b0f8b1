"""A store in trouble gives a clear error, and loses no finished step."""

import sqlite3
from contextlib import closing

import pytest

from support.project import FLOW, require


def tamper(project, sql):
    with closing(sqlite3.connect(project.home / "store.db")) as db, db:
        db.execute(sql)


def size(project):
    return sum(path.stat().st_size for path in project.home.glob("store.db*"))


def test_a_full_disk_loses_no_finished_step(project):
    flow = project.steps(
        {"id": "a", "command": "echo a >> ran"},
        {"id": "big", "command": "head -c 2000000 /dev/urandom | base64", "dependsOn": ["a"]},
        {"id": "c", "command": "echo c >> ran", "dependsOn": ["big"]},
    )
    done = project.run("sh", "-c", f"ulimit -f 2048; exec flow run {flow}", code=1)
    assert "FAILED [store_error]" in done.stderr
    assert "space" in done.stderr
    assert project.read("ran") == "a\n"
    project.flow("resume", 1)
    assert project.read("ran") == "a\nc\n"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UPDATE journal SET records = replace(records, 'hello', 'jello')", "is damaged"),
        ("DELETE FROM journal WHERE position % 4294967296 = 2", "is damaged"),
        ("PRAGMA user_version = 99", "newer Sluiceway"),
    ],
)
def test_a_damaged_or_newer_store_runs_nothing(project, sql, message):
    project.flow("run", project.steps({"id": "a", "command": "echo hello; echo a >> ran"}))
    tamper(project, sql)
    for command in ("show", "resume"):
        assert message in project.flow(command, 1, code=1).stderr
    assert project.read("ran") == "a\n"


def test_a_store_that_is_no_database_is_left_as_it_is(project):
    project.home.mkdir()
    (project.home / "store.db").write_text("junk " * 1000)
    assert "It is damaged" in project.flow("list", code=1).stderr
    assert (project.home / "store.db").read_text() == "junk " * 1000


def test_a_read_only_store_is_refused_before_anything_runs(project):
    flow = project.steps({"id": "a", "command": "echo a >> ran"})
    project.flow("run", flow)
    jail = [require("bwrap"), "--dev-bind", "/", "/", "--ro-bind", project.home, project.home]
    assert "FLOW_HOME" in project.run(*jail, FLOW, "run", flow, code=1).stderr
    assert project.read("ran") == "a\n"


def test_the_store_is_private(project):
    project.flow("run", project.steps({"id": "a", "command": "true"}))
    assert project.home.stat().st_mode & 0o077 == (project.home / "store.db").stat().st_mode & 0o077 == 0


def test_sixteen_runs_start_on_an_empty_store_while_it_is_listed(project):
    flow = project.steps(*({"id": f"s{n}", "command": f"echo {n}"} for n in range(8)))
    runners = [project.spawn("run", flow) for _ in range(16)]
    while any(runner.poll() is None for runner in runners):
        project.flow("list")
    assert [runner.returncode for runner in runners] == [0] * 16
    assert [run["verdict"] for run in project.json("list")["runs"]] == ["success"] * 16


@pytest.mark.thorough
def test_a_thousand_passes_store_the_value_that_they_carry_once(project):
    project.write(
        "loop.py",
        """
        import os
        from sluiceway import flow

        @flow
        async def loop(f):
            value = await f.step(lambda: os.urandom(500_000).hex())
            for _ in range(1000):
                value = await f.step(lambda carried: carried, value)
            return len(value)
        """,
    )
    assert project.json("run", "loop.py")["value"] == 1_000_000
    tamper(project, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert size(project) < 2_000_000


def test_the_same_large_output_of_many_commands_is_stored_once(project):
    project.run("sh", "-c", "head -c 750000 /dev/urandom | base64 > big")
    steps = ({"id": f"s{n}", "command": "cat big", "dependsOn": [f"s{n - 1}"] if n else []} for n in range(30))
    assert project.flow("run", project.steps(*steps)).stdout == project.read("big")
    tamper(project, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert size(project) < 5_000_000
