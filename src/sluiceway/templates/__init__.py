"""The starters that `flow new` writes, and the skill that shows three of them to agents."""

import re
from pathlib import Path

SUFFIXES = {"steps": ".yaml", "code": ".py", "machine": ".yaml", "graph": ".py"}
"""By form."""

_HERE = Path(__file__).parent


def starter(form: str, name: str, cli: str | None = None) -> str:
    """With a `cli` it has an agent behind a gate. Without, it runs as it is, with no key."""
    text = (_HERE / ("agent" if cli else "") / f"{form}.txt").read_text(encoding="utf-8")
    return re.sub("<(NAME|CLI)>", lambda blank: name if blank[1] == "NAME" else cli or "", text)


def skill() -> str:
    text = (_HERE / "skill.txt").read_text(encoding="utf-8")
    return re.sub(r"<STARTER (\w+) (\w+)>\n", lambda blank: starter(blank[1], blank[2], "claude"), text)
