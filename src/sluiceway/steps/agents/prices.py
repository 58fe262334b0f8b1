"""What model calls cost. A run looks each model up in genai-prices once, and keeps those rates in its journal."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

lazy import genai_prices

from sluiceway.kernel.run import Run

type Rates = dict[str, list[tuple[int, float]]]
"""For each kind of token: dollars a million, by the size of input above which each rate holds. Empty if unknown."""

_BEDROCK = re.compile(r"([a-z-]+\.)+[a-z][\w.:-]*")  # As in us.anthropic.claude-opus-5, alone or at the end of an ARN.


class Tokens(NamedTuple):
    """No token is in two of the counts."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0

    @staticmethod
    def of_anthropic(usage: Mapping[str, Any]) -> Tokens:
        fresh, read, written = (usage.get(f"{key}input_tokens") or 0 for key in ("", "cache_read_", "cache_creation_"))
        hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return Tokens(fresh, read, written - hour, hour, usage.get("output_tokens") or 0)

    @staticmethod
    def inclusive(all_input: int, output: int, cache_read: int = 0, cache_write: int = 0) -> Tokens:
        """From a provider whose count of input includes what was cached."""
        return Tokens(max(0, all_input - cache_read - cache_write), cache_read, cache_write, 0, output)

    @property
    def all_input(self) -> int:
        return sum(self) - self.output

    def plus(self, other: Tokens) -> Tokens:
        return Tokens(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def less(self, other: Tokens) -> Tokens:
        return Tokens(*(max(0, mine - theirs) for mine, theirs in zip(self, other, strict=True)))


def cost(run: Run, model: str, tokens: Tokens, *, fast: bool = False, pooled: bool = False) -> float | None:
    """Dollars, or None for a model with no known price.

    A long request costs more a token. `pooled` tokens are the sum of many requests, and are charged as short ones.
    """
    mark = f"price of {model}{', fast' * fast}"
    if (rates := run.marked(mark)) is None:
        run.mark(mark, rates := look_up(model, fast=fast))
    if not rates:
        return None
    size = 0 if pooled else tokens.all_input
    each = {kind: [rate for above, rate in tiers if size > above][-1] for kind, tiers in rates.items()}
    return float(sum(count * each[kind] for kind, count in tokens._asdict().items()) / 1e6)


def look_up(model: str, *, fast: bool = False) -> Rates:
    """Today's rates. The model may be written `provider/model`."""
    provider, _, name = model.partition("/") if "/" in model else (None, "", model)
    if _BEDROCK.fullmatch(name):
        provider = "aws"
    context = {"speed": "fast", "service_tier": "priority"} if fast else None
    try:
        found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider, price_context=context)
    except LookupError:
        return {}
    listed = {key.removesuffix("_mtok"): price for key, price in vars(found.model_price).items() if price is not None}
    if not {"input", "output"} <= listed.keys():
        return {}
    listed.setdefault("cache_write_1h", listed.get("cache_write", listed["input"]))
    rates: Rates = {}
    for kind in Tokens._fields:
        price = listed.get(kind, listed["input"])
        tiers = [(tier.start, float(tier.price)) for tier in getattr(price, "tiers", ())]
        rates[kind] = [(-1, float(getattr(price, "base", price))), *tiers]
    return rates
