"""Steps, as people name them."""

from collections.abc import Collection

from sluiceway.kernel.errors import Refusal, did_you_mean


def matching_steps(name: str, steps: Collection[str]) -> list[str]:
    """The step with this id, or else all that have it as their label: `edit` stands for `review/edit#2`."""
    if name in steps:
        return [name]
    return [step for step in steps if name in (step.rpartition("#")[0], step.rpartition("/")[2].partition("#")[0])]


def find_step(name: str, steps: Collection[str], run: int) -> str:
    found = matching_steps(name, steps)
    if not found:
        raise Refusal.of("step_unknown", f"run {run} has no step `{name}`.{did_you_mean(name, steps)}")
    if len(found) > 1:
        raise Refusal.of("step_unknown", f"`{name}` could be any of {', '.join(found[:10])}. Give the whole id.")
    return found[0]
