"""Starts background runs. A step that asks twice for the same child, or again after a crash, gets the one run."""

from collections.abc import Mapping
from typing import NamedTuple

from sluiceway.control.driver import driver
from sluiceway.control.kept import kept_settings
from sluiceway.control.runner import Launch, Runner
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.history import AttemptLog, History
from sluiceway.kernel.values import Unstorable, encode
from sluiceway.steps.bridge import Grant
from sluiceway.store.runs import Summary
lazy from sluiceway.control.orders import interrupt


class Started(NamedTuple):
    """A run that is not `new` had been started already. `state` is where a state machine is, or will begin."""

    id: int
    state: str | None
    new: bool


def start(runner: Runner, launch: Launch, grant: Grant | None = None) -> Started:
    """Create a run and hand it to the driver, with the runner's environment. The caller has had it approved.

    `grant` is the attempt that asks, if the run has a parent. By default it is the one that the environment names.
    """
    store, origin = runner.store, None
    state = launch.settings.state or next(iter(getattr(launch.program, "starts", ())), None)
    if grant := grant or _grant(launch, runner.env):
        if (parent := store.summary(grant.run)).phase == "stopped":
            raise Refusal.of("run_stopped", f"run {parent.id} was stopped, so it can start no more children.")
        prefix = f"start/{_likeness(parent, launch, state)}/"
        twins = [child for child in store.children(parent.id) if (child.origin or "").startswith(prefix)]
        history = store.recent(parent.id)
        if twin := next((twin for twin in twins if _stands_for(twin, grant, history)), None):
            if twin.phase == "working":  # Whoever created it may have been killed before handing it over.
                driver(store).start(twin.id, runner.env)
            return Started(twin.id, twin.state or state, new=False)
        last = twins[-1].id if twins else 0  # Requests that are made at once agree on the origin, and so on the run.
        origin = f"{prefix}{digest('step', grant.step)}/{grant.attempt}/{last}"
        if (began := history.began) and not launch.settings.ceiling:
            launch = launch._replace(settings=launch.settings._replace(ceiling=kept_settings(began).ceiling))
    run = runner.create(launch, origin=origin, background=True)
    try:
        driver(store).start(run, runner.env)
    except KeyboardInterrupt:  # Or it would be found and run later, with nobody expecting that.
        interrupt(store, run)
        raise
    return Started(run, state, new=True)


def _grant(launch: Launch, env: Mapping[str, str]) -> Grant | None:
    if launch.parent is None:
        return None
    attempt = int(number) if (number := env.get("FLOW_ATTEMPT", "")).isdecimal() else 0
    return Grant(launch.parent, env.get("FLOW_STEP", ""), attempt, str(launch.cwd))


def _likeness(parent: Summary, launch: Launch, state: str | None) -> str:
    source = launch.program.source
    try:
        args = encode(dict(sorted(launch.args.items())))
    except Unstorable:
        args = None  # Creating the run will say so.
    return digest("child", parent.uid, str(source.path), source.entry, args, state, str(launch.cwd))


def _stands_for(twin: Summary, grant: Grant, history: History) -> bool:
    """It is still going, or this attempt is doing again what an earlier one did before it was cut short."""
    if not twin.over:
        return True
    *_, step, number, _ = (twin.origin or "").split("/")
    if step != digest("step", grant.step) or twin.id in grant.started or not (log := history.steps.get(grant.step)):
        return False
    since = [attempt for attempt in log.attempts if int(number) <= attempt.start.attempt < grant.attempt]
    return bool(since) and not any(_was_judged(log.kind, attempt) for attempt in since)


def _was_judged(kind: str, attempt: AttemptLog) -> bool:
    """Whether it came to its end, so that the next attempt means to do the work anew. An agent that fails has not."""
    if attempt.end is None or attempt.cut_short:
        return False
    return kind != "agent" or attempt.end.reason in ("", "verification_failed")
