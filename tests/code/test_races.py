"""Timers, races and shared objects: a replay takes the recorded path, or the flow is refused."""

import asyncio
import dataclasses
import random

import pytest

from sluiceway import flow
from support.world import history, step, work


async def under_timeout(f):
    async with asyncio.timeout(60):
        await step(f, "a")


async def map_under_timeout(f):
    async with asyncio.timeout(60):
        await f.map(lambda x: step(f, x), ["a", "b"])


async def waited_for(f):
    await asyncio.wait_for(step(f, "a"), 60)


async def waited(f):
    await asyncio.wait([asyncio.create_task(step(f, "a"))], timeout=60)


async def completed(f):
    for each in asyncio.as_completed([step(f, "a")], timeout=60):
        await each


async def cancelled_later(f):
    asyncio.get_running_loop().call_later(60, asyncio.current_task().cancel)
    await step(f, "a")


@pytest.mark.parametrize("timed", [under_timeout, map_under_timeout, waited_for, waited, completed, cancelled_later])
def test_an_asyncio_time_limit_on_a_step_is_refused_before_the_step_runs(world, timed):
    @flow
    async def limited(f):
        try:
            await timed(f)
        except Exception:
            return "caught"

    message = limited.run().message
    assert "[unrecorded_timeout]" in message and "timeout=" in message and "test_races.py:" in message
    assert world.ran() == []


def test_a_time_limit_that_races_no_step_is_left_alone(world):
    async def within():
        return await asyncio.wait_for(asyncio.sleep(0.001, "in a step"), 60)

    @flow
    async def limited(f):
        await asyncio.wait_for(asyncio.sleep(0.001), 60)
        await asyncio.sleep(0.001)
        return await asyncio.gather(f.step(within), step(f, "a"))

    assert limited.run().value == ["in a step", "A"]
    assert sorted(history().steps) == ["a", "within"]


def test_a_race_with_asyncio_sleep_has_the_same_winner_on_replay(world):
    @flow
    async def race(f):
        slow, nap = asyncio.create_task(step(f, "slow")), asyncio.create_task(asyncio.sleep(0.2, "late"))
        (first,), _ = await asyncio.wait([slow, nap], return_when=asyncio.FIRST_COMPLETED)
        return first.result(), await slow

    world.order = ["asyncio.sleep", "slow"]
    assert race.run().value == race.resume(1).value == ("late", "SLOW")
    assert world.ran() == ["slow"]


def test_branches_that_sleep_at_random_replay_in_the_same_order(world):
    @flow
    async def jittery(f):
        seen = []

        async def branch(x):
            await asyncio.sleep(0.001 + random.random() / 20)
            seen.append(x)
            seen.append(await step(f, x))

        await f.map(branch, list("abcdefgh"))
        return seen

    assert jittery.run().value == jittery.resume(1).value
    assert len(world.ran()) == 8


def test_a_heartbeat_may_be_left_running(world):
    @flow
    async def beating(f):
        async def beat():
            while True:
                await asyncio.sleep(0.01)

        heart = asyncio.create_task(beat())
        return await f.run("sleep 0.1; printf ok"), heart.done()

    assert beating.run().value == beating.resume(1).value == ("ok", False)


async def as_they_come(coros):
    for each in asyncio.as_completed(coros):
        yield await each


async def as_waited_for(coros):
    pending = [asyncio.create_task(coro) for coro in coros]
    while pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            yield task.result()


@pytest.mark.parametrize("results", [as_they_come, as_waited_for])
def test_tasks_with_no_names_are_taken_in_the_same_order_on_every_replay(world, results):
    @flow
    async def racing(f):
        async def branch(item):
            return await f.step(work, item["id"])

        coros = [branch({"id": x}) for x in "abcdefghijkl"]
        return [await f.step(work, result) async for result in results(coros)]

    first = racing.run().value
    assert len(world.ran()) == 24
    assert [racing.resume(1).value for _ in range(3)] == [first] * 3
    assert world.ran() == []


def test_tasks_with_no_names_and_no_order_are_refused(world):
    @flow
    async def racing(f):
        async def branch(item):
            return await f.step(work, item["id"])

        return [await each for each in asyncio.as_completed(map(branch, [{"id": "a"}, {"id": "b"}]))]

    assert "Give `as_completed` a list" in racing.run().message
    assert world.ran() == []


@dataclasses.dataclass
class Options:
    models: list

    def ask(self):
        return work(self.models[-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda f, options, models: f.step(lambda: work(models[-1])),
        lambda f, options, models: f.step(lambda: options.ask()),
        lambda f, options, models: f.step(options.ask),
    ],
)
def test_an_edit_to_how_the_flow_changes_a_captured_object_reruns_the_step(world, call):
    def then(model):
        @flow
        async def twice(f):
            options = Options(["small"])
            first = await call(f, options, options.models)
            options.models.append(model)
            return first, await call(f, options, options.models)

        return twice

    assert then("large").run().value == then("large").resume(1).value == ("SMALL", "LARGE")
    assert world.ran() == ["large", "small"]
    assert then("huge").resume(1).value == ("SMALL", "HUGE")
    assert world.ran() == ["huge"]


def test_what_steps_do_to_an_object_that_they_share_reruns_nothing(world):
    @flow
    async def caching(f):
        cache = {}

        def fetch(key):
            return cache.get(key) or cache.setdefault(key, work(key))

        return [await f.step(fetch, "a"), *await f.map(lambda x: f.step(fetch, x), list("bcdefg"), limit=3)]

    assert caching.run().value == caching.resume(1).value == list("ABCDEFG")
    assert len(world.ran()) == 7
