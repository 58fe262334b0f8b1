"""Task graphs beside LangGraph (SqliteSaver, `durability="sync"`), DBOS (SQLite) and the machine's floors."""

import contextlib
import gc
import itertools
import operator
import os
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypedDict
from unittest import mock

from harness import Row, command, report, side_by_side, timed
from langgraph import func
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from sluiceway import Flow, task
from sluiceway.store import jsonl

SCRIPT = """
from sluiceway import Flow, task

@task
def fetch():
    return [3, 1, 2]

@task(depends_on=[fetch])
def order(fetch):
    return sorted(fetch)

@task(depends_on=[order])
def total(order):
    return sum(order)

Flow(total, journal_path="script.jsonl").run()
"""

THOUSAND = """
import os, psutil
from sluiceway import Flow, task

tasks = []
for n in range(1000):
    tasks.append(task(lambda **_: os.urandom(512).hex(), name=f"t{n}", depends_on=tasks[-1:]))
flow = Flow(tasks[-1], journal_path="thousand.jsonl")
flow.run()
print(psutil.Process().memory_info().rss)
"""

DBOS = """
import os, sys, time, psutil
from dbos import DBOS

steps, size = map(int, sys.argv[1:])
DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})

@DBOS.step()
def step():
    return os.urandom(size // 2).hex()

@DBOS.workflow()
def chain():
    for _ in range(steps):
        step()

DBOS.launch()
began = time.perf_counter()
chain()
print(psutil.Process().memory_info().rss, (time.perf_counter() - began) / steps)
DBOS.destroy()
"""

_numbers = itertools.count()


def clean(work):
    """Time some work, without charging it for collecting what the benchmark has left behind."""
    gc.collect()
    gc.freeze()
    try:
        return timed(work)
    finally:
        gc.unfreeze()


def fresh(folder):
    return folder / f"journal-{next(_numbers)}"


def chain(length):
    tasks = []
    for n in range(length):
        tasks.append(task(lambda n=n, **before: sum(before.values()) + bool(n), name=f"t{n}", depends_on=tasks[-1:]))
    return tasks[-1]


def fan_out(width):
    leaves = [task(lambda n=n: n, name=f"t{n}") for n in range(width)]
    return task(lambda **all: len(all) - 1, name="join", depends_on=leaves)


def ours(shape, size, journal):
    """Seconds a task. Declaring the tasks is left out, as is compiling LangGraph's graph."""
    flow = Flow(last := shape(size), journal_path=journal)
    with open(os.devnull, "w", buffering=1) as null, contextlib.redirect_stderr(null):
        seconds = clean(flow.run)
    assert flow.value(last) == size - 1
    return seconds / size


class Count(TypedDict):
    n: int


class Gathered(TypedDict):
    items: Annotated[list, operator.add]


@contextlib.contextmanager
def saver(folder):
    with contextlib.closing(sqlite3.connect(fresh(folder), check_same_thread=False)) as connection:
        checkpoints = SqliteSaver(connection)
        checkpoints.setup()
        yield checkpoints


def invoke(graph, given):
    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 10**6, "max_concurrency": 5}
    return graph.invoke(given, config, durability="sync")


def their_chain(folder, length):
    """One node in a loop, which is faster in LangGraph than a node for each step."""
    graph = StateGraph(Count).add_node("step", lambda state: {"n": state["n"] + 1}).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: END if state["n"] == length else "step")
    with saver(folder) as checkpoints:
        return clean(partial(invoke, graph.compile(checkpoints), {"n": 0})) / length


def their_fan_out(folder, width):
    graph = StateGraph(Gathered).add_node("leaf", lambda n: {"items": [n]})
    graph.add_conditional_edges(START, lambda _: [Send("leaf", n) for n in range(width)])
    with saver(folder) as checkpoints:
        return clean(partial(invoke, graph.compile(checkpoints), {"items": []})) / width


def our_resume(folder, length):
    ours(chain, length, journal := fresh(folder))
    return ours(chain, length, journal) * length


def their_resume(folder, length):
    crashes, calls = [RuntimeError], []
    step = func.task(name="step")(lambda n: calls.append(n) or n + 1)

    def steps(n):
        for _ in range(length):
            n = step(n).result()
        if crashes:
            raise crashes.pop()
        return n

    with saver(folder) as checkpoints:
        graph = func.entrypoint(checkpointer=checkpoints)(steps)
        with contextlib.suppress(RuntimeError):
            invoke(graph, 0)
        seconds = clean(partial(invoke, graph, None))
    assert len(calls) == length
    return seconds


def append_and_sync(folder, times=1000):
    with fresh(folder).open("ab", buffering=0) as file:
        sync = getattr(os, "fdatasync", os.fsync)
        return timed(lambda: [(file.write(b"x" * 200), sync(file)) for _ in range(times)]) / times


def thread_round_trip(times=2000):
    with ThreadPoolExecutor(1) as pool:
        return timed(lambda: sum(pool.submit(int).result() for _ in range(times))) / times


def makespan(seed):
    """200 heavy-tailed sleeps in 20 layers: the time taken, and the longest path through them."""
    rng, ends, layer, everything = random.Random(seed), {}, [], []
    for depth in range(20):
        before, layer = layer, []
        for n in range(10):
            seconds, needs = min(0.4, 0.005 * rng.paretovariate(1.2)), rng.sample(before, min(2, len(before)))
            layer.append(task(lambda s=seconds, **_: time.sleep(s), name=f"t{depth}_{n}", depends_on=needs))
            ends[layer[-1]] = seconds + max((ends[need] for need in needs), default=0)
        everything += layer
    with open(os.devnull, "w") as null, contextlib.redirect_stderr(null):
        return timed(Flow(*everything, max_workers=16).run), max(ends.values())


def thousand(folder, script, *args):
    """Run a script in an empty folder: the MB that it leaves on disk, its resident MB, and what else it prints."""
    (place := fresh(folder)).mkdir()
    (path := fresh(folder).with_suffix(".py")).write_text(script)
    done = subprocess.run([sys.executable, path, *args], cwd=place, capture_output=True, check=True)
    resident, *more = map(float, done.stdout.split())
    return sum(file.stat().st_size for file in place.iterdir()) / 1e6, resident / 1e6, *more


def rows(folder):
    def durable(shape, size):
        return lambda: ours(shape, size, fresh(folder))

    short, long, peer, floor = side_by_side(
        durable(chain, 1000),
        durable(chain, 10_000),
        partial(their_chain, folder, 1000),
        partial(append_and_sync, folder),
    )
    yield Row("Task graph: durable chain of 1,000, a task", short, "LangGraph", peer, 1 / 3)
    yield Row("Task graph: durable chain of 1,000, a task", short, "DBOS", thousand(folder, DBOS, "200", "0")[2], 1 / 3)
    yield Row("Task graph: durable chain of 1,000, a task", short, "append and fsync", floor)
    yield Row("Task graph: durable chain of 10,000, a task", long, "chain of 1,000", short, 1.2)
    with mock.patch.object(jsonl, "_sync", wraps=jsonl._sync) as sync:
        durable(chain, 1000)()
    yield Row("Task graph: durable chain of 1,000", sync.call_count, "one a task", 1000, 1, "fsyncs")
    wide, peer = side_by_side(durable(fan_out, 1000), partial(their_fan_out, folder, 1000))
    yield Row("Task graph: durable fan-out of 1,000, a task", wide, "LangGraph", peer, 1 / 3)
    resumed, peer = side_by_side(partial(our_resume, folder, 1000), partial(their_resume, folder, 1000))
    yield Row("Task graph: resume past 1,000 tasks", resumed, "LangGraph", peer, 1 / 7)
    short, long, trip = side_by_side(
        partial(ours, chain, 1000, None), partial(ours, chain, 10_000, None), thread_round_trip
    )
    yield Row("Task graph: chain of 1,000 with no journal, a task", short, "thread round trip", trip, 0.6)
    yield Row("Task graph: chain of 10,000 with no journal, a task", long, "chain of 1,000", short, 1.2)
    taken, critical = map(sum, zip(*map(makespan, range(3)), strict=True))
    yield Row("Task graph: 200 heavy-tailed sleeps, 16 workers", taken / 3, "critical path", critical / 3, 1.1)

    (folder / "script.py").write_text(SCRIPT)
    script = command([sys.executable, "script.py"], folder)

    def from_scratch():
        (folder / "script.jsonl").unlink(missing_ok=True)
        return script()

    whole, python = side_by_side(from_scratch, command([sys.executable, "-c", "pass"], folder), rounds=21)
    yield Row("Task graph: whole process, 3 tasks with a journal", whole, "`python -c pass`", python, 4)
    (folder / "peer.py").write_text(DBOS)
    peer = command([sys.executable, "peer.py", 3, 0], folder)
    peer()  # It sets up its database.
    whole, peer = side_by_side(from_scratch, peer, rounds=3)
    yield Row("Task graph: whole process, 3 tasks with a journal", whole, "DBOS", peer, 1 / 2)

    disk, resident = thousand(folder, THOUSAND)
    their_disk, their_resident, _ = thousand(folder, DBOS, "1000", "1024")
    yield Row("Task graph: memory, 1,000 tasks of 1 KB", resident, "target", 50, 1, "MB")
    yield Row("Task graph: memory, 1,000 tasks of 1 KB", resident, "DBOS", their_resident, unit="MB")
    yield Row("Task graph: disk, 1,000 tasks of 1 KB", disk, "target", 1.8, 1, "MB")
    yield Row("Task graph: disk, 1,000 tasks of 1 KB", disk, "DBOS", their_disk, unit="MB")


if __name__ == "__main__":
    report(rows)
