"""What a project's `flows.json` holds."""

from __future__ import annotations

from typing import Any

from msgspec import Struct


class McpServer(Struct, forbid_unknown_fields=True, frozen=True):
    """A server that is started with `command`, or reached at `url`. `env` names the variables that it is given."""

    command: str | None = None
    args: list[str] = []
    env: list[str] = []
    url: str | None = None
    headers: dict[str, str] = {}


class Config(Struct, forbid_unknown_fields=True, frozen=True):
    """`models` is an exact allowlist: absent allows any model, and empty allows none."""

    cli: str | None = None
    executors: list[str] = []
    models: list[str] | None = None
    mcp: dict[str, McpServer] = {}
    deploy: dict[str, Any] | None = None
    plugins: list[Any] = []
