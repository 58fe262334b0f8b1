"""What a failed model call means for its step: wait, try again, or give up."""

from sluiceway.kernel.errors import StepError
from sluiceway.steps.process import Exit
from sluiceway.steps.results import tail

MAX_WAIT = 8 * 86400
"""Seconds. A weekly quota is the longest that is worth waiting for."""


def provider_error(cli: str, status: int | None, message: str, wait: float | None = None) -> StepError:
    """The error for an HTTP status, or for None if the provider was not reached. `wait` is what it asked for."""
    said = f"{cli}: {tail(message)}"
    if status in (401, 403):
        advice = "The provider refused the credentials. Set a valid key or log in, and then resume."
        return StepError("cli_unauthenticated", f"{said}\n{advice}")
    if status in (402, 429, 529):
        return StepError("rate_limited", said, "later", wait=min(wait, MAX_WAIT) if wait and wait > 0 else None)
    return StepError("worker_error", said, "transport" if status is None or status == 408 or status >= 500 else "never")


def no_answer(cli: str, exit: Exit) -> StepError:
    """The error for a program that ended without finishing its turn."""
    evidence = f": {said}" if (said := tail(exit.stderr)) else ""
    if exit.code < 0 or 128 < exit.code < 160:  # A launcher reports its child's signal as 128 and the signal's number.
        return StepError("crashed", f"{cli} was ended by signal {abs(exit.code) % 128}{evidence}", "transport")
    return StepError("worker_error", f"{cli} exited {exit.code} without finishing{evidence}")


def session_lost(cli: str, session: str) -> StepError:
    return StepError("session_lost", f"{cli} has no conversation `{session}` to continue, in this folder for this user")
