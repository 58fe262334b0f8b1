"""What any released version stored opens whole, and its runs go on without repeating a step."""

import pytest

from sluiceway.kernel.records import FORMAT
from support.project import eventually
from support.upgrades import FIXTURES, ROOT, the_one_place

GRAPH_VALUE = "ready (datetime.date(2027, 1, 4), b'\\xff')"


@pytest.fixture(params=range(1, FORMAT + 1), ids="format-{}".format)
def old(request):
    with the_one_place() as project:
        project.run("tar", "-xzf", FIXTURES / f"format-{request.param}.tar.gz", "-C", ROOT)
        yield project
        assert not (ROOT / "ran").exists(), (ROOT / "ran").read_text()


def test_parked_runs_of_each_form_go_on(old):
    assert [run["form"] for run in old.json("list")["runs"]] == ["machine", "graph", "code", "stepfile"]
    assert old.flow("logs", 1, "greet").stdout.endswith("\n2000\n")
    assert "+noted" in old.flow("diff", 1, "edit").stdout

    old.flow("answer", 1, "yes")
    assert old.flow("resume", 1).stdout == "hello Zoë\n"
    old.flow("answer", 2, "large")
    assert old.flow("resume", 2).stdout == "large [(Decimal('1.10'), {1}), (Decimal('2.20'), {2})]\n"
    assert old.json("resume", 3, env={"READY": "ready"})["value"] == GRAPH_VALUE
    old.flow("init")
    eventually(lambda: old.show(4)["phase"] == "waiting")
    old.flow("wake", 4)
    assert "done" in old.flow("wait", 4).stdout


def test_a_one_file_journal_replays(old):
    done = old.run("python", "graph.py", env={"JOURNAL": "journal.jsonl", "READY": "ready"})
    assert done.stdout == f"{GRAPH_VALUE}\n"
