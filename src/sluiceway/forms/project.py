"""Reads a project's `flows.json`."""

from sluiceway.forms.documents import parse
from sluiceway.forms.program import Source
from sluiceway.steps.config import Config


def read_config(source: Source) -> Config:
    """The settings that govern a flow. Raises a `config_invalid` Refusal."""
    if source.config_path is None or source.config_text is None:
        return Config()
    document = parse(source.config_text, source.config_path, "config_invalid")
    config = document.convert(Config)
    if config.plugins:
        raise document.refusal(
            "`plugins` do not run here. Remove them, and reach their tools through `mcp`.", "plugins"
        )
    if config.cli is not None and not config.cli.strip():
        raise document.refusal("`cli` must not be empty. Name a program, such as claude or codex.", "cli")
    for name, server in config.mcp.items():
        if bool(server.command) == bool(server.url):
            raise document.refusal(f"MCP server `{name}` needs a `command` or a `url`, and not both.", "mcp", name)
        if server.headers if server.command else server.args or server.env:
            message = f"in MCP server `{name}`, `args` and `env` go with `command`, and `headers` with `url`."
            raise document.refusal(message, "mcp", name)
    return config
