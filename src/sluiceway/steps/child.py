"""Steps that run another flow as a child. The value is the child's."""

from collections.abc import Mapping
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.step import NOT_DONE, Step
from sluiceway.kernel.values import encode
from sluiceway.steps.frame import Frame
from sluiceway.steps.site import Site


def dispatch_step(site: Site, frame: Frame, flow: str, args: Mapping[str, Any]) -> Step:
    """`flow` is a catalog name, or a path from the parent's file. Raises Unstorable if `args` cannot be kept.

    It fails unless the child succeeds. Another attempt carries the same child on, unless a gate refused its value.
    """

    def dispatch(attempt: Attempt) -> Any:
        assert site.dispatch
        return site.dispatch(site, attempt, flow, args)

    # After a crash the same child is carried on, so a `once` step has nothing to ask.
    inputs = encode(dict(sorted(args.items())))
    return frame.step(site, "dispatch", dispatch, flow, inputs, reconcile=lambda _: NOT_DONE, stoppable=True)
