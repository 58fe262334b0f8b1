"""What can go wrong, and the ways a run unwinds."""

from collections.abc import Iterable
from typing import Literal
lazy import difflib

from sluiceway.kernel.tuples import NamedTuple

Severity = Literal["refusal", "failure", "parked", "warning", "declined"]
Retryable = Literal["attempt", "transport", "later", "never"]


class Diagnostic(NamedTuple):
    """One thing to tell the user: a searchable kind, a message that names the fix, and where it applies."""

    kind: str
    message: str
    severity: Severity = "refusal"
    step: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        label = {"refusal": "REFUSED", "failure": "FAILED"}.get(self.severity, self.severity.upper())
        place = f"{self.file}:{self.line} " if self.line else f"{self.file}: " if self.file else ""
        return f"{label} [{self.kind}] {place}{self.message}"

    def as_json(self) -> dict[str, object]:
        kind, message, severity, step, file, line = self
        return {"severity": severity, "kind": kind, "message": message, "stepId": step, "file": file, "line": line}


class SluicewayError(Exception):
    """Base of every error that Sluiceway raises on purpose."""


class Refusal(SluicewayError):
    """The request was turned down before anything ran."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics

    @classmethod
    def of(cls, kind: str, message: str, *, file: str | None = None, line: int | None = None) -> Refusal:
        return cls(Diagnostic(kind, message, file=file, line=line))


class StepError(SluicewayError):
    """An attempt failed.

    `retry` says what another attempt would draw on: the step's attempts, its transport retries, nothing but patience
    (a rate limit, which lifts in `wait` seconds if that is known), or that there must be none.
    """

    def __init__(self, reason: str, message: str, retry: Retryable = "never", *, wait: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry = retry
        self.wait = wait


class StepTimeout(StepError, TimeoutError):
    """An attempt ran past its limit."""

    def __init__(self, seconds: float, retry: Retryable) -> None:
        super().__init__("timeout", f"timed out after {seconds:g}s", retry)


class Halt(BaseException):
    """Unwinds a flow. It is no `Exception`, so a user's `except Exception` cannot swallow it."""


class Interrupted(Halt):
    """The run was told to stop."""


class OverBudget(Halt):
    """The next attempt was refused because a budget is spent."""


class StoreError(Halt):
    """The journal cannot be read or written, so nothing more may be taken as done."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name: the nearest right one, or all of them."""
    known = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), known, n=1):
        return f" Did you mean `{known[near[0]]}`?"
    return f" Expected one of: {', '.join(known.values())}." if 0 < len(known) <= 30 else ""
