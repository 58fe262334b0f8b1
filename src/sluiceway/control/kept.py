"""The copy of its flow that a run keeps, and the secrets that are kept out of it.

Where a flow file or an argument spells out a secret, the store gets the variable's name in its place, and the runner
puts the value back from its own environment.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sluiceway.forms.program import Source
from sluiceway.kernel.masking import Masker
from sluiceway.kernel.records import Began
from sluiceway.kernel.values import Json
from sluiceway.steps.site import CREDENTIALS, Settings
lazy from sluiceway.steps.config import Config

_SEAL = re.compile(r"<(quoted )?secret \$(?:\$|(\w+)>)")
_LOOKALIKES = {"<secret $": "<secret $$", "<quoted secret $": "<quoted secret $$"}
_CLUSTER_KEYS = ("PGPASSWORD", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA")
_CLUSTER_URLS = ("FLOW_DATABASE_URL", "FLOW_WORKSPACE_REMOTE")
_HAS_LOGIN = r"://[^/]*:[^/]*@|https?://[^/]*@|password *="
_SHORTEST_CREDENTIAL = 12  # A stand-in such as "dummy" is no key, and masking it would spoil other text.


class Secrets:
    """The values of a flow's declared secrets, and of well-known credentials."""

    def __init__(self, declared: Iterable[str], config: Config, env: Mapping[str, str]) -> None:
        declared = (*declared, *env.get("FLOW_SECRETS", "").split())
        urls = (name for name in _CLUSTER_URLS if name in env and re.search(_HAS_LOGIN, env[name]))
        known = (*CREDENTIALS, *_CLUSTER_KEYS, *urls, *config.credentials)
        implied = [name for name in known if len(env.get(name, "")) >= _SHORTEST_CREDENTIAL]
        names = {env[name]: name for name in (*implied, *declared) if env.get(name, "").strip()}
        self._seals = _LOOKALIKES | {_quoted(value): f"<quoted secret ${name}>" for value, name in names.items()}
        self._seals |= {value: f"<secret ${name}>" for value, name in names.items()}
        self._written = Masker(config.written_secrets)
        tokens = [token for value in config.written_secrets if len(token := value.split()[-1]) >= _SHORTEST_CREDENTIAL]
        self.mask = Masker([*names, *tokens])

    def seal(self, text: str) -> str:
        values = "|".join(map(re.escape, sorted(self._seals, key=len, reverse=True)))
        return re.sub(values, lambda found: self._seals[found[0]], text)

    def keep(self, source: Source, settings: Settings, at: float) -> Began:
        config = source.config_text and self.seal(self._written(source.config_text))
        place = {"entry": source.entry, "config_path": source.config_path and str(source.config_path), "config": config}
        return Began(at, self.seal(source.text), {**place, "read": at, "asked": settings._asdict()})


def unseal(text: str, env: Mapping[str, str]) -> str:
    def value(seal: re.Match[str]) -> str:
        if seal[2] is None:
            return seal[0][:-1]
        return seal[0] if seal[2] not in env else _quoted(env[seal[2]]) if seal[1] else env[seal[2]]

    return _SEAL.sub(value, text)


def unsealed(data: Json, env: Mapping[str, str]) -> Json:
    if isinstance(data, dict):
        return {unseal(key, env): unsealed(item, env) for key, item in data.items()}
    if isinstance(data, list):
        return [unsealed(item, env) for item in data]
    return unseal(data, env) if isinstance(data, str) else data


def _quoted(text: str) -> str:
    """As it stands between double quotes in JSON, YAML or Python."""
    return json.dumps(text)[1:-1]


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
