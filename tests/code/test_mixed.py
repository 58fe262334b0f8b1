"""Flows of every form as parents and children, through the `flow` command."""

import pytest

from support.project import eventually

TOP = """\ufeff# café
from sluiceway import flow

@flow
async def top(f):
    return await f.dispatch("sous dossier/étapes.json")
"""
ASKS = """
    from sluiceway import flow

    @flow
    async def asks(f):
        if await f.human("Ça va?", name="ça va"):
            await f.run("false")
"""
GRAPH = """
    import os
    from sluiceway import Flow, task

    @task
    def only():
        os.system("echo graph >> log")

    if __name__ == "__main__":
        Flow(only).run()
"""
MACHINE = "flow: {name: m}\na: {start: true, run: 'echo machine >> log', transitions: [{go: b}]}\nb: {end: true}\n"
ENDLESS = """
    flow: {name: endless}
    poll:
      start: true
      run: echo >> log; test -e enough
      transitions: [{go: done, verification: {type: exit_code}}, {go: poll}]
    done: {end: true}
"""


@pytest.mark.parametrize("begin", ["run", "start"])
def test_a_question_a_failure_and_a_fix_reach_through_every_form(project, begin):
    def go(*words, code):
        if begin == "run":
            return project.flow(*words, code=code)
        project.flow(*words)
        return project.flow("wait", 1, code=code)

    (project.dir / "tête flow.py").write_bytes(TOP.replace("\n", "\r\n").encode())
    for name, text in {"ma chine.yaml": MACHINE, "gräph.py": GRAPH, "kid é.py": ASKS}.items():
        project.write(f"sous dossier/{name}", text)
    project.steps(
        {"id": "m", "type": "dispatch", "flow": "ma chine.yaml"},
        {"id": "g", "type": "dispatch", "flow": "gräph.py", "dependsOn": ["m"]},
        {"id": "k", "type": "dispatch", "flow": "kid é.py", "dependsOn": ["g"]},
        name="sous dossier/étapes.json",
    )
    assert "flow answer 5 'ça va' yes|no" in go(begin, "tête flow.py", code=3).stderr
    project.flow("answer", 1, "yes")
    failed = project.flow("resume" if begin == "run" else "wait", 1, code=1)
    assert "kid é.py:6" in failed.stderr
    project.write("sous dossier/kid é.py", ASKS.replace('if await f.human("Ça va?", name="ça va")', "if False"))
    go("resume", 1, code=0)
    assert project.read("log") == "machine\ngraph\n"


@pytest.mark.parametrize("parent", ["top.py", "top.json"])
def test_a_pause_reaches_a_child_that_would_go_on_for_ever(project, parent):
    project.write("endless.yaml", ENDLESS)
    project.write("top.py", TOP.replace("sous dossier/étapes.json", "endless.yaml"))
    project.steps({"id": "poll", "type": "dispatch", "flow": "endless.yaml"}, name="top.json")
    project.flow("start", parent)
    eventually(lambda: project.read("log"))
    project.flow("pause", 1)
    assert "is paused" in project.flow("wait", 1, "--timeout", "60s", code=3).stderr
    project.write("enough", "")
    project.flow("resume", 1)
    project.flow("wait", 1, "--timeout", "60s")


@pytest.mark.parametrize("begin", ["flow run child.json", "flow start child.json && flow wait 2"])
def test_a_run_that_a_step_starts_masks_that_steps_secrets(project, begin):
    project.steps({"id": "tell", "command": "echo $TOKEN"}, name="child.json")
    project.write(
        "top.py", f"from sluiceway import flow\n@flow(secrets=['TOKEN'])\nasync def top(f): await f.run({begin!r})"
    )
    project.flow("run", "top.py", env={"TOKEN": "hunter2-hunter2"})
    assert "***" in project.flow("logs", 2, "tell").stdout
    assert not any(b"hunter2-hunter2" in file.read_bytes() for file in project.home.glob("store.db*"))
