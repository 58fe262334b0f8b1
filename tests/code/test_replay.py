"""Replay by name, whatever order branches finish in, and what an edit or a failure makes run again."""

import asyncio
import json
import random
import subprocess

import pytest

from sluiceway import StepError, StepFailed, flow
from support.world import history, step


async def by_map(f, branch, items):
    return await f.map(branch, items)


async def by_gather(f, branch, items):
    return await asyncio.gather(*map(branch, items))


async def by_task_group(f, branch, items):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch(item)) for item in items]
    return [task.result() for task in tasks]


async def by_tasks(f, branch, items):
    return [await task for task in [asyncio.create_task(branch(item)) for item in items]]


fan_outs = pytest.mark.parametrize("fan", [by_map, by_gather, by_task_group, by_tasks])


def three_branches(fan, edited=""):
    @flow
    async def branches(f):
        async def branch(x):
            return [await step(f, label, label == edited) for label in (f"{x}1", f"{x}2")]

        await step(f, "before", edited == "before")
        results = await fan(f, branch, ["a", "b", "c"])
        await step(f, "after")
        return results

    return branches


RESULTS = [["A1", "A2"], ["B1", "B2"], ["C1", "C2"]]


@fan_outs
def test_only_unfinished_steps_run_and_each_result_reaches_its_own_branch(world, fan):
    world.order, world.broken = ["c1", "b1", "a1", "c2", "a2"], {"a2", "b2"}
    world.order.insert(4, "b2") if fan is by_tasks else world.broken.discard("b2")
    failed = three_branches(fan).run()
    assert failed.verdict == "step_failed"
    done = {label for label in world.ran() if label not in world.broken}

    world.order, world.broken = [], set()
    assert three_branches(fan).resume(failed.id).value == RESULTS
    assert world.ran() == sorted({"a1", "a2", "b1", "b2", "c1", "c2", "after"} - done)


@fan_outs
def test_an_edit_reruns_its_step_and_what_follows_and_keeps_its_siblings(world, fan):
    world.order = ["b1", "b2", "c1", "a1", "a2", "c2"]
    run = three_branches(fan).run().id
    world.ran()
    world.order = []
    assert three_branches(fan, edited="b1").resume(run).value == RESULTS
    assert world.ran() == ["after", "b1", "b2"]
    assert three_branches(fan, edited="b1").resume(run).value == RESULTS
    assert world.ran() == []
    assert history().steps["after"].attempts[-1].start.why.startswith("it comes after")


@pytest.mark.parametrize("seed", range(6))
def test_a_flow_with_loops_branches_a_person_and_a_child_replays_after_any_order(world, seed):
    @flow
    async def child(f, seen: list[str]):
        return await step(f, "child") + "".join(seen)

    @flow
    async def parent(f):
        seen = []

        async def branch(x):
            for turn in "12":
                seen.append(await step(f, f"{x}{turn}"))
            return x

        results = await [by_map, by_gather, by_task_group][seed % 3](f, branch, ["a", "b", "c"])
        await step(f, "sum", seen)
        if await f.human(f"Saw {seen}?"):
            return results, await f.dispatch(child, {"seen": seen})
        return None

    turns = list("aabbcc")
    random.Random(seed).shuffle(turns)
    world.order = [f"{x}{turns[: at + 1].count(x)}" for at, x in enumerate(turns)]
    parked = parent.run()
    assert world.ran() == [*sorted(world.order), "sum"]
    parent.answer(parked.id, True)
    assert parent.resume(parked.id).value == (["a", "b", "c"], "CHILD" + "".join(world.order).upper())
    assert world.ran() == ["child"]


def test_workers_that_share_a_queue_take_the_same_items_on_replay(world):
    @flow
    async def pool(f):
        items, taken = list(range(60)), []

        async def worker(number):
            while items:
                taken.append((number, await step(f, "item", item := items.pop()), item))

        await asyncio.gather(*map(worker, range(6)))
        return taken

    first = pool.run()
    assert len(world.ran()) == 60
    assert pool.resume(first.id).value == first.value
    assert world.ran() == []


def test_a_race_has_the_same_winner_on_replay(world):
    @flow
    async def race(f):
        return [await next_one for next_one in asyncio.as_completed([step(f, x) for x in "abc"])]

    world.order = ["b", "c", "a"]
    assert race.run().value == race.resume(1).value == ["B", "C", "A"]


def test_a_branch_that_awaits_its_sibling_comes_after_it(world):
    def build(version):
        @flow
        async def chain(f):
            built = asyncio.create_task(step(f, "build", version))

            async def test():
                await built
                await step(f, "test")

            await asyncio.gather(test(), step(f, "lint"))

        return chain

    build(1).run()
    world.ran()
    build(2).resume(1)
    assert world.ran() == ["build", "test"]


@pytest.mark.parametrize("limit", [None, 1])
def test_adding_an_item_to_a_map_disturbs_no_other(world, limit):
    def over(items):
        @flow
        async def each(f):
            return await f.map(lambda item: step(f, item["id"]), [{"id": x} for x in items], limit=limit)

        return each

    over("bc").run()
    world.ran()
    assert over("abc").resume(1).value == ["A", "B", "C"]
    assert world.ran() == ["a"]


def test_a_caught_failure_replays_as_that_failure(world):
    @flow
    async def careful(f):
        try:
            outcome = await step(f, "risky")
        except ValueError as error:
            outcome = f"{error} / {await step(f, 'fallback')}"
        await step(f, "last")
        return outcome

    world.broken = {"risky", "last"}
    assert careful.run().verdict == "step_failed"
    world.ran(), world.broken.clear()
    assert careful.resume(1).value == "risky broke / FALLBACK"
    assert world.ran() == ["last"]
    assert careful.resume(1, redo=["risky"]).value == "RISKY"


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code, self.handle = code, object()


def decline():
    raise Declined(code=402)


@pytest.mark.parametrize(
    ("call", "kind", "field", "value"),
    [
        ([open, "/no/such/file"], FileNotFoundError, "filename", "/no/such/file"),
        ([json.loads, "{"], json.JSONDecodeError, "pos", 1),
        ([subprocess.check_call, ["false"]], subprocess.CalledProcessError, "returncode", 1),
        ([{}.__getitem__, "key"], KeyError, "args", ("key",)),
        ([decline], Declined, "code", 402),
    ],
)
def test_a_handler_gets_the_same_exception_live_and_replayed(world, call, kind, field, value):
    @flow
    async def handled(f):
        try:
            await f.step(*call)
        except kind as error:
            return isinstance(error, StepError), getattr(error, field), str(error)

    with pytest.raises(kind) as plain:
        call[0](*call[1:])
    assert handled.run().value == handled.resume(1).value == (True, value, str(plain.value))


def test_what_cannot_be_stored_of_an_exception_is_missed_at_once(world):
    @flow
    async def handled(f):
        try:
            await f.step(decline)
        except Declined as error:
            return error.handle

    assert "`handle` of the exception from step decline cannot be stored" in handled.run().message


def test_every_failure_that_nobody_caught_is_tried_again_by_one_resume(world):
    @flow
    async def both(f):
        try:
            return await asyncio.gather(step(f, "a"), step(f, "b"))
        except StepFailed as error:
            await step(f, "tidy")
            raise RuntimeError("gave up") from error

    world.broken, world.order = {"a", "b"}, ["a", "b", "tidy"]
    assert "RuntimeError: gave up" in both.run().message
    world.broken, world.order = set(), []
    assert both.resume(1).value == ["A", "B"]


def test_a_map_starts_nothing_after_a_failure_and_lets_running_steps_finish(world):
    @flow
    async def each(f):
        try:
            await f.map(lambda x: step(f, x), list("abcd"), limit=2)
        except ValueError:
            return await step(f, "after")

    world.broken, world.order = {"a"}, ["a", "b"]
    assert each.run().value == "AFTER"
    assert world.log in (["a", "b", "after"], ["a", "after"])
    world.ran()
    assert each.resume(1).value == "AFTER"
    assert world.ran() == []


def test_steps_that_an_edit_removed_are_no_longer_shown(world):
    def doing(labels):
        @flow
        async def some(f):
            for label in labels:
                await step(f, label)

        return some

    doing("abc").run()
    doing("ab").resume(1)
    assert [log.id for log in history().current()] == ["a", "b"]
