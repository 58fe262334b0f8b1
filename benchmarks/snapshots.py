"""A snapshot of a 20,000-file repository, beside `git status` there."""

import os
import subprocess
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from harness import Row, report, side_by_side, timed

from sluiceway.steps.workspace.snapshot import Snapshots
from sluiceway.steps.workspace.tree import locate

FILES = 20_000


def rows(folder: Path) -> Iterator[Row]:
    repo = folder / "repo"
    files = [repo / f"package{n // 400}" / f"module{n // 20}" / f"file{n}.py" for n in range(FILES)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 100)
    (repo / ".gitignore").write_text("*.log\n.env\nbuild/\n")
    time.sleep(1.1)  # Or git would read every file again, as too new for its index to vouch for.

    def git(*args: str) -> None:
        settings = ("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")
        subprocess.run(["git", *settings, *args], cwd=repo, check=True, stdout=subprocess.DEVNULL)

    git("init", "-q")
    first_add = timed(lambda: git("add", "-A"))
    git("commit", "-qm", "Start")
    os.sync()
    snapshots, tree, edits = Snapshots(folder / "home", "bench"), locate(repo), count()

    def snapshot() -> float:
        return timed(lambda: snapshots.take(tree))

    def status() -> float:
        return timed(lambda: git("status", "--porcelain"))

    def edit_and_snapshot() -> float:
        edit = next(edits)
        for file in files[edit :: FILES // 10]:
            file.write_text(f"edit = {edit}\n" * 100)
        return snapshot()

    yield Row("First snapshot of 20,000 files", snapshot(), "the first `git add -A`", first_add)
    ours, theirs = side_by_side(snapshot, status, rounds=15)
    yield Row("Snapshot of 20,000 unchanged files", ours, "`git status`", theirs, 3)
    ours, theirs = side_by_side(edit_and_snapshot, status, rounds=15)
    yield Row("Snapshot of 20,000 files, 10 changed", ours, "`git status`", theirs, 3)


if __name__ == "__main__":
    report(rows)
