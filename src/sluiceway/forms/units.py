"""Durations and budgets, as people write them. Each parser raises ValueError with the right spelling."""

import re
from collections.abc import Mapping
from math import isfinite
from typing import Annotated, Any

from msgspec import Meta

from sluiceway.kernel.budget import Budget
from sluiceway.kernel.errors import did_you_mean

MAX_SECONDS = 100 * 365 * 86400

Milliseconds = Annotated[int, Meta(gt=0, le=MAX_SECONDS * 1000)]

_LONGEST = 200  # Characters of a duration.
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*(ms|s|m|h|d)", re.IGNORECASE | re.ASCII)
_DOLLARS = re.compile(r"\s*\$([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*(?:/\s*(run|day))?\s*")

_SIMPLE_KEYS = {"tokens": "tokens", "dollars": "dollars", "wallclock": "seconds"}
_MAX_KEYS = {
    "maxTokens": "tokens",
    "maxTokensIn": "tokens_in",
    "maxTokensOut": "tokens_out",
    "maxDollars": "dollars",
    "maxWallclockMs": "seconds",
}
BUDGET_KEYS = (*_SIMPLE_KEYS, *_MAX_KEYS, "window", "pricing")


def parse_duration(text: str) -> float:
    """Seconds, from parts such as `90s`, `1h 30m` or `250ms`."""
    seconds, at, text = 0.0, 0, text.strip()
    while at < _LONGEST and (part := _PART.match(text, at)):
        seconds, at = seconds + float(part[1]) * _SECONDS[part[2].lower()], part.end()
    if not text or at < len(text):
        raise ValueError(f"`{text[:80]}` is not a duration. Write one such as 500ms, 90s, 10m, 1h 30m or 2d.")
    if seconds > MAX_SECONDS:
        raise ValueError(f"`{text[:80]}` is more than the longest duration, 100 years.")
    return seconds


def parse_budget(budget: object) -> Budget:
    """From `$5/run`, `$20/day`, or a mapping of limits."""
    if isinstance(budget, Mapping):
        return _from_mapping(budget)
    if isinstance(budget, str) and (found := _DOLLARS.fullmatch(budget)):
        return Budget(dollars=float(found[1]), daily=found[2] == "day")
    raise ValueError(
        f"`{str(budget)[:80]}` is not a budget. Write '$5/run' or '$20/day' (in a shell, in single quotes), "
        'or {"tokens": 500000, "dollars": 5, "wallclock": "1h"}.'
    )


def _from_mapping(budget: Mapping[Any, Any]) -> Budget:
    for key in budget.keys() - BUDGET_KEYS:
        raise ValueError(f"a budget has no `{key}`.{did_you_mean(str(key), BUDGET_KEYS)}")
    if budget.keys() & _SIMPLE_KEYS and budget.keys() & _MAX_KEYS:
        raise ValueError(f"a budget uses {', '.join(_SIMPLE_KEYS)}, or the max... keys, but not both.")
    if budget.get("window", "run") not in ("run", "day") or budget.get("pricing", "frozen") != "frozen":
        raise ValueError("a budget's `window` is run or day, and its `pricing` is frozen.")
    fields = _SIMPLE_KEYS | _MAX_KEYS
    limits: dict[str, Any] = {fields[key]: _limit(key, value) for key, value in budget.items() if key in fields}
    if not limits:
        raise ValueError("this budget sets no limit. Give it `tokens`, `dollars` or `wallclock`.")
    return Budget(**limits, daily=budget.get("window") == "day")


def _limit(key: str, value: object) -> float:
    if key == "wallclock":
        return parse_duration(str(value))
    money = key in ("dollars", "maxDollars")
    if money and isinstance(value, str) and (found := _DOLLARS.fullmatch(f"${value.lstrip('$')}")) and not found[2]:
        return float(found[1])
    number = type(value) is int or (money and type(value) is float and isfinite(value))
    if not (number and isinstance(value, int | float) and 0 <= value < 2**63):
        raise ValueError(f"`{key}` must be a {'' if money else 'whole '}number, 0 or more, not {str(value)[:80]!r}.")
    return value / 1000 if key == "maxWallclockMs" else value
