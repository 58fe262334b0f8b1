"""Small task graphs, run on a journal in the current folder."""

from pathlib import Path

from flowing import Flow, task

JOURNAL = Path("new/folder/journal.jsonl")


def run(*tasks):
    return Flow(*tasks, journal_path=JOURNAL, fail_fast=False).run()


def ran(*tasks):
    return [name for name, result in run(*tasks).items() if result.attempts]


def chain(first=1, second=2):
    a = task(lambda: first, name="a")
    b = task(lambda a: a * second, name="b", depends_on=[a])
    return task(lambda b: b + 1, name="c", depends_on=[b])


SCRIPT = """
    import os
    from flowing import Flow, task

    def note(name):
        print(name)
        if os.environ.get("CRASH") == name:
            os.kill(os.getpid(), 9)

    @task
    def a():
        note("a")
        return {word for word in {"x", "y", "z"}}

    @task(depends_on=[a])
    def b(a):
        note("b")
        return min(a)

    @task(depends_on=[b])
    def c(b):
        note("c")
        return b * 2

    flow = Flow(c, journal_path="journal.jsonl")
    flow.run()
    print(flow.value(c))
"""
