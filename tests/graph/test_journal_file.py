"""The file at `journal_path`: what it survives, and who may write to it."""

import base64
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from flowing import Flow, task
from sluiceway.store import jsonl
from support.graphs import JOURNAL, SCRIPT, chain, ran, run
from support.project import eventually

pytestmark = pytest.mark.usefixtures("in_own_folder")


def test_a_chain_takes_one_sync_a_task_and_its_replay_takes_none(monkeypatch):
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


KILLED_AT_A_WRITE = """
    import itertools, os, sys
    from flowing import Flow, task

    def step(n, **before):
        os.write(1, b"%d " % n)
        return n + sum(before.values())

    def fatal_write(fd, data, at, write=os.pwrite, writes=itertools.count(1)):
        if next(writes) == int(sys.argv[1]):
            line = data.rstrip(b" ")
            write(fd, {"before": b"", "during": line[: len(line) // 2], "after": data}[sys.argv[2]], at)
            os.kill(os.getpid(), 9)
        return write(fd, data, at)

    tasks = []
    for n in range(int(sys.argv[3])):
        tasks.append(task(lambda n=n, **before: step(n, **before), name=f"t{n}", depends_on=tasks[-2:]))
    os.pwrite = fatal_write
    flow = Flow(tasks[-1], journal_path="journal.jsonl")
    flow.run()
    print(flow.value(tasks[-1]))
"""


@pytest.mark.parametrize("moment", ["before", "during", "after"])
@pytest.mark.parametrize(("length", "writes"), [(4, [1, 2, 3, 4]), (36, [32, 33, 34, 36])])
def test_a_kill_at_any_write_repeats_at_most_the_task_that_was_being_recorded(project, moment, length, writes):
    """The longer chain is busy enough to keep blank room at the end of its file."""
    project.write("pipeline.py", KILLED_AT_A_WRITE)
    journal = project.dir / "journal.jsonl"

    def go(write, code=0):
        return project.run(sys.executable, "pipeline.py", write, moment, length, code=code).stdout.split()

    *effects, value = go(0)
    for write in writes:
        journal.unlink()
        assert go(write, code=-9) == effects[:write]
        assert go(0) == [*effects[write - (moment != "after") :], value]
        assert len([json.loads(line) for line in journal.read_text().splitlines()]) == length


KILLED_DURING_A_SYNC = """
    import os, threading
    from flowing import Flow, task
    from sluiceway.store import jsonl

    syncing, last_began = threading.Event(), threading.Event()

    def slow_sync(fd):
        syncing.set()
        if last_began.wait(0.2):
            threading.Event().wait()

    def last():
        last_began.set()
        os.kill(os.getpid(), 9)

    jsonl._sync = slow_sync
    tasks = task(lambda: 1, name="first"), task(lambda: syncing.wait(), name="second"), task(last)
    Flow(*tasks, max_workers=1, journal_path="journal.jsonl").run()
"""


def test_a_task_that_kills_the_process_does_not_take_the_result_before_it(project):
    project.write("pipeline.py", KILLED_DURING_A_SYNC)
    project.run(sys.executable, "pipeline.py", code=-9)
    assert [record.step for record in jsonl.read_records(project.dir / "journal.jsonl")] == ["first", "second"]


def test_a_line_that_passes_its_checksum_and_holds_no_record_costs_no_other(capsys):
    run(chain())
    JOURNAL.write_bytes(jsonl._line(b'"records":[["finished"]]') + JOURNAL.read_bytes() + jsonl._line(b'"records":['))
    assert ran(chain()) == [] and "2 damaged line(s)" in capsys.readouterr().err


def test_a_busy_journal_is_plain_jsonl_once_its_run_is_over():
    tasks = [task(lambda n=n: str(n) * 1000, name=f"t{n}") for n in range(150)]
    Flow(*tasks, max_workers=1, journal_path=JOURNAL).run()
    assert [json.loads(line)["records"][0][1] for line in JOURNAL.read_text().splitlines()] == [t.name for t in tasks]
    assert ran(*tasks) == []
