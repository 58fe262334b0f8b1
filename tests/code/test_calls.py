"""Each call on `f`, its gates, and the ways a flow ends."""

import asyncio
import contextlib
import contextvars
import datetime as dt
import functools
import sys
import threading
import time

import pytest

from sluiceway import CommandResult, Refusal, StepFailed, flow, gates
from support.project import eventually
from support.world import history, step


def run(body):
    return flow(body).run()


def test_a_command_gets_awkward_text_as_it_is(world, tmp_path):
    text = 'it\'s "quoted" `x`\n$(touch x)'

    async def body(f):
        return [
            await f.run(["printf", "%s", text]),
            await f.run('printf %s "$TEXT"', env={"TEXT": text}),
            await f.run("cat", stdin=text * 100_000) == text * 100_000,
            await f.run("pwd", cwd=tmp_path),
        ]

    assert run(body).value == [text, text, True, f"{tmp_path}\n"]
    assert not (tmp_path / "here" / "x").exists()


def test_a_nonzero_exit_raises_unless_it_is_to_be_recorded(world):
    async def body(f):
        recorded = await f.run("echo out; echo err >&2; exit 3", on_nonzero="record")
        try:
            await f.run("echo no; exit 4", name="strict")
        except StepFailed as error:
            return recorded, bool(recorded), error.step, error.reason, error.result.exit_code

    assert run(body).value == (CommandResult(3, "out\n", "err\n"), False, "strict", "verification_failed", 4)


def test_gates_chain_retry_their_step_and_are_not_asked_again_on_replay(world):
    def third(text):
        world.log.append("judged")
        return int(text) >= 3, f"only {text.strip()}"

    @flow
    async def gated(f):
        counted = f.run("echo >> n; wc -l < n", max_iterations=3, name="count")
        return (
            await counted.gate(gates.regex(r"\d")).gate({"type": "word_count_bounds", "max": 1}).gate(third, "thrice")
        )

    assert int(gated.run().value) == 3
    attempts = history().steps["count"].attempts
    assert attempts[0].end.message == "gate predicate failed: thrice: only 1"
    assert [kind for kind, _, _ in attempts[2].end.verdicts][1:] == ["regex_match", "word_count_bounds", "predicate"]
    assert len(world.ran()) == 3
    assert gated.resume(1).ok
    assert world.ran() == []


async def never(value):
    return False


def asserts(value):
    assert value == "b", "it must be b"


@pytest.mark.parametrize(
    ("gate", "said"),
    [
        (gates.contains("b"), "is not in the output"),
        (gates.command(["test", "a b", "=", "c"]), "exited 1"),
        (gates.schema({"type": "integer"}), "is not of type"),
        (gates.word_count(min=2), "at least 2"),
        (gates.artifact_exists("out.md"), "out.md was not created"),
        (gates.steps_green("build"), "build has recorded no exit code"),
        (lambda value: None, "it returned None"),
        (never, "never returned False"),
        (asserts, "it must be b"),
    ],
)
def test_nothing_runs_after_a_failed_gate(world, gate, said):
    async def body(f):
        await step(f, "a").gate(gate)
        await step(f, "next")

    assert said in run(body).message
    assert world.ran() == ["a"]


def test_async_steps_share_the_flows_loop_and_context_and_plain_ones_may_have_their_own(world):
    user = contextvars.ContextVar("user")

    async def body(f):
        user.set("ann")
        arrived = asyncio.Barrier(3)

        async def meet(number):
            await arrived.wait()
            return number, user.get()

        own = await f.step(lambda: asyncio.run(asyncio.sleep(0, "own")))
        alone = await f.step(lambda: asyncio.sleep(0, user.get()))
        return own, alone, await f.map(lambda number: f.step(meet, number), range(3))

    assert run(body).value == ("own", "ann", [(0, "ann"), (1, "ann"), (2, "ann")])


@pytest.mark.parametrize("limit", [3, 100])
def test_a_map_runs_as_many_at_once_as_its_limit_and_no_more(world, limit):
    together, inside, counts = threading.Barrier(limit, timeout=60), set(), []

    def meet(item):
        inside.add(item)
        together.wait()
        counts.append(len(inside))
        together.wait()
        inside.remove(item)

    async def body(f):
        await f.map(lambda item: f.step(meet, item), range(2 * limit), limit=limit)

    assert run(body).ok
    assert set(counts) == {limit}


def test_a_timeout_is_the_steps_unless_its_function_takes_one(world):
    async def body(f):
        found = [await f.step(lambda timeout: timeout, timeout=7)]
        for slow in (f.step(asyncio.sleep, 60, timeout="20ms"), f.run("sleep 60", timeout=0.05)):
            try:
                await slow
            except TimeoutError as error:
                found.append(error.reason)
        return found

    assert run(body).value == [7, "timeout", "timeout"]


def test_the_time_is_the_same_on_replay(world):
    @flow
    async def timed(f):
        began = await f.now()
        await f.sleep(began + dt.timedelta(milliseconds=50))
        return began, await f.now()

    began, ended = timed.run().value
    assert abs(began.timestamp() - time.time()) < 60
    assert ended - began >= dt.timedelta(milliseconds=49)
    assert timed.resume(1).value == (began, ended)


@pytest.mark.parametrize(
    ("verdict", "ends", "code"),
    [("success", "success", 0), ("declined", "declined", 0), ("step_failed", "step_failed", 1),
     ("needs_human", "needs_human", 3), ("canceled", "step_failed", 1), ("budget_exceeded", "step_failed", 1)],
)  # fmt: skip
def test_done_ends_the_flow_after_its_finally_blocks(world, verdict, ends, code):
    async def body(f):
        try:
            try:
                f.done(verdict, detail="because")
            except Exception:
                await step(f, "handler")
        finally:
            await step(f, "tidy")
        await step(f, "later")

    result = run(body)
    assert (result.verdict, result.exit_code, world.ran()) == (ends, code, ["tidy"])
    assert ("unsupported_completion" in result.message) == (verdict != ends)


@pytest.mark.parametrize("how", ["gather", "group", "bare except"])
def test_done_cannot_be_swallowed(world, how):
    async def body(f):
        async def decline():
            f.done("declined")

        if how == "gather":
            await asyncio.gather(decline(), f.human("Well?"), return_exceptions=True)
        elif how == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(decline())
                group.create_task(f.human("Well?"))
        else:
            with contextlib.suppress(BaseException):
                await decline()
        await step(f, "later")

    assert (run(body).verdict, world.ran()) == ("declined", [])


def test_parking_runs_no_clean_up_step_and_cannot_be_swallowed(world):
    async def body(f):
        try:
            while True:
                try:
                    return await f.human("Well?")
                except BaseException:
                    continue
        finally:
            await step(f, "tidy")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sluiceway.forms.code.execution.UNWIND_SECONDS", 0.1)
        assert (run(body).verdict, world.ran()) == ("needs_human", [])


def test_a_flow_does_not_park_while_a_branch_has_work_of_its_own(world):
    async def body(f):
        async def busy():
            await asyncio.sleep(0.05)
            await asyncio.to_thread(time.sleep, 0.05)
            await step(f, "then")

        await asyncio.gather(f.human("Well?"), busy())

    assert (run(body).verdict, world.ran()) == ("needs_human", ["then"])


async def dropped(f):
    step(f, "lost")
    await step(f, "deploy")


async def kept(f):
    later = step(f, "lost")
    return bool(later)


async def unmapped(f):
    f.map(functools.partial(step, f), ["lost"])


async def fired(f):
    asyncio.create_task(f.run("exit 1"))  # noqa: RUF006
    await asyncio.sleep(0.01)


@pytest.mark.parametrize("body", [dropped, kept, unmapped, fired])
def test_a_step_that_is_never_awaited_fails_the_flow_with_its_line(world, body):
    result = run(body)
    assert result.verdict == "step_failed"
    assert "[unawaited_step]" in result.message
    line = body.__code__.co_firstlineno + 1
    assert any(
        f"{file}:{at}:" in result.message
        for file, at in [(__file__, line), (step.__code__.co_filename, step.__code__.co_firstlineno + 1)]
    )
    assert world.ran() == []


async def unstorable_step(f):
    await f.step(threading.Lock)


async def unstorable_value(f):
    return {"lock": threading.Lock()}


async def unstorable_item(f):
    await f.map(f.step, [threading.Lock])


@pytest.mark.parametrize("body", [unstorable_step, unstorable_item, unstorable_value])
def test_a_result_that_cannot_be_stored_fails_with_its_line(world, body):
    message = run(body).message
    assert "[unstorable_result]" in message
    assert f"{__file__}:{body.__code__.co_firstlineno + 1}" in message


def greet(name):
    return name


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda f: f.step(greet, name="x"), "functools.partial(greet, name=...)"),
        (lambda f: f.step(never(1)), "not f.step(fn(x))"),
        (lambda f: f.step(sum, (n for n in range(3))), "Give the step a list"),
        (lambda f: f.step(lambda: f.now()), "not inside a step"),
        (lambda f: f.run("true", timout="1m"), "Did you mean `timeout`?"),
        (lambda f: f.run("true", timeout="soon"), "is not a duration"),
        (lambda f: f.run("true", max_iterations=0), "1 or more"),
        (lambda f: f.run("true", secrets=["KEY"]), "@flow(secrets=['KEY'])"),
        (lambda f: f.run(["echo", None]), "is text or a path"),
        (lambda f: f.run([]), "not empty"),
        (lambda f: f.run("true").gate("pytest"), "gates.command('pytest')"),
        (lambda f: f.run("true").gate({"type": "regex"}), "[unknown_gate_kind]"),
        (lambda f: f.human("Which?", choices="ab"), "`choices` is a list"),
        (lambda f: f.map(greet, ["a"]), "needs an async function"),
        (lambda f: f.llm("Hi", cli=str(None), output=threading.Thread), "`output` is a JSON Schema or a type"),
        (lambda f: f.agent("a", task="t", cli=str(None), mode="readonly"), "Did you mean `read-only`?"),
        (lambda f: f.agent("a", task="t", cli=str(None), permissions={"globs": []}), "`permissions` has no `globs`"),
        (lambda f: f.llm("Hi"), "[cli_unresolved]"),
        (lambda f: f.dispatch("missing.py"), "[flow_not_found]"),
        (lambda f: sys.exit(0), "SystemExit"),
    ],
)
def test_a_wrong_call_names_its_fix(world, call, said):
    async def body(f):
        await call(f)

    result = run(body)
    assert result.verdict == "step_failed"
    assert said in result.message
    assert "sluiceway/" not in result.message


@flow
async def greeting(f, name: str, times: int = 1):
    return await f.step(lambda: name * times)


def test_a_flow_runs_from_plain_and_async_python_and_inside_another(world):
    async def outer(f):
        return await greeting(f, "c", 3)

    async def main():
        return [result.value for result in await asyncio.gather(greeting.run_async("a"), greeting.run_async("b", 2))]

    assert asyncio.run(main()) == ["a", "bb"]
    assert run(outer).value == "ccc"
    with pytest.raises(Refusal, match="Did you mean `times`"):
        greeting.run(name="a", time=2)


def test_a_resume_from_another_folder_says_so(world, tmp_path, monkeypatch, caplog):
    greeting.run("a")
    monkeypatch.chdir(tmp_path)
    assert greeting.resume(1).ok
    assert "cwd_differs" in caplog.text


def test_cancelling_an_async_run_stops_its_process_and_leaves_it_resumable(world, tmp_path):
    @flow
    async def slow(f):
        return await f.run("test -e started && echo again || { touch started; sleep 600; }")

    async def main():
        task = asyncio.create_task(slow.run_async())
        await asyncio.to_thread(eventually, (tmp_path / "here" / "started").exists)
        task.cancel()
        await asyncio.wait([task])
        return await slow.resume_async(1)

    assert asyncio.run(main()).value == "again\n"
