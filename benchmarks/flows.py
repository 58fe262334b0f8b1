"""Code flows beside LangGraph, as `graphs` sets it up, and beside DBOS on SQLite.

Our times are those of a whole `.run()`, with opening the store and creating the run.
"""

import contextlib
import os
import subprocess
import sys
from functools import partial
from unittest import mock

from dbos import DBOS
from graphs import append_and_sync, clean, fresh, their_chain, their_fan_out, their_resume
from harness import Row, report, side_by_side

from sluiceway import flow

WIDE = """
import psutil, sys
from sluiceway import flow

@flow
async def wide(f, width: int):
    await f.map(lambda n: f.step(abs, n), range(width))
    return psutil.Process().memory_info().rss

print(wide.run(int(sys.argv[1])).value)
"""


def add_one(n):
    return n + 1


@flow
async def chain(f, size: int):
    n = 0
    for _ in range(size):
        n = await f.step(add_one, n)
    return n


@flow
async def fan_out(f, size: int):
    return max(await f.map(partial(f.step, add_one), range(size)))


def new_store(folder):
    """It has its tables already, as the peers' stores do."""
    os.environ["FLOW_HOME"] = str(fresh(folder))
    chain.run(1)


def checked(work, size):
    results = []
    seconds = clean(lambda: results.append(work()))
    assert results[0].value == size
    return seconds


def ours(folder, shape, size):
    """Seconds a step."""
    new_store(folder)
    return checked(partial(shape.run, size), size) / size


def our_resume(folder, size):
    new_store(folder)
    return checked(partial(chain.resume, chain.run(size).id), size)


def resident(folder, width):
    """The memory that a process holds as its one map ends, in MB."""
    env = os.environ | {"FLOW_HOME": str(fresh(folder))}
    (script := folder / "wide.py").write_text(WIDE)
    return (
        int(subprocess.run([sys.executable, script, str(width)], env=env, capture_output=True, check=True).stdout) / 1e6
    )


@contextlib.contextmanager
def dbos_chain(folder, size):
    """Gives a measure of seconds a step."""
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{fresh(folder)}", "log_level": "ERROR"})
    step = DBOS.step()(add_one)

    @DBOS.workflow()
    def steps():
        n = 0
        for _ in range(size):
            n = step(n)
        assert n == size

    DBOS.launch()
    try:
        yield lambda: clean(steps) / size
    finally:
        DBOS.destroy(destroy_registry=True)


def rows(folder):
    with mock.patch.dict(os.environ):
        short, long, peer, floor = side_by_side(
            partial(ours, folder, chain, 1000),
            partial(ours, folder, chain, 10_000),
            partial(their_chain, folder, 1000),
            partial(append_and_sync, folder),
        )
        yield Row("Code flow: durable chain of 1,000, a step", short, "LangGraph", peer, 1 / 2.5)
        yield Row("Code flow: durable chain of 1,000, a step", short, "append and fsync", floor)
        yield Row("Code flow: durable chain of 10,000, a step", long, "chain of 1,000", short, 1.2)
        with dbos_chain(folder, 1000) as measure:  # Apart from the rest, because it keeps threads that poll.
            short, peer = side_by_side(partial(ours, folder, chain, 1000), measure, rounds=3)
        yield Row("Code flow: durable chain of 1,000, a step", short, "DBOS", peer)
        narrow, wide, peer = side_by_side(
            partial(ours, folder, fan_out, 1000),
            partial(ours, folder, fan_out, 10_000),
            partial(their_fan_out, folder, 1000),
            rounds=9,
        )
        yield Row("Code flow: durable `f.map` of 1,000, a step", narrow, "LangGraph", peer, 1 / 3)
        yield Row("Code flow: durable `f.map` of 10,000, a step", wide, "map of 1,000", narrow, 1.5)
        resumed, peer = side_by_side(partial(our_resume, folder, 1000), partial(their_resume, folder, 1000), rounds=9)
        yield Row("Code flow: resume past 1,000 steps", resumed, "LangGraph", peer, 1 / 7)
    yield Row(
        "Code flow: memory, `f.map` of 10,000",
        resident(folder, 10_000),
        "map of 1,000",
        resident(folder, 1000),
        unit="MB",
    )


if __name__ == "__main__":
    report(rows)
