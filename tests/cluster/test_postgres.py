"""What the store must do for itself on Postgres, where SQLite has one file and one writer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from sluiceway.kernel import records as r
from sluiceway.kernel.errors import StoreError
from sluiceway.store import database as schema
from sluiceway.store.memory import Notes
from sluiceway.store.postgres import Postgres
from sluiceway.store.runs import open_store
from sluiceway.store.shared import SharedStore
from support import servers
from support.serving import installed

pytestmark = pytest.mark.xdist_group("cluster")

BEGAN = r.Began(1.0, "source", {})


@pytest.fixture
def host(database, tmp_path):
    """Opens the store as one more host would."""
    with ExitStack() as opened:
        yield lambda: opened.enter_context(closing(SharedStore(Postgres(database), tmp_path / "host")))


def create(store, flow="flow"):
    return store.create(flow, "graph", "flow.py", ".", {}, BEGAN)


def together(*works):
    barrier = threading.Barrier(len(works))
    with ThreadPoolExecutor(len(works)) as threads:
        return list(threads.map(lambda work: (barrier.wait(), work())[1], works))


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_hosts_that_start_at_once_set_up_and_migrate_once(kind, host, tmp_path):
    def add():
        with closing(host() if kind == "postgres" else open_store(tmp_path / "local")) as store:
            return create(store), store.db.query("SELECT count(*) FROM events")[0][0]

    assert sorted(together(*[add] * 6)) == [(run, 0) for run in range(1, 7)]
    schema.MIGRATIONS.append("ALTER TABLE events ADD more TEXT; INSERT INTO events VALUES ('once', 1, 'new')")
    try:
        assert sorted(together(*[add] * 6)) == [(run, 1) for run in range(7, 13)]
    finally:
        schema.MIGRATIONS.pop()
    with pytest.raises(StoreError, match="newer Sluiceway"):
        add()


def test_a_runner_misses_no_message_of_many_that_are_sent_at_once(host):
    store = host()
    journal, taken = store.own(run := create(store)), []

    def send(sender):
        return lambda: [sender.post(run, "wake") for _ in range(100)]

    def receive():
        while not taken or taken[-1].kind != "stop":
            taken.extend(journal.inbox(taken[-1].number if taken else 0))

    together(receive, lambda: (together(*(send(host()) for _ in range(4))), host().post(run, "stop")))
    assert len(taken) == 401


def test_a_wait_that_begins_as_its_run_ends_still_hears_of_it(host):
    here, there = host(), host()
    for _ in range(40):
        parent, child = create(here), create(there)
        with closing(here.own(parent)) as waits, closing(there.own(child)) as ends:
            together(
                lambda: waits.append([r.Waiting("step", "wait", 1.0, runs=[child])], sync=True),  # noqa: B023
                lambda: ends.append([r.Ended(1.0, "finished", "success")], sync=True),
            )
        assert [message.body for message in here.inbox(parent)] == [child]


def test_a_run_has_one_owner_among_hosts_and_its_spending_is_seen_by_all(host):
    here, there = host(), host()
    with closing(here.own(run := create(here))) as journal:
        assert there.owned(run) and there.own(run) is None
        journal.append([r.Spent("step", 5.0, 10, 20, 0.5), r.Spent("step", 9.0, 1, 2, None)], sync=True)
    assert not there.owned(run)
    assert tuple(there.flow_spend("flow", 0)) == (11, 22, 0.5, 0.0, 1)
    assert tuple(there.flow_spend("flow", 6)) == (1, 2, 0.0, 0.0, 1)


def test_notes_are_found_as_on_one_machine(host, tmp_path):
    with closing(open_store(tmp_path / "local")) as local:
        for notes in (Notes(local.db, "scope"), Notes(host().db, "scope")):
            notes.add("1", "Café menus", "see src/testing.py", "menus")
            notes.add("2", "Tests", "the slow ones", "tests")
            notes.add("2", "Tests", "again", "twice")
            assert notes.search("tested", 5) == ["tests", "menus"]
            assert notes.search("tested", 5, detail=False) == ["tests"]
            assert notes.search("CAFE' & !(", 5) == ["menus"]
            assert notes.search("the", 5) == ["tests"]


def test_commits_that_a_crash_of_the_server_loses_are_made_again(tmp_path):
    with installed(servers.Postgres, "-c", "wal_writer_delay=10s") as server, ExitStack() as opened:
        store = opened.enter_context(closing(SharedStore(Postgres(server.url()), tmp_path)))
        journal = store.own(run := create(store))
        marks = [r.Marked("name", number, 1.0) for number in range(4)]
        for mark in marks[:3]:
            journal.append([mark], sync=False)
        server.crash()
        server.start()
        journal.append(marks[3:], sync=True)
        other = opened.enter_context(closing(SharedStore(Postgres(server.url()), tmp_path)))
        assert other.records(run) == [BEGAN, *marks] and other.owned(run)


def test_the_store_still_answers_after_a_ctrl_c_in_mid_query(host, monkeypatch):
    db = host().db

    def interrupted(sql, _):
        db._connection.pgconn.send_query(sql.encode())
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(db, "_send", interrupted)
        db.query("SELECT 1")
    assert db.query("SELECT 2") == [(2,)]
