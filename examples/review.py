"""Review every changed file at once: flow run review.py --base main"""

from dataclasses import dataclass
from typing import Literal

from sluiceway import flow


@dataclass
class Finding:
    line: int
    severity: Literal["bug", "risk", "style"]
    problem: str


@dataclass
class Findings:
    findings: list[Finding]


@flow(cli="claude", budget="$10/run")
async def review(f, base: str = "main", at_once: int = 4):
    """Have a model review each file that differs from a branch. It fails if there is a bug.

    Args:
        base: The branch or commit to compare with.
        at_once: How many files to review at a time.
    """
    diff = ["git", "--literal-pathspecs", "diff", "--merge-base"]
    listed = await f.run([*diff, "--name-only", "-z", "--diff-filter=d", "--end-of-options", base], name="changed")
    paths = listed.split("\0")[:-1]

    async def file(path):
        change = await f.run([*diff, "--unified=20", "--end-of-options", base, "--", path], name="diff")
        prompt = f"Review this change to {path}. Report only what its author would want to fix.\n\n{change}"
        answer = await f.llm(prompt, output=Findings, max_iterations=2, name="review")
        return [(path, finding) for finding in sorted(answer.findings, key=lambda finding: finding.line)]

    found = [each for findings in await f.map(file, paths, limit=at_once) for each in findings]
    report = "\n".join(f"{path}:{it.line}: {it.severity}: {it.problem}" for path, it in found)
    if any(it.severity == "bug" for _, it in found):
        f.done("step_failed", report)
    return report or f"Nothing to report in {len(paths)} files."
