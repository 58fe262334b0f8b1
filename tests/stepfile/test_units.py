"""Durations and budgets are read as people write them, and anything else is a ValueError."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.forms.units import BUDGET_KEYS, MAX_SECONDS, parse_budget, parse_duration
from sluiceway.kernel.budget import Budget

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
NEAR_MISSES = st.text("0123456789.,$/ \t\n-+eE_msdhrunay٣²") | st.text()
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | NEAR_MISSES
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.sampled_from(["run", "day", "frozen", "1h", "$5"])


@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(0, 999), min_size=1), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(parts, gap):
    text = gap.join(f"{amount}{gap}{unit}" for unit, amount in parts.items())
    assert parse_duration(text) == pytest.approx(sum(UNITS[unit] * amount for unit, amount in parts.items()))


@given(NEAR_MISSES)
def test_any_text_is_a_duration_in_range_or_refused(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) <= MAX_SECONDS


@pytest.mark.parametrize("text", ["", "5", "-5s", "1,5h", "1e3s", "5 minutes", "1h30", "٣s", "101000d"])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("written", "budget"),
    [
        ("$5/run", Budget(dollars=5)),
        (" $0.25 / day ", Budget(dollars=0.25, daily=True)),
        ({"tokens": 9, "dollars": "1.50", "wallclock": "1h"}, Budget(tokens=9, dollars=1.5, seconds=3600)),
        ({"maxTokensOut": 7, "maxWallclockMs": 1500, "window": "day"}, Budget(tokens_out=7, seconds=1.5, daily=True)),
    ],
)
def test_a_budget_is_read(written, budget):
    assert parse_budget(written) == budget


@given(VALUES | st.dictionaries(st.sampled_from(BUDGET_KEYS) | st.integers(), VALUES, max_size=3))
def test_any_value_is_a_budget_that_limits_something_or_refused(written):
    with suppress(ValueError):
        limits = [limit for limit in parse_budget(written)._replace(daily=None) if limit is not None]
        assert limits
        assert all(0 <= limit < float("inf") for limit in limits)
