"""Steps that wait."""

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.step import Step
from sluiceway.steps.frame import Frame
from sluiceway.steps.site import Site


def sleep_step(site: Site, frame: Frame, seconds: float, *, since: float | None = None) -> Step:
    """Wait until `seconds` after `since`, or after the step first started, however often its runner is replaced."""

    def sleep(attempt: Attempt) -> None:
        attempt.sleep_until((attempt.remember("since", attempt.run.clock.now) if since is None else since) + seconds)

    return frame.step(site, "sleep", sleep, [seconds, since], adopt=lambda _: None)
