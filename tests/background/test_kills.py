"""A parent and its children end correctly however their runners and the timer process are killed."""

import json
import os
import random
import re
import time

import pytest

from support.model_server import Answer, Run

SEEDS = int(os.environ.get("FLOW_TEST_SEEDS", "1"))
PARENT = """
    flow: {name: release, cli: %s}
    delegate: {start: true, prompt: Start the children., transitions: [{go: collect}]}
    collect: {prompt: Wait for the children., transitions: [{if: both are built, go: shipped}, {go: broken}]}
    shipped: {end: true}
    broken: {end: true}
"""
CHILD = """
    flow: {name: build, cli: %s, args: {target: {help: What to build}}}
    make: {start: true, prompt: 'Build {{target}}.', transitions: [{go: built, wait: 2s}]}
    built: {end: true}
"""
STARTS = "flow catalog && flow start build --target one && flow start build --target two"


def reply(request):
    """An agent that goes by its conversation alone, so it can be cut short anywhere."""
    text, state = request.text, re.findall(r"run \d+, state `(\w+)`", request.text)[-1]
    if state == "collect":
        if '"scratchpad_path"' not in text:
            return Answer({"choice": "wait-for-child", "child_ids": [2, 3]})
        return Answer({"choice": "shipped" if text.count('"end_state": "built"') >= 2 else "broken"})
    if text.count("ran $((") > 20:
        return Answer({"choice": "needs-help", "reason": request.tool_output})
    if text.rfind("ran 42") < text.rfind("End your turn with"):
        command = STARTS if state == "delegate" else 'echo built > "$FLOW_SCRATCHPAD"'
        return Run(f"{command} && echo ran $((6 * 7))")
    return Answer({"choice": "collect" if state == "delegate" else "built"})


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("cli", ["claude", "codex"])
@pytest.mark.thorough("codex")
def test_every_run_ends_correctly_with_no_second_child(project, runs, model, cli, seed):
    project.env |= model.environment(project.env["HOME"], cli)
    project.write("release.yaml", PARENT % cli)
    project.write("flows/build.yaml", CHILD % cli)
    model.otherwise = reply
    chance = random.Random(f"{cli} {seed}")

    project.flow("start", "release.yaml")
    waiter = project.spawn("wait", 1, "--json", "--timeout", "150s")
    # Kills go by the runs' progress and not by the clock, so that they reach every stage on a machine of any speed.
    stages = [
        lambda: runs.store.owned(1),
        lambda: runs.store.get(2),
        lambda: runs.store.get(3),
        lambda: runs[1].state != "delegate",
        lambda: runs[2].state == "built" or runs[3].state == "built",
        lambda: runs[2].over or runs[3].over,
        lambda: runs[2].over and runs[3].over,
    ]
    for reached in stages:
        while waiter.poll() is None and not reached():
            time.sleep(0.005)
        time.sleep(chance.random() ** 2)
        runs.kill(*chance.choice([["attend"], ["attend", "timers"], ["attend", "timers", "delegation"]]))
    out, err = waiter.communicate()

    assert json.loads(out)["state"] == "shipped", err
    assert [(run.id, run.parent, run.verdict) for run in runs.store.select()] == [
        (3, 1, "success"),
        (2, 1, "success"),
        (1, None, "success"),
    ]
    assert [runs.store.scratchpad(run).read_text() for run in (2, 3)] == ["built\n"] * 2
