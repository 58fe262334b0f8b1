"""Workers on a real Postgres and Temporal's development server, beside Temporal with nothing to do."""

import asyncio
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
from harness import FLOW, Row, report
from temporalio import activity
from temporalio.worker import Worker

from sluiceway.control import starting
from sluiceway.control.cluster import workflows
from sluiceway.control.cluster.client import connect
from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.kernel.records import Started
from sluiceway.store.runs import Store, open_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import servers

RUNS, NAPPERS, NAP_SECONDS, SLOTS = 500, 64, 0.5, 8
STEP = 'version: "0.1.0"\nsteps: [{id: work, type: deterministic, command: %s}]\n'


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


def starter(store: Store, file: Path, command: str) -> Callable[[], int]:
    file.write_text(STEP % command)
    launch = Launch(load(read_source(file)), {}, file.parent)
    return lambda: starting.start(Runner(store, {}, submits=True), launch).id


def finish(store: Store) -> None:
    until(lambda: not store.select("phase = 'working'", limit=1))
    if store.select("verdict != 'success'", limit=1):
        raise RuntimeError("a run failed")


def starts(store: Store, run: int) -> list[float]:
    return [record.at for record in store.records(run) if isinstance(record, Started)]


@contextmanager
def worker(home: Path) -> Iterator[psutil.Process]:
    env = {**os.environ, "FLOW_HOME": str(home), "FLOW_WORK_DIR": str(home / "work")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    with subprocess.Popen([FLOW, "worker", "--concurrency", str(SLOTS)], env=env, stderr=subprocess.PIPE) as process:
        if b"ready" not in (said := process.stderr.readline()):
            raise RuntimeError(said)
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def throughput(store: Store, start: Callable[[], int], runs: int) -> float:
    began = time.perf_counter()
    for _ in range(runs):
        start()
    finish(store)
    return runs / (time.perf_counter() - began)


def latency(store: Store, start: Callable[[], int]) -> float:
    began, run = time.time(), start()
    finish(store)
    return starts(store, run)[0] - began


async def temporal_alone() -> tuple[float, float]:
    """Our workflow with an activity that does nothing: how many a second, and the time until the activity begins."""
    client, begun = await connect(), []

    @activity.defn(name="drive")
    async def drive(run: int) -> None:
        begun.append(time.perf_counter())

    async with Worker(client, task_queue="alone", workflows=[workflows.Run], activities=[drive]):
        delays = []
        for run in range(20):
            began = time.perf_counter()
            await client.execute_workflow("run", run, id=f"one{run}", task_queue="alone")
            delays.append(begun[-1] - began)
        began = time.perf_counter()
        handles = [await client.start_workflow("run", run, id=f"many{run}", task_queue="alone") for run in range(200)]
        await asyncio.gather(*(handle.result() for handle in handles))
        return len(handles) / (time.perf_counter() - began), statistics.median(delays)


def takeover(store: Store, folder: Path, hosts: list[psutil.Process]) -> float:
    """From `kill -9` of a worker and all of its processes to the start of the step's next attempt."""
    mark = folder / "mark"
    run = starter(store, folder / "long.yaml", f'"test -e {mark} || (touch {mark}; sleep 100)"')()
    until(mark.exists)
    families = [[host, *host.children(recursive=True)] for host in hosts]
    doomed = max(families, key=len)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            process.send_signal(number)
    killed = time.time()
    finish(store)
    return starts(store, run)[1] - killed


def rows(folder: Path) -> Iterator[Row]:
    with ExitStack() as held:
        database, server = held.enter_context(servers.Postgres()), held.enter_context(servers.Temporal(durable=False))
        settings = {"FLOW_DATABASE_URL": database.url(), "FLOW_TEMPORAL_ADDRESS": server.address}
        held.enter_context(patch.dict(os.environ, settings, FLOW_HOME=str(folder / "home")))
        store = held.enter_context(closing(open_store()))
        most, soonest = asyncio.run(temporal_alone())
        start, hosts = starter(store, folder / "short.yaml", "'true'"), []
        nap = starter(store, folder / "nap.yaml", f"sleep {NAP_SECONDS}")
        for count in ("one worker", "two workers"):
            hosts.append(held.enter_context(worker(folder / f"host{len(hosts)}")))
            delay = statistics.median(latency(store, start) for _ in range(10))
            yield Row(f"From a start to its first step, {count}", delay, "Temporal alone", soonest)
            rate = throughput(store, start, RUNS)
            yield Row(f"{RUNS} one-step runs, {count}", rate, "Temporal alone", most, unit="runs/s")
            rate, full = throughput(store, nap, NAPPERS), len(hosts) * SLOTS / NAP_SECONDS
            yield Row(
                f"{NAPPERS} runs that wait {NAP_SECONDS} s, {count}", rate, "every slot full", full, unit="runs/s"
            )
        yield Row("Takeover after `kill -9` of a host", takeover(store, folder, hosts), "the promise", 15, 1)


if __name__ == "__main__":
    report(rows)
