"""State machines: what a state change costs beyond the agent's own time, and whether a long life slows a run down."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import FLOW, Row, command, report, side_by_side

TURNS = 50

AGENT = """#!/bin/sh
[ "$1" = auth ] && exit
echo relayflows-agent-cli-v1
read -r request || exit 0
echo relayflows-agent-cli-v1-execute
echo "$request" > "turn-$FLOW_STEP.txt"
echo '{"choice": "work", "reason": "there is more to do"}'
"""
TALKER = """
flow: {name: talker, cli: ./agent, maxVisits: %d}
work: {start: true, prompt: Do some work., transitions: [{if: there is more to do, go: work}]}
"""
LOOP = """
flow: {name: loop, maxVisits: %d}
spin: {start: true, transitions: [{go: spin}]}
"""


def rows(folder: Path) -> Iterator[Row]:
    yield from (_state_change(folder / f"project{files}", files) for files in (100, 2000))
    runs = [command([FLOW, "run", _write(folder, LOOP, visits)], folder, expect=1) for visits in (1, 1001, 10_001)]
    one, short, long = side_by_side(*runs, rounds=3)
    yield Row("State machine: a visit, over 10,000", (long - one) / 10_000, "over 1,000", (short - one) / 1000, 1.25)

    young, old = side_by_side(*(command([FLOW, "resume", run], folder, expect=1) for run in (1, 3)))
    yield Row("State machine: taking up a run after 10,000 visits", old, "after one", young, 1.5)


def _state_change(project: Path, files: int) -> Row:
    """The agent is a shell script that edits a file in each turn, in a git repository."""
    for number in range(files):
        (file := project / f"part{number % 50}" / f"file{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line {number}\n" * 100)
    (project / ".gitignore").write_text("home/\n")
    (project / "agent").write_text(AGENT)
    (project / "agent").chmod(0o755)
    subprocess.run("git init -q && git add -A", shell=True, cwd=project, check=True)
    runs = [command([FLOW, "run", _write(project, TALKER, turns)], project, expect=1) for turns in (1, 1 + TURNS)]
    agent_alone = command(["sh", "-c", f"for _ in $(seq {TURNS}); do echo task | ./agent turn; done"], project)
    one, many, agent = side_by_side(*runs, agent_alone)
    return Row(f"State change beyond the agent's time, {files:,} files", (many - one - agent) / TURNS, "limit", 0.05, 1)


def _write(folder: Path, machine: str, visits: int) -> Path:
    (path := folder / f"machine-{visits}.yaml").write_text(machine % visits)
    return path


if __name__ == "__main__":
    report(rows)
