import pytest

from sluiceway.store.runs import open_store


@pytest.fixture
def store(project):
    store = open_store(project.home)
    yield store
    store.close()


@pytest.fixture
def agent_writes(project):
    """Has the agent of a real run write a file of the project."""

    def write(name, text):
        project.write("draft", text)
        lines = ["echo relayflows-agent-cli-v1", "read -r request || exit 0", "echo relayflows-agent-cli-v1-execute"]
        script = "\n".join(["#!/bin/sh", '[ "$1" = auth ] && exit 0', *lines, f"cp draft {name}", "echo done"])
        project.write("agent.sh", script, executable=True)
        step = {"id": "a", "type": "agent", "cli": "./agent.sh", "instruction": "Write it."}
        project.flow("run", project.steps(step, name="writer.json"))

    return write
