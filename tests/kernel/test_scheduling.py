"""The scheduler, the attempt loop and the reuse rule, on a real store."""

import random
import threading
from contextlib import closing, contextmanager
from functools import partial

import pytest

from sluiceway.control.limits import limits
from sluiceway.kernel.budget import Budget
from sluiceway.kernel.clock import Clock, SkippingClock
from sluiceway.kernel.errors import OverBudget, StepError
from sluiceway.kernel.loop import RATE_LIMITS, perform
from sluiceway.kernel.records import Began, Finished
from sluiceway.kernel.run import Run
from sluiceway.kernel.scheduler import Node, schedule
from sluiceway.kernel.step import Lineage, Retry, Step
from sluiceway.store.journal import SqlJournal
from sluiceway.store.runs import open_store


@pytest.fixture
def store():
    with closing(open_store()) as store:
        store.create("flow", "stepfile", "flow.yaml", ".", {}, Began(0, "", {}))
        yield store


@contextmanager
def running(store, **options):
    with closing(store.own(1)) as journal:
        yield Run(journal, **options)


def node(name, needs, action, definition="", **traits):
    def build(outcomes):
        after = Lineage.join(outcomes[need].lineage for need in needs)
        return Step(
            name, "python", partial(action, name, [outcomes[n].value for n in needs]), definition, "", after, **traits
        )

    return Node(name, needs, build)


def drive(run, nodes, width=4):
    outcomes = {}
    schedule(run, nodes, outcomes, width=width, fail_fast=True)
    return outcomes


@pytest.mark.parametrize("seed", range(25))
def test_after_failures_and_edits_only_what_changed_runs_again(store, seed):
    dice = random.Random(seed)
    names = [f"n{number}" for number in range(12)]
    needs = {name: dice.sample(names[:at], min(at, dice.randrange(3))) for at, name in enumerate(names)}
    versions, broken, ran, holds = dict.fromkeys(names, 0), set(), [], set()

    def act(name, inputs, attempt):
        ran.append(name)
        if name in broken:
            raise RuntimeError
        holds.add(name)
        return expected(name, inputs)

    def expected(name, inputs=None):
        return hash((int(name[1:]), versions[name], *(map(expected, needs[name]) if inputs is None else inputs)))

    for failures in (2, 1, 1, 0):
        broken = set(dice.sample(names, failures))
        versions[edited := dice.choice(names)] += 1
        holds.discard(edited)
        holds.difference_update(_downstream(needs, set(names) - holds))
        spared = set(holds)
        ran.clear()
        with running(store) as run:
            outcomes = drive(run, [node(name, needs[name], act, str(versions[name])) for name in names])
        assert not spared.intersection(ran)
        assert len(ran) == len(set(ran))
    assert {name: outcome.value for name, outcome in outcomes.items()} == {name: expected(name) for name in names}


def _downstream(needs, roots):
    for name, before in needs.items():
        if roots.intersection(before):
            roots.add(name)
    return roots


@pytest.mark.parametrize("seed", range(5))
def test_a_step_starts_only_once_what_it_needs_is_synced(store, seed, monkeypatch):
    dice, written, synced, append = random.Random(seed), set(), set(), SqlJournal.append
    needs = {f"n{at}": [f"n{need}" for need in dice.sample(range(at), min(at, dice.randrange(3)))] for at in range(40)}

    def watched(self, records, *, sync):
        append(self, records, sync=sync)
        written.update(record.step for record in records if type(record) is Finished)
        synced.update(written if sync else ())

    monkeypatch.setattr(SqlJournal, "append", watched)
    with running(store) as run:
        outcomes = drive(run, [node(it, needs[it], lambda name, *_: synced.issuperset(needs[name])) for it in needs])
    assert [outcomes[name].value for name in needs] == [True] * 40
    assert synced == needs.keys()


def test_a_step_does_not_wait_for_an_unrelated_slow_one(store):
    released = threading.Event()
    nodes = [
        node("slow", [], lambda *_: released.wait(60)),
        node("quick", [], lambda *_: None),
        node("next", ["quick"], lambda *_: released.set()),
    ]
    with running(store) as run:
        assert drive(run, nodes)["slow"].value is True


def test_backoff_doubles_up_to_its_cap(store):
    clock, times = SkippingClock(0), []

    def fail(attempt):
        times.append(clock.now())
        raise ValueError("no")

    with running(store, clock=clock) as run:
        outcome = perform(run, Step("a", "python", fail, retry=Retry(attempts=5, delay=1, max_delay=4)))
    assert (times, outcome.status, outcome.attempts) == ([0, 1, 3, 7, 11], "failed", 5)


@pytest.mark.parametrize(("limited", "status"), [(3, "succeeded"), (10**6, "failed")])
def test_a_rate_limit_uses_no_attempts_but_is_not_waited_out_for_ever(store, limited, status):
    def call(name, inputs, attempt):
        if attempt.number <= limited:
            raise StepError("rate_limited", "slow down", "later")

    with running(store, clock=SkippingClock(0)) as run:
        outcome = drive(run, [node("a", [], call, metered=True)])["a"]
    assert (outcome.status, outcome.attempts) == (status, min(limited, RATE_LIMITS.attempts) + 1)


def test_a_cap_holds_across_parallel_steps_and_resumes(store):
    started = []

    def spend(name, inputs, attempt):
        started.append(name)
        attempt.spend(1, 1, 0.4)

    for _ in range(2):
        with running(store) as run, pytest.raises(OverBudget):
            run.limits = limits(store, store.summary(1), run, Budget(dollars=1))
            drive(run, [node(f"s{number}", [], spend) for number in range(10)], width=2)
        assert len(started) in (3, 4)


def test_a_wait_follows_a_clock_that_jumps():
    class Jumping(Clock):
        readings = iter([0.0, 0.0, 10**6])

        def now(self):
            return next(self.readings)

    Jumping().wait(threading.Event(), until=3600)
    assert list(Jumping.readings) == []
