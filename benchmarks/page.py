"""The first paint of `flow ui` in Chromium, each time from a server that has read nothing yet, the other views, and
the tools of `flow mcp`.
"""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from functools import partial

from anyio.from_thread import start_blocking_portal
from harness import FLOW, Row, command, report, side_by_side, timed
from mcp import Client
from mcp.client.stdio import StdioServerParameters
from playwright.sync_api import sync_playwright

from sluiceway.kernel.records import Ended
from sluiceway.store.runs import open_store

RUNS = 10_000
LONG = """
from sluiceway import flow

@flow
async def long(f):
    for number in range(5000):
        await f.step(abs, number, name=f"s{number}")
"""
LOUD = """
version: 0.1.0
steps: [{id: loud, type: deterministic, command: "seq 1000000 9000000 | head -c 50000000"}]
"""
SMALL = 'version: 0.1.0\nsteps: [{id: a, type: deterministic, command: "true"}]'
FIRST_PAINT = """() => new Promise((done) => new PerformanceObserver((list) => {
  for (const entry of list.getEntriesByName("first-contentful-paint")) done(entry.startTime / 1000);
}).observe({ type: "paint", buffered: true }))"""


def fill(folder):
    """Run 1 is long and run 2 is loud."""
    (folder / "flows").mkdir()
    for number in range(1000):
        (folder / "flows" / f"small{number}.yaml").write_text(SMALL)
    for name, text in (("long.py", LONG), ("loud.yaml", LOUD)):
        (folder / name).write_text(text)
        command([FLOW, "run", name], folder)()
    store = open_store(folder / "home")
    began = store.history(1).began
    with store.db.transaction(sync=False):
        for number in range(RUNS - 2):
            journal = store.own(store.create(f"flow{number % 20}", "code", "long.py", str(folder), {}, began))
            journal.append([Ended(began.at, "finished", "success")], sync=False)
            journal.close()
    store.close()


def first_paint(browser, folder, path, expected):
    env = {**os.environ, "FLOW_HOME": str(folder / "home")}
    with subprocess.Popen(
        [FLOW, "ui"], env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            address = server.stdout.readline().strip()
            ready = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            ready.open(f"{address}&flow=none").close()  # It has started up.
            with browser.new_page() as page:
                page.goto(address.replace("/?", f"/{path}?"))
                page.get_by_text(expected).first.wait_for()
                return page.evaluate(FIRST_PAINT)
        finally:
            server.send_signal(signal.SIGINT)


def mcp_rows(folder, python):
    server = StdioServerParameters(command=FLOW, args=["mcp"], env={"FLOW_HOME": str(folder / "home")}, cwd=folder)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool, args):
            assert not portal.call(client.call_tool, tool, args).is_error

        for tool, work, args in (
            ("catalog", "1,000 flows", {}),
            ("validate", "one of 1,000 flows", {"flow": "small999"}),
            ("show", "10,000 runs stored", {"id": RUNS}),
            ("show", "5,000 steps", {"id": 1}),
            ("show", "50 MB of output", {"id": 2}),
            ("wait", "a run that has ended", {"id": RUNS}),
            ("start", "one of 1,000 flows", {"flow": "small999"}),
        ):
            ours, floor = side_by_side(partial(timed, partial(call, tool, args)), python, rounds=3)
            yield Row(f"MCP `{tool}`, {work}", ours, "`python -c pass`", floor)
    command([FLOW, "wait", *range(RUNS + 1, RUNS + 4)], folder)()
    command([FLOW, "shutdown"], folder)()
    time.sleep(1)  # Its processes are still writing to the folder as they leave.


def rows(folder):
    fill(folder)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for work, path, expected in (
            ("10,000 runs stored", "", f"#{RUNS}"),
            ("a run of 5,000 steps", "runs/1", "of 5,000"),
            ("a run with 50 MB of output", "runs/2", "Only the end is shown"),
        ):
            seconds = statistics.median(first_paint(browser, folder, path, expected) for _ in range(3))
            yield Row(f"`flow ui` first paint, {work}", seconds, "the goal", 1.0, 1)

    python = command([sys.executable, "-c", "pass"], folder)
    for work, argv in (
        ("`flow top`, 10,000 runs stored", ["top"]),
        ("`flow graph --format svg`, 5,000 steps", ["graph", 1, "--format", "svg"]),
        ("`flow export --html`, 5,000 steps", ["export", 1, "--html"]),
        ("`flow export --html`, 50 MB of output", ["export", 2, "--html"]),
    ):
        ours, floor = side_by_side(command([FLOW, *argv], folder), python, rounds=3)
        yield Row(work, ours, "`python -c pass`", floor)
    yield from mcp_rows(folder, python)


if __name__ == "__main__":
    report(rows)
