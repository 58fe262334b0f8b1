"""What a run is charged."""

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.kernel.run import Run
from sluiceway.steps.agents import prices
from sluiceway.steps.agents.prices import Tokens
from support.model_server import USAGE, Call, Say, need_agents

COUNT = st.integers(0, 150_000)


def listed(model, tokens, **options):
    usage = genai_prices.Usage(
        input_tokens=tokens.all_input,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write + tokens.cache_write_1h,
        cache_write_1h_tokens=tokens.cache_write_1h,
        output_tokens=tokens.output,
    )
    return pytest.approx(float(genai_prices.calc_price(usage, model, **options).total_price))


@given(
    st.sampled_from(["claude-opus-5", "claude-sonnet-4-5", "gpt-5.5", "gemini-2.5-flash"]),
    st.builds(Tokens, COUNT, COUNT, COUNT, COUNT, COUNT),
)
def test_frozen_rates_give_the_librarys_price(model, tokens):
    assert prices.cost(Run(), model, tokens) == listed(model, tokens)


def test_fast_mode_has_its_own_price():
    tokens = Tokens(input=1000, output=1000)
    fast = prices.cost(Run(), "claude-opus-5", tokens, fast=True)

    assert fast == listed("claude-opus-5", tokens, price_context={"speed": "fast"})
    assert fast > prices.cost(Run(), "claude-opus-5", tokens)


def test_a_run_keeps_the_prices_that_it_began_with(monkeypatch):
    run, tokens = Run(), Tokens(input=10**6)
    before = prices.cost(run, "claude-opus-5", tokens)
    monkeypatch.setattr(prices, "look_up", lambda *_, **__: {kind: [(-1, 999.0)] for kind in Tokens._fields})

    assert prices.cost(Run(history=run.history), "claude-opus-5", tokens) == before
    assert prices.cost(Run(), "claude-opus-5", tokens) == 999


def test_a_sub_agents_requests_are_charged_too(repo, model):
    need_agents("claude")
    delegate = Call("Agent", {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"})
    model.script(delegate, Say("nothing here"), Say("done"))

    repo.flow("run", repo.steps({"id": "edit", "type": "agent", "cli": "claude", "instruction": "Work."}))

    three = Tokens(input=3 * USAGE.fresh, cache_read=3 * USAGE.cache_read, output=3 * USAGE.output)
    spent = repo.show()["spent"]
    assert (spent["tokens"], spent["dollars"]) == (sum(three), listed("claude-opus-5", three))


def test_a_local_model_counts_toward_tokens_and_is_never_shown_as_free(repo, model):
    model.otherwise = Say("hello")
    ask = {"type": "llm", "cli": f"{model.url}/v1", "model": "gpt-oss-20b", "prompt": "Say hello."}
    steps = [ask | {"id": "first"}, ask | {"id": "second", "dependsOn": ["first"]}]
    repo.env |= {
        "OPENAI_CUSTOM_HEADERS": "authorization: Bearer private\nX-Gateway: private",
        "OPENAI_ORG_ID": "private",
    }

    said = repo.flow("run", repo.steps(*steps, budget={"tokens": 100, "dollars": 5}), code=1).stderr

    assert "[budget_unmetered]" in said
    shown = repo.show()
    assert (shown["verdict"], shown["spent"]["tokens"]) == ("budget_exceeded", USAGE.input + USAGE.output)
    assert shown["spent"]["unmetered"] and shown["spent"]["dollars"] != 0
    assert model.requests[0].key == "none", "the OpenAI key is for OpenAI"
    assert "private" not in str(model.requests[0].headers)


@pytest.mark.parametrize("prefix", ["", "arn:aws:bedrock:us-east-1:123456789012:inference-profile/"])
def test_a_bedrock_model_has_bedrocks_price(prefix):
    model, tokens = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", Tokens(input=1000, output=1000)
    assert prices.cost(Run(), prefix + model, tokens) == listed(model, tokens, provider_id="aws")
