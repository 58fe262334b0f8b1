"""What steps give to a code flow, where that is more than a plain value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CommandResult:
    """From `f.run(..., on_nonzero="record")`. It is true if the command exited 0."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class AgentResult[T]:
    """`artifacts` are the files that the agent created or changed. `session` can be passed as another's `resume`."""

    summary: str
    artifacts: list[str]
    output: T
    session: str | None = None


@dataclass(frozen=True)
class Reply[T]:
    """From `f.human(..., details=True)`. It is false if the answer is no."""

    answer: T
    by: str = ""
    note: str = ""

    def __bool__(self) -> bool:
        return bool(self.answer)
