"""What the kernel may count on from every journal. Each store joins through `OPENERS`."""

import threading
from contextlib import closing, contextmanager

import pytest

from sluiceway.kernel import records as r
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.loop import perform
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Step
from sluiceway.store.jsonl import JsonlJournal
from sluiceway.store.postgres import Postgres
from sluiceway.store.runs import open_store
from sluiceway.store.shared import SharedStore
from support.serving import database, postgres  # noqa: F401

BEGAN = r.Began(1.0, "source", {})


@contextmanager
def jsonl(folder, request):
    journal = JsonlJournal(folder / "journal.jsonl")
    journal.append([BEGAN], sync=True)
    journal.close()
    yield lambda: JsonlJournal(folder / "journal.jsonl")


@contextmanager
def sql(store):
    run = store.create("flow", "graph", "flow.py", ".", {}, BEGAN)
    yield lambda: store.own(run)
    store.close()


def sqlite(folder, request):
    return sql(open_store(folder))


def shared(folder, request):
    return sql(SharedStore(Postgres(request.getfixturevalue("database")), folder))


OPENERS = [jsonl, sqlite, pytest.param(shared, marks=pytest.mark.xdist_group("cluster"))]
"""Each gives a function that takes ownership of one journal, which holds `BEGAN`. While that journal has an owner, the
function waits or gives None."""


@pytest.fixture(params=OPENERS)
def own(request, tmp_path):
    opened = []
    with request.param(tmp_path, request) as take:
        yield lambda: opened.append(journal := take()) or journal
        for journal in filter(None, opened):
            journal.close()


def mark(value):
    return r.Marked("name", value, 1.0)


def test_every_kind_of_record_comes_back_in_order_to_this_owner_and_the_next(own):
    records = [
        r.Planned([["a", "task", []]]),
        r.Directed("a", "set", {"$": "tuple", "v": [1]}),
        r.Started("a", "task", 1, "key", 1.5, "why", ["b"]),
        r.Noted("a", "name", None),
        r.Spent("a", 2.0, 3, 4, None, "model"),
        r.Waiting("a", "task", 2.0, None, {"text": "?"}, [7]),
        r.Retried("a", 2.0, 0.1, "error", "message", [["gate", False, ""]], 1, "attempt", 3.0),
        r.Finished("a", "task", "succeeded", "key", "stamp", 3.0, 0.1, [1.0, 1, True], []),
        r.Reused(["a"]),
        r.Received(1, "wake", None, {}),
        r.Dropped(["a"]),
        mark("value"),
        r.Ended(4.0, "finished", "success"),
    ]
    assert {type(record) for record in [BEGAN, *records]} == set(r.Record.__value__.__args__) - {
        r.Chapter
    }  # It restarts a reading.
    journal = own()
    journal.append(records[:3], sync=False)
    journal.append([], sync=True)
    journal.append(records[3:], sync=False)
    assert list(journal.read()) == list(journal.read()) == [BEGAN, *records]
    journal.close()
    again = own().read()
    assert [(type(it), repr(it)) for it in again] == [(type(it), repr(it)) for it in [BEGAN, *records]]


@pytest.mark.parametrize(
    "text", ["a\nb\r\n\u2028", "\0", "\ud800", '"}]\\', "é🙂" * 5000, '{"$":"blob","v":"x"}'], ids=range(6)
)
def test_text_stays_text(own, text):
    journal = own()
    journal.append([mark({text: [text]})], sync=True)
    journal.close()
    assert list(own().read()) == [BEGAN, mark({text: [text]})]


def test_a_large_value_is_stored_once(own, tmp_path, request):
    large = mark({"text": "".join(map(str, range(100_000)))})
    for _ in range(4):
        journal = own()
        for _ in range(5):
            journal.append([large], sync=False)
        journal.close()
    assert list(own().read()) == [BEGAN, *[large] * 20]
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*"))
    if request.node.callspec.params["own"] is shared:
        with closing(Postgres(request.getfixturevalue("database"))) as db:
            stored = sum(size for (size,) in db.query("SELECT length(records) FROM journal"))
            stored += sum(size for (size,) in db.query("SELECT length(content) FROM blobs"))
    assert stored < 4 * len(large.value["text"])


def test_output_is_kept_apart_from_the_records(own):
    journal = own()
    journal.append_output(r.Output("a", 1, "stdout", "text"))
    assert list(journal.read()) == [BEGAN] and list(journal.inbox(0)) == []


def test_a_former_owner_can_add_nothing(own):
    former = own()
    former.close()
    former.close()
    present = own()
    with pytest.raises(StoreError):
        former.append([mark(1)], sync=True)
    with pytest.raises(StoreError):
        former.append_output(r.Output("a", 1, "stdout", "text"))
    assert list(present.read()) == [BEGAN]


def test_there_is_one_owner_at_a_time(own):
    def count():
        for _ in range(5):
            while (journal := own()) is None:
                pass
            journal.append([mark(len(journal.read()))], sync=False)
            journal.close()

    threads = [threading.Thread(target=count) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert list(own().read()) == [BEGAN, *map(mark, range(1, 16))]


def test_steps_that_finish_together_are_all_replayed(own):
    steps = [Step(f"s{n}", "task", lambda _, n=n: (n, {n})) for n in range(20)]
    run = Run(journal := own())
    threads = [threading.Thread(target=perform, args=(run, step)) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    journal.close()
    run = Run(own())
    assert [(it.reused, it.value) for it in (perform(run, step) for step in steps)] == [
        (True, (n, {n})) for n in range(20)
    ]
