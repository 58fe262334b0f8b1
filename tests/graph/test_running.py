"""A graph without a journal: the whole of flowing's surface, and the rules that we add to it."""

import asyncio
import contextvars
import functools
import sys
import threading

import pytest

import flowing
import sluiceway
from flowing import Flow, StepResult, StepState, TaskDef, clear_registry, task

SUCCEEDED, FAILED, SKIPPED = StepState.SUCCEEDED, StepState.FAILED, StepState.SKIPPED
PATIENCE = 60


def states(flow):
    return {name: result.state.value for name, result in flow.results.items()}


def boom(**_):
    raise OSError("boom")


def test_both_names_give_the_same_objects():
    assert all(getattr(flowing, name) is getattr(sluiceway, name) for name in flowing.__all__)


def test_importing_loads_only_the_standard_library(project):
    script = "import sys; old = set(sys.modules); from sluiceway import task, Flow; print(*set(sys.modules) - old)"
    loaded = {name.partition(".")[0] for name in project.run(sys.executable, "-c", script).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"sluiceway"}
    assert not loaded & {"asyncio", "pickle", "inspect"}


def test_values_arrive_by_name_and_as_they_are(capsys):
    thing = object()
    source = task(lambda: thing, name="the-source")

    @task(depends_on=[source])
    def pair(**deps):
        return deps["the-source"], 2

    flow = Flow(pair)
    assert flow.run() is flow.results
    assert flow.value(pair) == (thing, 2) == pair(**{"the-source": thing})
    result = flow.results["pair"]
    assert result == StepResult("pair", SUCCEEDED, (thing, 2), None, result.duration_ms, 1, None, False)
    assert isinstance(pair, TaskDef) and pair.depends_on == [source] and flow.ok
    out, err = capsys.readouterr()
    assert out == "" and "pair" in err


def test_a_failure_is_a_result_and_what_was_not_reached_is_skipped():
    a = task(boom, name="a")
    b = task(lambda a: 1, name="b", depends_on=[a])
    for fail_fast in (True, False):
        flow = Flow(b, fail_fast=fail_fast)
        flow.run()
        assert states(flow) == {"a": "failed", "b": "skipped"} and not flow.ok
        assert type(flow.results["a"].error) is OSError
        assert "OSError: boom" in flow.summary()
    with pytest.raises(RuntimeError, match="boom"):
        flow.value(a)
    with pytest.raises(KeyError):
        Flow(b).value(b)


@pytest.mark.parametrize(("fail_fast", "state"), [(True, "skipped"), (False, "succeeded")])
def test_fail_fast_starts_nothing_after_a_failure(fail_fast, state):
    flow = Flow(task(boom, name="a"), task(lambda: 1, name="b"), max_workers=1, fail_fast=fail_fast)
    flow.run()
    assert states(flow) == {"a": "failed", "b": state}


def test_when_skips_a_task_and_its_dependents_and_may_raise():
    a = task(lambda: 0, name="a")
    b = task(boom, name="b", depends_on=[a], when=lambda a: a)
    c = task(boom, name="c", depends_on=[b])
    flow = Flow(c)
    flow.run()
    assert states(flow) == {"a": "succeeded", "b": "skipped", "c": "skipped"} and flow.ok
    result = Flow(task(lambda: 1, name="d", when=boom)).run()["d"]
    assert (result.state, str(result.error), result.attempts) == (FAILED, "boom", 0)


@pytest.mark.parametrize(("validate", "error"), [(boom, OSError), (lambda: False, ValueError)])
def test_validate_fails_a_task_without_an_attempt(validate, error):
    ran = []
    result = Flow(task(lambda: ran.append(1), name="a", validate=validate, retry=3)).run()["a"]
    assert (result.state, type(result.error), result.attempts, ran) == (FAILED, error, 0, [])


def test_a_gate_may_take_only_the_values_that_it_needs():
    a, b = task(lambda: 1, name="a"), task(lambda: 0, name="b")
    c = task(lambda a, b: "ran", name="c", depends_on=[a, b], when=lambda a: a, validate=lambda: None)
    assert Flow(c).run()["c"].value == "ran"


def test_the_delay_doubles_up_to_its_limit(capsys):
    result = Flow(task(boom, retry=3, retry_backoff_base_ms=4, retry_max_backoff_ms=10)).run()["boom"]
    assert (result.state, result.attempts) == (FAILED, 4) and result.duration_ms >= 22
    delays = [line.split()[4] for line in capsys.readouterr().err.splitlines() if " retry " in line]
    assert delays == ["0.004s:", "0.008s:", "0.01s:"]


@pytest.mark.parametrize(
    ("until", "state", "attempts", "error"),
    [
        (lambda n: n == 2, SUCCEEDED, 2, type(None)),
        (lambda n: 0, FAILED, 3, RuntimeError),
        (lambda n: n / 0, FAILED, 1, ZeroDivisionError),
    ],
)
def test_retry_until_uses_up_retries_and_keeps_the_last_value(until, state, attempts, error):
    numbers = iter(range(1, 9))
    result = Flow(task(lambda: next(numbers), name="a", retry=2, retry_backoff_base_ms=0, retry_until=until)).run()["a"]
    assert (result.state, result.attempts, result.value, type(result.error)) == (state, attempts, attempts, error)


def test_an_overrun_is_a_retryable_timeout_error():
    release = threading.Event()
    result = Flow(task(lambda: release.wait(), name="a", timeout_s=0.01, retry=1, retry_backoff_base_ms=0)).run()["a"]
    release.set()
    assert isinstance(result.error, TimeoutError) and result.attempts == 2


def test_a_timed_out_thread_does_not_hold_up_exit(project):
    script = "from flowing import *; import time; Flow(task(lambda: time.sleep(9999), timeout_s=.01)).run()"
    assert "timed out" in project.run(sys.executable, "-c", script).stderr


def test_a_bodys_own_timeout_error_keeps_its_message():
    own = TimeoutError("the server was slow")

    def plain():
        raise own

    async def awaited():
        raise own

    results = Flow(task(plain, timeout_s=PATIENCE), task(awaited, timeout_s=PATIENCE), fail_fast=False).run()
    assert [result.error for result in results.values()] == [own, own]


def test_a_task_starts_when_its_own_dependencies_finish():
    deep_ran = threading.Event()
    slow = task(lambda: deep_ran.wait(PATIENCE), name="slow")
    deep = task(lambda quick: deep_ran.set(), name="deep", depends_on=[task(lambda: 1, name="quick")])
    assert Flow(slow, deep).run()["slow"].value is True


def test_max_workers_are_used_and_not_exceeded():
    together = threading.Barrier(3, timeout=PATIENCE)

    def meet():
        together.wait()
        return threading.get_ident()

    results = Flow(*(task(meet, name=f"t{n}") for n in range(9)), max_workers=3).run()
    assert len({result.value for result in results.values()} - {None}) == 3


def test_a_long_chain_needs_no_recursion():
    last = task(lambda: 0, name="t0")
    for n in range(1, 3000):
        last = task(lambda **deps: sum(deps.values()) + 1, name=f"t{n}", depends_on=[last])
    assert Flow(last).run()["t2999"].value == 2999


def test_detached_tasks_join_by_themselves_run_last_and_stop_nothing():
    order = []
    a = task(lambda: order.append("a"), name="a")
    b = task(lambda a: order.append("b"), name="b", depends_on=[a])
    note = task(lambda a: order.append("note"), name="note", depends_on=[a], detached=True)
    bad = task(boom, name="bad", depends_on=[note], detached=True)
    task(boom, name="after", depends_on=[bad], detached=True)
    task(boom, name="stranger", depends_on=[a, task(boom, name="elsewhere")], detached=True)
    task(boom, name="loose", detached=True)
    flow = Flow(b)
    flow.run()
    assert order == ["a", "b", "note"] and flow.ok
    assert states(flow) == {
        "a": "succeeded",
        "b": "succeeded",
        "note": "succeeded",
        "bad": "failed",
        "after": "skipped",
    }
    assert flow.detached_failures == [flow.results["bad"]]
    clear_registry()
    assert list(flow.run()) == ["a", "b"] and flow.detached_failures == []


def test_a_detached_task_that_is_declared_again_replaces_itself():
    scope = {"task": task, "a": task(lambda: 1, name="a")}
    for n in (1, 2):
        exec(f"@task(depends_on=[a], detached=True)\ndef note(a): return {n}", scope)
    assert Flow(scope["a"]).run()["note"].value == 2


@pytest.fixture(params=["no journal", "journal"])
def journal(request, tmp_path):
    return tmp_path / "journal.jsonl" if request.param == "journal" else None


def test_resume_keeps_what_succeeded_and_fires_no_detached_task_twice(journal):
    calls, broken = [], [True]
    a = task(lambda: calls.append("a") or len(calls), name="a", cache=False)
    b = task(lambda a: calls.append("b") or (broken and boom()), name="b", depends_on=[a])
    task(lambda a: calls.append("note"), name="note", depends_on=[a], detached=True)
    flow = Flow(b, journal_path=journal)
    flow.run()
    broken.clear()
    flow.resume()
    flow.resume()
    assert calls == ["a", "b", "note", "b"] and flow.ok


def test_dependents_rerun_after_an_override_and_a_new_run_forgets_it(journal):
    a = task(lambda: 1, name="a")
    b = task(lambda a: a * 10, name="b", depends_on=[a])
    c = task(lambda b: b + 1, name="c", depends_on=[b])
    flow = Flow(c, journal_path=journal)
    flow.run()
    for planted in (2, 3):
        flow.override(a, planted)
        assert flow.resume()["c"].value == flow.resume()["c"].value == planted * 10 + 1
    assert flow.run()["c"].value == 11


def test_an_override_stands_in_for_a_failed_task(journal):
    a = task(boom, name="a")
    flow = Flow(task(lambda a: a + 1, name="b", depends_on=[a]), journal_path=journal)
    flow.run()
    flow.override(a, 1)
    assert flow.resume()["b"].value == 2 and flow.ok


def test_a_sibling_that_finishes_after_a_failure_is_recorded(journal):
    started, failed, calls = threading.Event(), threading.Event(), []

    @task
    def bad():
        started.wait(PATIENCE)
        failed.set()
        boom()

    @task
    def sibling():
        calls.append(1)
        started.set()
        return failed.wait(PATIENCE)

    flow = Flow(bad, sibling, journal_path=journal)
    assert flow.run()["sibling"].value is True
    (Flow(sibling, journal_path=journal).run if journal else flow.resume)()
    assert calls == [1]


def test_two_branches_rejoin_but_never_after_a_failure(journal):
    def build(choice, right_body=lambda pick: "R"):
        pick = task(lambda: choice, name="pick")
        left = task(lambda pick: "L", name="left", depends_on=[pick], when=lambda pick: "l" in pick)
        right = task(right_body, name="right", depends_on=[pick], when=lambda pick: "r" in pick)
        tail = task(lambda right: right, name="tail", depends_on=[right])
        join = task(lambda left, tail: [left, tail], name="join", depends_on=[left, tail], allow_skipped=True)
        return Flow(join, fail_fast=False, journal_path=journal)

    assert build("r").run()["join"].value == [None, "R"]
    flow = build("l")
    joined = flow.run()["join"]
    assert joined.value == ["L", None] and flow.resume()["join"] is joined
    assert build("").run()["join"].state is SKIPPED
    assert build("lr", boom).run()["join"].state is SKIPPED


def test_an_interrupted_flow_resumes(journal):
    calls, interrupts = [], [KeyboardInterrupt]

    @task(depends_on=[task(lambda: calls.append("a"), name="a")])
    def b(a):
        if interrupts:
            raise interrupts.pop()

    flow = Flow(b, journal_path=journal)
    with pytest.raises(KeyboardInterrupt):
        flow.run()
    assert not flow.ok
    flow.resume()
    assert flow.ok and calls == ["a"]


def test_async_bodies_and_gates_share_a_loop_even_inside_a_running_one():
    arrived, user = asyncio.Event(), contextvars.ContextVar("user")

    async def never():
        return False

    @task
    async def waits():
        await arrived.wait()
        return user.get()

    @task
    async def arrives():
        arrived.set()

    async def main():
        user.set("me")
        return Flow(waits, arrives, task(boom, when=never)).run()

    results = asyncio.run(main())
    assert results["waits"].value == "me" and results["boom"].state is SKIPPED


def test_an_async_body_is_cancelled_when_its_time_is_up():
    cancelled = threading.Event()

    @task(timeout_s=0.5)
    async def slow():
        try:
            await asyncio.sleep(9999)
        finally:
            cancelled.set()

    assert isinstance(Flow(slow).run()["slow"].error, TimeoutError) and cancelled.wait(PATIENCE)


def test_a_decorator_may_supply_arguments_of_its_own():
    def connected(fn):
        return functools.wraps(fn)(lambda **deps: fn(connection="db", **deps))

    @task(depends_on=[task(lambda: 1, name="a")])
    @connected
    def b(a, connection):
        return a, connection

    assert Flow(b).run()["b"].value == (1, "db")


def cycle(a):
    b = task(lambda **_: 1, name="b")
    b.depends_on += [a, task(lambda b: 1, name="c", depends_on=[b])]
    return Flow(b)


def then(a, fn=lambda fetch: 1, **options):
    return Flow(task(fn, **{"name": "b", "depends_on": [a], **options}))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a: Flow(), "at least one"),
        (lambda a: Flow([a]), r"a list\. Unpack it"),
        (lambda a: Flow(a, boom), "plain function boom.*@task"),
        (lambda a: Flow(a, max_workers=0), "max_workers"),
        (cycle, "b -> c -> b|c -> b -> c"),
        (lambda a: Flow(a, task(boom, name="fetch")), "two different tasks are named 'fetch'"),
        (lambda a: then(a, lambda data: 1), r"'b' depends on 'fetch'.*def b\(fetch\)"),
        (lambda a: then(a, lambda fetch, /: 1), "'b' depends on 'fetch'"),
        (lambda a: then(a, functools.partial(lambda n, data: 1, 1)), "'b' depends on 'fetch'"),
        (lambda a: then(a, lambda fetch, *, more: 1), r"'more' of its function.*depends_on=\[fetch, more\]"),
        (lambda a: then(a, when=lambda fetched: 1), "'fetched' of its when=.*Did you mean `fetch`"),
        (lambda a: then(a, validate=lambda x: 1), "'x' of its validate="),
        (lambda a: then(a, when=False), "when takes a function"),
        (lambda a: then(a, retry_until=lambda: 1), "one argument"),
        (lambda a: then(a, retry=-1), "retry must be"),
        (lambda a: then(a, timeout_s="5"), "timeout_s must be"),
        (lambda a: then(a, depends_on=a), r"depends_on=\[fetch\]"),
        (lambda a: then(a, depends_on=[a, "other"]), "no quotes"),
        (
            lambda a: then(a, boom, depends_on=[a, task(boom, detached=True)]),
            "'b' depends on 'boom', which is detached",
        ),
        (lambda a: task("fetch"), "@task\\(name='fetch'\\)"),
        (lambda a: Flow(a).override(task(boom), 1), "not part of this flow"),
    ],
)
def test_a_wiring_mistake_is_found_before_anything_runs(build, message):
    ran = []
    with pytest.raises(ValueError, match=message):
        build(task(lambda: ran.append(1), name="fetch")).run()
    assert ran == []
