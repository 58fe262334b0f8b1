"""What a project's `flows.json` holds."""

import re
from typing import Any

from msgspec import Struct

_SECRET_NAME = re.compile(
    "token|key|secret|passw|auth|credential|cookie|webhook|_(pat|dsn|pass|pwd)$|(database|db)_ur[li]", re.IGNORECASE
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class McpServer(Struct, forbid_unknown_fields=True, frozen=True):
    """A server that is started with `command`, or reached at `url`. `env` names the variables that it is given."""

    command: str | None = None
    args: list[str] = []
    env: list[str] = []
    url: str | None = None
    headers: dict[str, str] = {}

    @property
    def variables(self) -> list[str]:
        """The variables that it needs: those in `env`, and each `${NAME}` in `headers`."""
        return [*self.env, *_VARIABLE.findall(" ".join(self.headers.values()))]


class Config(Struct, forbid_unknown_fields=True, frozen=True):
    """`models` is an exact allowlist: absent allows any model, and empty allows none."""

    cli: str | None = None
    executors: list[str] = []
    models: list[str] | None = None
    mcp: dict[str, McpServer] = {}
    deploy: dict[str, Any] | None = None
    plugins: list[Any] = []

    @property
    def credentials(self) -> list[str]:
        """The servers' variables that are treated as secrets."""
        servers = self.mcp.values()
        return [name for it in servers for name in it.variables if name not in it.env or _SECRET_NAME.search(name)]

    @property
    def written_secrets(self) -> list[str]:
        """Credentials that are written out in headers. A run's copy of the file has them masked."""
        headers = [header for server in self.mcp.values() for header in server.headers.items()]
        return [value for name, value in headers if _SECRET_NAME.search(name) and not _VARIABLE.search(value)]
