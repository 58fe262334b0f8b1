"""A real runner is killed at each of its journal writes."""

import itertools

from sluiceway.store.runs import open_store
from support.crashing import KILLED, crash

COMMANDS = """
    flow: {name: m}
    add:
      start: true
      run: echo $FLOW_STEP >> log; test $FLOW_STEP = 'add#2'
      transitions:
        - {verification: {type: exit_code}, go: over}
        - {wait: 1ms, go: add}
    over: {end: true}
"""


def crashes(project):
    """Start runs of m.yaml until one outlives its writes, and give the id of each one that was killed."""
    for write in itertools.count(2):  # The first write makes the run.
        if (done := crash(project, "after", write, "run", "m.yaml")).returncode != KILLED:
            assert write > 8, done.stderr
            return
        yield write - 1


def test_no_visit_is_skipped_and_no_finished_one_is_repeated(project):
    project.write("m.yaml", COMMANDS)
    store = open_store(project.home)
    for run in crashes(project):
        finished = {step for step, log in store.history(run).steps.items() if log.result}
        before = project.read("log").split()
        project.flow("resume", run)
        ran, history = project.read("log").split(), store.history(run)
        assert list(dict.fromkeys(ran)) == ["add#1", "add#2"]
        assert not finished & set(ran[len(before) :])
        assert list(history.steps) == ["add#1", "add#2/wait", "add#2", "over#3"]
        assert store.summary(run).state == "over"
        project.write("log", "")
    store.close()


def test_a_crash_never_stands_in_for_the_person_whom_the_agent_asked_for(project, agent):
    project.write("m.yaml", "flow: {name: m}\nask: {start: true, end: true, prompt: Go.}\n")
    for _ in range(100):
        agent.chooses("needs-help")
    store = open_store(project.home)
    for run in crashes(project):
        if store.summary(run).phase != "needs_help":
            project.flow("resume", run, code=3)
        assert not any("has now resumed" in heard for heard in agent.heard)
        assert list(store.history(run).steps) == ["ask#1"]
        assert store.history(run).steps["ask#1"].results == 1
    store.close()
