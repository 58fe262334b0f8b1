"""What a run has spent, and what it may."""

from typing import NamedTuple


class Spend(NamedTuple):
    """`dollars` covers the priced calls only, and `unmetered` counts the others."""

    tokens_in: int = 0
    tokens_out: int = 0
    dollars: float = 0.0
    seconds: float = 0.0
    unmetered: int = 0

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out


class Budget(NamedTuple):
    """Limits on a run or, if `daily`, on all of a flow's runs in one UTC day."""

    tokens: int | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    dollars: float | None = None
    seconds: float | None = None
    daily: bool = False

    def overrun(self, spend: Spend) -> str | None:
        """Which limit has been passed, if any. To reach a limit exactly is allowed."""
        for limit, used, form in (
            (self.dollars, round(spend.dollars, 9), "${:g}"),
            (self.tokens, spend.tokens, "{:,} tokens"),
            (self.tokens_in, spend.tokens_in, "{:,} input tokens"),
            (self.tokens_out, spend.tokens_out, "{:,} output tokens"),
            (self.seconds, round(spend.seconds, 3), "{:g}s"),
        ):
            if limit is not None and used > limit:
                return f"spent {form.format(used)} of {form.format(limit)} a {'day' if self.daily else 'run'}"
        return None
