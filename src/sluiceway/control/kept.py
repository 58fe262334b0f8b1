"""The copy of its flow that a run keeps, and the secrets that are kept out of it.

Where a flow file or an argument spells out a secret, the store gets the variable's name in its place, and the runner
puts the value back from its own environment.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sluiceway.forms.program import Source
from sluiceway.kernel.masking import Masker
from sluiceway.kernel.records import Began
from sluiceway.steps.site import CREDENTIALS, Settings

if TYPE_CHECKING:
    from sluiceway.steps.config import Config

_SEAL = re.compile(r"<secret \$(\w+)>")
_SHORTEST_CREDENTIAL = 12  # A stand-in such as "dummy" is no key, and masking it would spoil other text.


class Secrets:
    """The values of a flow's declared secrets, and of well-known credentials."""

    def __init__(self, declared: Iterable[str], config: Config, env: Mapping[str, str]) -> None:
        implied = [
            name for name in (*CREDENTIALS, *config.credentials) if len(env.get(name, "")) >= _SHORTEST_CREDENTIAL
        ]
        self._names = {env[name]: name for name in (*implied, *declared) if env.get(name, "").strip()}
        self._written = Masker(config.written_secrets)
        tokens = [token for value in config.written_secrets if len(token := value.split()[-1]) >= _SHORTEST_CREDENTIAL]
        self.mask = Masker([*self._names, *tokens])

    def seal(self, text: str) -> str:
        if not self._names:
            return text
        values = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        return re.sub(values, lambda found: f"<secret ${self._names[found[0]]}>", text)

    def keep(self, source: Source, settings: Settings, at: float) -> Began:
        config = source.config_text and self.seal(self._written(source.config_text))
        place = {"entry": source.entry, "config_path": source.config_path and str(source.config_path), "config": config}
        return Began(at, self.seal(source.text), {**place, "read": at, "asked": settings._asdict()})


def unseal(text: str, env: Mapping[str, str]) -> str:
    return _SEAL.sub(lambda found: env.get(found[1], found[0]), text)


def kept_source(path: str, began: Began, env: Mapping[str, str]) -> Source:
    config_path, config = began.settings["config_path"], began.settings["config"]
    return Source(
        Path(path),
        unseal(began.source, env),
        began.settings["entry"],
        config_path and Path(config_path),
        config and unseal(config, env),
    )


def kept_settings(began: Began) -> Settings:
    return Settings(**began.settings["asked"])
