"""What the benchmarks share. Each module has `rows(folder)`, which measures Sluiceway beside a peer or a floor."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

FLOW = str(Path(sys.executable).with_name("flow"))


class Row(NamedTuple):
    """The target is met when `ours` is at most `limit` times `other`. So "3x faster" is a limit of 1/3."""

    work: str
    ours: float
    beside: str
    other: float
    limit: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.other
        target = "" if self.limit is None else f"{_times(self.limit)}: {'met' if ratio <= self.limit else 'MISSED'}"
        beside = f"{self.beside}, {self._show(self.other)}"
        return f"| {self.work} | {self._show(self.ours)} | {beside} | {_times(ratio)} | {target} |"

    def _show(self, amount: float) -> str:
        if self.unit != "s":
            return f"{amount:,.3g} {self.unit}" if amount < 100 else f"{amount:,.0f} {self.unit}"
        scale, unit = (1, "s") if amount >= 1 else (1e3, "ms") if amount >= 1e-3 else (1e6, "µs")
        return f"{amount * scale:.3g} {unit}"


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio > 0.55 else f"1/{1 / ratio:.1f}"


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def side_by_side(*measures: Callable[[], float], rounds: int = 5) -> list[float]:
    """The median of each measure. They take turns, so that all meet the same noise."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def command(argv: Sequence[object], folder: Path, expect: int = 0) -> Callable[[], float]:
    """A measure of a whole process, run in `folder` with its store there."""
    env = {**os.environ, "FLOW_HOME": str(folder / "home")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run() -> None:
        done = subprocess.run(list(map(str, argv)), cwd=folder, env=env, capture_output=True, stdin=subprocess.DEVNULL)
        if done.returncode != expect:
            raise RuntimeError(f"{argv} exited {done.returncode}: {done.stderr.decode()[-2000:]}")

    return lambda: timed(run)


def report(*suites: Callable[[Path], Iterable[Row]]) -> None:
    """Print one Markdown table. Files go under the current folder, because /tmp may never reach a disk."""
    print("| Work | Sluiceway | Beside | Ratio | Target |\n|---|---|---|---|---|")
    for rows in suites:
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=Path.cwd()) as folder:
            for row in rows(Path(folder)):
                print(row, flush=True)
