"""The budgets that hold a run: its own and each ancestor's, every one counting all of its owner's descendants."""

import json
from collections.abc import Callable
from functools import partial

from sluiceway.forms.units import parse_budget
from sluiceway.kernel.budget import Budget
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.run import Run
from sluiceway.store.runs import Store, Summary

_DAY = 86400


def read_budget(text: str) -> Budget:
    """A budget as `--budget` takes it: `$5/run`, or a JSON object."""
    try:
        return parse_budget(json.loads(text) if text.lstrip().startswith("{") else text)
    except ValueError as error:
        raise Refusal.of("budget_syntax_invalid", f"--budget: {error}") from None


def limits(store: Store, summary: Summary, run: Run, budget: Budget | None) -> list[Callable[[], str | None]]:
    """For `Run.limits`. The run's own budget is noted in its journal, where its children will look for it."""
    if run.marked("budget") != (noted := budget and budget._asdict()):
        run.mark("budget", noted)
    found = [partial(_overrun, store, run, summary, budget, 0.0, "")] if budget else []
    uncharged = 0.0
    for ancestor in store.ancestors(summary):
        history = store.recent(ancestor.id)
        uncharged += history.uncharged_seconds
        if noted := history.marks.get("budget"):
            whose = f", the budget of run {ancestor.id}"
            found.append(partial(_overrun, store, run, ancestor, Budget(**noted), uncharged, whose))
    return list(found)


def _overrun(store: Store, run: Run, owner: Summary, budget: Budget, uncharged: float, whose: str) -> str | None:
    run.flush()
    now = run.clock.now()
    midnight = now // _DAY * _DAY
    if budget.seconds is not None:
        uncharged += run.history.uncharged_seconds + run.history.unfinished_seconds(now)
    spend = store.flow_spend(owner.flow, midnight, owner.path) if budget.daily else store.family_spend(owner.id)
    overrun = budget.overrun(spend._replace(seconds=spend.seconds + uncharged))
    return overrun and overrun + whose
