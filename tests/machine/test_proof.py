"""Gates run again if somebody changes the workspace before the next state has acted on their pass."""

from itertools import pairwise

import pytest

from support.project import eventually

GATE = "{type: subprocess_gate, command: 'echo \"$INPUT\" >> ../judged; grep -q ok app.txt'}"
COMMANDS = f"""
    flow: {{name: m}}
    spin: {{start: true, transitions: [{{go: %s}}]}}
    build: {{run: 'echo ok > app.txt; printf built', transitions: [{{verification: {GATE}, go: ship}}]}}
    ship: {{wait: 1d, run: cat app.txt >> ../shipped, transitions: [{{go: done, wait: 1d}}]}}
    done: {{end: true}}
"""


def asleep(project, visit):
    def there():
        shown = project.show()
        return shown["phase"] == "waiting" and shown["steps"][-1]["id"] == f"{visit}/wait"

    eventually(there)
    eventually(lambda: len(project.processes()) == 1)  # Its runner has let go.


@pytest.mark.parametrize("visits_before", [1, 98], ids=["early", "as a chapter ends"])
def test_a_pass_that_no_longer_holds_sends_the_run_back(project, visits_before):
    hops = [f"hop{number}" for number in range(1, visits_before)] + ["build"]
    lines = (f"    {hop}: {{transitions: [{{go: {then}}}]}}\n" for hop, then in pairwise(hops))
    project.flow("start", project.write("m.yaml", COMMANDS % hops[0] + "".join(lines)))
    asleep(project, f"ship#{visits_before + 2}")
    project.write("app.txt", "bad\n")
    project.flow("wake", 1)
    asleep(project, f"ship#{visits_before + 4}")
    assert project.read("../shipped") == ""

    project.write("app.txt", "ok too\n")
    project.flow("wake", 1)
    asleep(project, f"done#{visits_before + 5}")
    project.write("app.txt", "bad once it has shipped\n")
    project.flow("wake", 1)
    project.flow("wait", 1)
    assert (project.read("../shipped"), project.read("../judged")) == ("ok too\n", "built\n" * 4)


def test_the_agent_is_told_why_it_is_back(project, agent):
    machine = f"""
        flow: {{name: m}}
        build: {{start: true, prompt: Build., verification: {GATE}, transitions: [{{go: ship}}]}}
        ship: {{end: true, prompt: Ship.}}
    """
    agent.chooses("ship", after="echo ok > app.txt").chooses("needs-help")
    agent.chooses("ship", after="echo ok > app.txt").chooses("finish")
    project.flow("run", project.write("m.yaml", machine), code=3)
    project.write("app.txt", "bad\n")
    project.flow("resume", 1)
    assert all(part in agent.heard[2] for part in ("state `build`", "has been changed since", "exited 1", "Build."))
