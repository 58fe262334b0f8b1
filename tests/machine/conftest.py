import json
import sys

import pytest

from support.model_server import ModelServer

WRAPPER = f"""#!{sys.executable} -IS
import json, os, sys
if sys.argv[1] == "auth":
    sys.exit()
print("relayflows-agent-cli-v1", flush=True)
if request := sys.stdin.readline():
    print("relayflows-agent-cli-v1-execute", flush=True)
    with open(sys.argv[0] + ".heard", "a+") as heard:
        heard.write(request)
        heard.seek(0)
        turn = len(heard.readlines())
    command, text = json.load(open(sys.argv[0] + ".replies"))[turn - 1]
    os.system(command)
    print(text)
"""


class Agent:
    """A real agent program that gives scripted answers, for tests in which the conversation is of no account."""

    def __init__(self, project):
        self.program = project.dir.parent / "agent"
        self.program.write_text(WRAPPER)
        self.program.chmod(0o755)
        project.write("flows.json", json.dumps({"cli": str(self.program)}))
        self._replies = []

    def says(self, text, *, after=":"):
        """`after` is a command that it runs first."""
        self._replies.append([after, text])
        self.program.with_suffix(".replies").write_text(json.dumps(self._replies))
        return self

    def chooses(self, choice, *, after=":", **more):
        return self.says(json.dumps({"choice": choice, "reason": "scripted", **more}), after=after)

    @property
    def heard(self):
        heard = self.program.with_suffix(".heard")
        return [json.loads(line)["instruction"] for line in heard.read_text().splitlines()] if heard.exists() else []


@pytest.fixture
def agent(project):
    return Agent(project)


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
