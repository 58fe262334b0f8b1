"""On random graphs with random failures, edits and interruptions, a journal changes the cost and never the result."""

import os
import random

import pytest

from flowing import Flow, StepState, task


class Crash(BaseException):
    pass


def body(name, salt, calls):
    def work(**deps):
        calls.append(name)
        if name in os.environ["TEST_CRASHES"].split():
            raise Crash
        if name in os.environ["TEST_FAILS"].split():
            raise OSError(name)
        return (salt + sum(weight * (deps[dep] or 0) for weight, dep in enumerate(sorted(deps), 2))) % 7

    return work


def build(specs, calls, **options):
    tasks = {}
    for name, spec in specs.items():
        tasks[name] = task(
            body(name, spec["salt"], calls),
            name=name,
            depends_on=[tasks[need] for need in spec["needs"]],
            when=(lambda **deps: sum(value or 0 for value in deps.values()) % 3 != 1) if spec["gated"] else None,
            allow_skipped=spec["joins"],
        )
    return Flow(*tasks.values(), fail_fast=False, **options), tasks


def random_spec(rng, earlier):
    needs = rng.sample(earlier, min(len(earlier), rng.randrange(4)))
    return {"salt": rng.randrange(99), "needs": needs, "gated": rng.random() < 0.2, "joins": rng.random() < 0.5}


def outcomes(flow):
    return {name: (result.state, result.value) for name, result in flow.results.items()}


def identity(specs, results, name):
    """All that a task's result rests on, worked out without the product's keys."""
    spec = specs[name]
    done = [need for need in spec["needs"] if results[need][0] is StepState.SUCCEEDED]
    return (
        name,
        spec["salt"],
        spec["gated"],
        frozenset(spec["needs"]),
        frozenset(identity(specs, results, n) for n in done),
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_journaled_run_equals_a_fresh_one_and_repeats_no_work(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    names = [f"t{n}" for n in range(rng.randrange(2, 14))]
    specs = {name: random_spec(rng, names[:at]) for at, name in enumerate(names)}
    journal, finished, perhaps_finished = tmp_path / "journal.jsonl", set(), set()

    def fresh(fails):
        monkeypatch.setenv("TEST_CRASHES", "")
        monkeypatch.setenv("TEST_FAILS", " ".join(fails))
        flow, _ = build(specs, [])
        flow.run()
        return outcomes(flow)

    for _ in range(8):
        if rng.random() < 0.6:
            at = rng.randrange(len(names))
            specs[names[at]] = random_spec(rng, names[:at])
        healthy = fresh([])
        ids = {name: identity(specs, healthy, name) for name in names}
        expected = fresh(
            [name for name in names if ids[name] not in finished | perhaps_finished and rng.random() < 0.15]
        )
        crashes = rng.random() < 0.3
        monkeypatch.setenv("TEST_CRASHES", rng.choice(names) if crashes else "")
        calls = []
        flow, _ = build(specs, calls, journal_path=journal, max_workers=1 if crashes else rng.randint(1, 4))
        try:
            flow.run()
        except Crash:
            perhaps_finished |= {ids[name] for name in calls}
            with journal.open("ab") as file:
                file.write(b'{"sluiceway":1,"crc":"0'[: rng.randrange(24)])
        else:
            assert outcomes(flow) == expected
        assert len(calls) == len(set(calls)) and not finished & {ids[name] for name in calls}
        finished |= {ids[name] for name, result in flow.results.items() if result.state is StepState.SUCCEEDED}


@pytest.mark.parametrize("seed", range(20))
def test_resume_after_failures_and_overrides_equals_a_fresh_run(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    names = [f"t{n}" for n in range(rng.randrange(2, 14))]
    specs = {name: random_spec(rng, names[:at]) for at, name in enumerate(names)}
    monkeypatch.setenv("TEST_CRASHES", "")
    monkeypatch.setenv("TEST_FAILS", " ".join(rng.sample(names, 2)))
    flow, tasks = build(specs, [], journal_path=tmp_path / "journal.jsonl" if seed % 2 else None)
    flow.run()
    monkeypatch.setenv("TEST_FAILS", "")
    for name in rng.sample(names, 2):
        flow.override(tasks[name], value := rng.randrange(7))
        flow.resume()
        specs[name] = {"salt": value, "needs": [], "gated": False, "joins": False}
        reference, _ = build(specs, [])
        reference.run()
        assert outcomes(flow) == outcomes(reference)
