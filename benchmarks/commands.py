"""Shell steps beside a bare spawn and fsync, and the quick commands beside an empty Python."""

import json
import os
import subprocess
import sys

from harness import FLOW, Row, command, report, side_by_side, timed

STEPS = 500


def chain(folder, length):
    lines = ["version: 0.1.0", "steps:"]
    for number in range(length):
        needs = json.dumps([f"s{number - 1}"] if number else [])
        lines += [f"  - id: s{number}", "    type: deterministic", '    command: "true"', f"    dependsOn: {needs}"]
    (path := folder / f"chain{length}.yaml").write_text("\n".join(lines))
    return path


def spawn_and_sync(folder):
    with open(folder / "floor", "ab", buffering=0) as file:
        for _ in range(STEPS):
            subprocess.run(["/bin/sh", "-c", "true"], capture_output=True, check=True)
            file.write(b"x" * 200)
            os.fsync(file.fileno())


def rows(folder):
    short, long = (command([FLOW, "run", chain(folder, length)], folder) for length in (1, 1 + STEPS))
    short()
    ours, floor = side_by_side(lambda: long() - short(), lambda: timed(lambda: spawn_and_sync(folder)))
    yield Row("Shell step", ours / STEPS, "spawn and fsync", floor / STEPS, 2)

    python = command([sys.executable, "-c", "pass"], folder)
    for work, argv, limit in (
        ("`flow validate`, 10 steps", ["validate", chain(folder, 10)], 8),
        ("`flow validate`, 2,000 steps", ["validate", chain(folder, 2000)], None),
        ("`flow run`, one shell step", ["run", chain(folder, 1)], None),
    ):
        ours, floor = side_by_side(command([FLOW, *argv], folder), python, rounds=15)
        yield Row(work, ours, "`python -c pass`", floor, limit)


if __name__ == "__main__":
    report(rows)
