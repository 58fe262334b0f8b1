"""`llm` steps straight to a provider's API, through the official SDKs."""

import pytest

from support.model_server import KEY, USAGE, Answer, Fail, Say
from support.project import eventually

MODELS = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-5.5"}
MOOD = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}


def ask(cli, **fields):
    return {"id": "ask", "type": "llm", "cli": cli, "model": MODELS.get(cli, "local"), "prompt": "How now?", **fields}


@pytest.mark.parametrize(("cli", "limit"), [("anthropic", "max_tokens"), ("openai", "length")])
def test_part_of_an_answer_is_never_taken_for_all_of_it_and_is_still_paid_for(repo, model, cli, limit):
    model.script(Say("broke", stop=None), Say("too lo", stop=limit), Say("whole"))

    repo.flow("run", repo.steps(ask(cli, maxIterations=2)))

    shown = repo.show()
    assert shown["step"]["ask"]["output"] == "whole"
    assert shown["spent"]["tokens"] == 3 * (USAGE.input + USAGE.output) and not shown["spent"]["unmetered"]
    assert {request.key for request in model.requests} == {KEY}


@pytest.mark.parametrize(("cli", "reason"), [("anthropic", "refusal"), ("openai", "content_filter")])
def test_an_answer_that_the_provider_stopped_fails_the_step(repo, model, cli, reason):
    model.otherwise = Say("The first step is", stop=reason)

    assert reason in repo.flow("run", repo.steps(ask(cli, maxIterations=3)), code=1).stderr
    assert len(model.requests) == 1


def test_a_key_that_a_server_sends_back_is_stored_nowhere(repo, model):
    model.otherwise = Fail(401, f"Incorrect API key provided: {KEY}")

    said = repo.flow("run", repo.steps(ask("openai")), code=1).stderr

    assert "Incorrect API key" in said and KEY not in said
    assert not [path for path in repo.home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_an_address_is_sent_the_schema_and_says_how_to_give_it_a_key(repo, model):
    model.script(Fail(401), Answer({"mood": "good"}))

    assert "OPENAI_BASE_URL" in repo.flow("run", repo.steps(ask(f"{model.url}/v1", output=MOOD)), code=1).stderr
    repo.flow("resume", 1)

    assert model.requests[1].body["response_format"]["json_schema"]["schema"] == MOOD
    assert repo.show()["step"]["ask"]["output"] == {"mood": "good"}


def test_the_third_of_ten_calls_in_a_code_flow_hits_a_limit_and_all_wait_for_it(repo, model):
    model.script(Say("ok"), Say("ok"), Fail(429, retry_after=1))
    model.otherwise = Say("ok")
    repo.write(
        "many.py",
        """
        from sluiceway import flow

        @flow(cli="openai", model="gpt-5.5")
        async def many(f):
            return await f.map(lambda number: f.llm(f"Hi {number}"), range(10))
        """,
    )

    assert repo.json("run", "many.py", "--agent-capacity", 1)["value"] == ["ok"] * 10
    assert len(model.requests) == 11 and model.requests[3].at - model.requests[2].at >= 1


def test_a_limit_that_never_lifts_is_not_waited_on_for_ever(repo, model):
    model.otherwise = Fail(429, retry_after=0.001)

    assert "[rate_limited]" in repo.flow("run", repo.steps(ask("openai")), code=1).stderr
    assert len(model.requests) == 25


@pytest.mark.parametrize("how", ["wake", "resume"])
def test_a_wait_for_a_quota_can_be_cut_short(repo, model, how):
    model.script(Fail(429, retry_after=86400), Say("hello"))
    runner = repo.spawn("run", repo.steps(ask("openai")))
    eventually(lambda: model.requests and repo.show()["step"]["ask"]["status"] == "waiting")
    if how == "resume":
        runner.terminate()
        runner.wait()

    repo.spawn(how, 1)

    eventually(lambda: repo.show()["verdict"] == "success")
