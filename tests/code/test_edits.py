"""What counts as a change to a step, and what an edit leaves alone."""

import asyncio

import pytest

from sluiceway import flow
from support.world import history, step, work


@pytest.mark.parametrize("through_a_helper", [False, True])
def test_a_variable_that_a_steps_function_captures_counts_each_time(world, through_a_helper):
    def over(labels):
        @flow
        async def loop(f):
            def now():
                return work(label)

            found = []
            for label in labels:  # noqa: B007
                found.append(await f.step((lambda: now().strip()) if through_a_helper else now))
            return found

        return loop

    over("ab").run()
    world.ran()
    assert over("ac").resume(1).value == ["A", "C"]
    assert world.ran() == ["c"]


def test_a_counter_that_a_step_keeps_does_not_make_it_run_again(world):
    @flow
    async def counted(f):
        calls = 0

        def call():
            nonlocal calls
            calls += 1
            return work("call")

        return [await f.step(call), await f.step(call)]

    counted.run()
    world.ran()
    assert counted.resume(1).ok
    assert world.ran() == []


def test_a_step_gets_a_copy_of_its_arguments_so_a_replay_misses_nothing(world):
    @flow
    async def taking(f):
        items = [1, 2, 3]
        return await f.step(list.pop, items), items

    assert taking.run().value == taking.resume(1).value == (3, [1, 2, 3])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("by", [asyncio.Event, asyncio.Queue])
def test_a_branch_comes_after_the_one_that_signalled_it(world, by, late):
    def build(version):
        @flow
        async def signalled(f):
            signal = by()

            async def edit():
                await step(f, "edit", version)
                signal.set() if by is asyncio.Event else signal.put_nowait(None)

            async def test():
                await step(f, "prepare")
                await (signal.wait() if by is asyncio.Event else signal.get())
                await step(f, "test")

            await asyncio.gather(edit(), test())

        return signalled

    world.order = ["edit", "prepare"] if late else ["prepare", "edit"]
    build(1).run()
    world.ran()
    build(1).resume(1)
    assert world.ran() == []
    build(2).resume(1)
    assert world.ran() == ["edit", "test"]


def test_a_task_is_a_sibling_of_its_parents_steps_until_it_is_awaited(world):
    def build(version):
        @flow
        async def beside(f):
            task = asyncio.create_task(step(f, "side", version))
            await step(f, "one")
            await step(f, "two")
            await task
            await step(f, "after")

        return beside

    world.order = ["side", "one"]
    build(1).run()
    world.ran()
    build(2).resume(1)
    assert world.ran() == ["after", "side"]


async def gathered(coros):
    return await asyncio.gather(*coros)


async def grouped(coros):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coro) for coro in coros]
    return [task.result() for task in tasks]


async def as_completed(coros):
    return sorted([await each for each in asyncio.as_completed(coros)])


@pytest.mark.parametrize("together", [gathered, grouped, as_completed])
def test_adding_a_task_disturbs_no_other(world, together):
    def over(labels):
        async def branch(f, label):
            return await f.step(work, label)

        @flow
        async def each(f):
            return await together([branch(f, label) for label in labels])

        return each

    over("bcdef").run()
    world.ran()
    assert over("abcdef").resume(1).value == list("ABCDEF")
    assert world.ran() == ["a"]
    assert "branch:a/work" in history().steps


def posting(words, together=False):
    @flow
    async def post(f):
        async def say(text):
            await f.step(work, text.strip(), once=text != "new ")

        if together:
            await asyncio.gather(*(say(f"{word} ") for word in words))
        for word in () if together else words:
            await say(f"{word} ")

    return post


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "added"),
    [
        ("one one two", "new one one two two", "new two"),
        ("new one", "one one", "one"),
        ("one two", "two one", ""),
    ],
)
def test_once_steps_that_an_edit_renumbers_have_each_effect_once(world, together, before, after, added):
    posting(before.split(), together).run()
    world.ran()
    assert posting(after.split(), together).resume(1).ok
    assert world.ran() == added.split()
    assert posting(after.split(), together).resume(1).ok
    assert world.ran() == []


def test_a_captured_variable_that_is_given_an_equal_value_has_not_changed(world):
    @flow
    async def polling(f):
        def report():
            return work(status)

        for _ in range(2):
            status = await f.step(lambda: "still pending")
            await f.step(report)

    polling.run()
    world.ran()
    assert polling.resume(1).ok
    assert world.ran() == []
