"""Background runs: how soon a parent wakes, what waiting costs, and the commands that look at a large store."""

import os
import statistics
import sys
import time
from contextlib import closing

import psutil
from harness import FLOW, Row, command, report, side_by_side

from sluiceway.control import orders, starting
from sluiceway.control.driver import driver
from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import load, read_source
from sluiceway.store.runs import open_store

AGENT = f"""#!{sys.executable} -IS
import json, sys
if sys.argv[1] != "auth":
    print("relayflows-agent-cli-v1", flush=True)
    if request := sys.stdin.readline():
        print("relayflows-agent-cli-v1-execute", flush=True)
        if "scratchpad_path" in request:
            print(json.dumps(dict(choice="finish")))
        else:
            print(json.dumps(dict(choice="wait-for-child", child_ids=[int(open("child").read())])))
"""
PARENT = "{flow: {name: parent, cli: ./agent}, a: {start: true, end: true, prompt: Wait.}}"
NAP = """
flow: {name: %s, description: Waits for a day., args: {note: {help: Anything, default: ''}}}
first: {start: true, transitions: [{go: second, wait: 1d}]}
second: {run: 'echo {{note}}', transitions: [{go: done}]}
done: {end: true}
"""


def until(condition):
    while not condition():
        time.sleep(0.02)


def begin(store, folder, name):
    program = load(read_source(folder / name))
    runner = Runner(store, {**os.environ, "FLOW_HOME": str(store.home)})
    return starting.start(runner, Launch(program, program.bind({}, None), folder)).id


def parked(store, run, phase):
    return store.summary(run).phase == phase and not store.owned(run)


def wake_up(store, folder):
    """From the commit that ends the child to the start of the parent's next turn."""
    child = begin(store, folder, "nap.yaml")
    (folder / "child").write_text(str(child))
    parent = begin(store, folder, "parent.yaml")
    until(lambda: parked(store, parent, "waiting_children") and parked(store, child, "waiting"))
    time.sleep(0.3)
    orders.wake(store, child)
    until(lambda: parked(store, parent, "finished"))
    last_turn = [log for log in store.history(parent).steps.values() if log.kind == "agent"][-1]
    return last_turn.attempts[0].start.at - store.history(child).ended.at


def waiting(store, folder):
    runner, program = Runner(store, dict(os.environ), patience=0), load(read_source(folder / "nap.yaml"))
    for _ in range(1000):  # Driven here as far as their timers, which is quicker than a process for each.
        run = runner.create(Launch(program, program.bind({}, None), folder), background=True)
        with runner.hold(run) as held:
            assert runner.drive(held, program).phase == "waiting"
        driver(store).start(run, runner.env)

    def ours():
        found = psutil.process_iter(["environ"])
        return [it for it in found if (it.info["environ"] or {}).get("FLOW_HOME") == str(store.home)]

    until(lambda: len(ours()) == 1)
    (timers,), seconds = ours(), 20
    before = sum(timers.cpu_times()[:2])
    time.sleep(seconds)
    busy = 100 * (sum(timers.cpu_times()[:2]) - before) / seconds
    yield Row("1,000 waiting runs, in one process", timers.memory_info().rss / 2**20, "the limit", 60, 1, "MB")
    yield Row("1,000 waiting runs, CPU", max(busy, 0.05), "the limit", 1, 1, "%")  # The clock shows no less.


def stored(folder):
    (folder / "quick.yaml").write_text("{flow: {name: quick}, a: {start: true, end: true}}")
    with closing(open_store(folder / "home")) as store:
        runner, program = Runner(store, {}), load(read_source(folder / "quick.yaml"))
        for _ in range(10_000):
            with runner.hold(runner.create(Launch(program, {}, folder))) as held:
                runner.drive(held, program)
    (folder / "flows").mkdir()
    for number in range(1000):
        (folder / "flows" / f"nap{number}.yaml").write_text(NAP % f"nap{number}")
    time.sleep(2)  # A file that has only just changed is always read again.

    python = command([sys.executable, "-c", "pass"], folder)
    for work, argv, limit in (
        ("`flow show`, 10,000 runs stored", ["show", 5000, "--json"], 8),
        ("`flow list`, 10,000 runs stored", ["list"], 8),
        ("`flow catalog`, 1,000 flows", ["catalog", "flows"], None),
    ):
        ours, floor = side_by_side(command([FLOW, *argv], folder), python, rounds=15)
        yield Row(work, ours, "`python -c pass`", floor, limit)


def rows(folder):
    (live := folder / "live").mkdir()
    for name, text in {"agent": AGENT, "parent.yaml": PARENT, "nap.yaml": NAP % "nap"}.items():
        (live / name).write_text(text)
    (live / "agent").chmod(0o755)
    with closing(open_store(folder / "live-home")) as store:
        try:
            delay = statistics.median(wake_up(store, live) for _ in range(9))
            yield Row("A parent awake after its last child", delay, "the limit", 0.3, 1)
            yield from waiting(store, live)
        finally:
            orders.shutdown(store, now=True)
    yield from stored(folder)


if __name__ == "__main__":
    report(rows)
