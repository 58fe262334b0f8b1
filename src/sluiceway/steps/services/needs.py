"""What each provider needs of this machine: a library, a token, a server."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
lazy import shutil
lazy import socket
lazy from urllib.request import getproxies

import msgspec

from sluiceway.kernel.errors import Diagnostic, StepError, did_you_mean
from sluiceway.kernel.masking import MASK
from sluiceway.steps.config import Config, McpServer
from sluiceway.steps.extras import how_to_install
from sluiceway.steps.site import Site

_LIBRARIES = {"slack": "slack_sdk", "github": "githubkit", "mcp": "mcp"}
_TOKENS = {"slack": ("SLACK_BOT_TOKEN",), "github": ("GH_TOKEN", "GITHUB_TOKEN")}
_URLS = {"slack": ("SLACK_API_URL", "https://slack.com/api/"), "github": ("GITHUB_API_URL", "https://api.github.com")}
_ADVICE = {"slack": "your Slack app's bot token (xoxb-...)", "github": "a token, such as `gh auth token` prints"}


def token(site: Site, provider: str) -> str:
    return next(filter(None, (site.env.get(name, "").strip() for name in _TOKENS[provider])), "")


def base_url(site: Site, provider: str) -> str:
    name, default = _URLS[provider]
    return site.env.get(name, "").strip() or default


def server_folder(site: Site) -> Path:
    """Where an MCP server is started, so that paths in `flows.json` start at that file."""
    return site.config_path.parent if site.config_path else site.cwd


def obstacles(site: Site, provider: str) -> Iterator[Diagnostic]:
    """What keeps a provider from being called, as far as can be told without a connection."""
    service, _, server = provider.partition(":")
    if service in _LIBRARIES and not find_spec(_LIBRARIES[service]):
        yield Diagnostic("extra_missing", f"{service} steps need an extra. {how_to_install(service)}")
    if service == "mcp":
        yield from _server_obstacles(site, server)
    elif service in _TOKENS:
        kind, names = f"helper_{service}.credential_missing", " or ".join(_TOKENS[service])
        if not (secret := token(site, service)):
            yield Diagnostic(kind, f"{service} steps need a token. Set {names} to {_ADVICE[service]}.")
        elif not re.fullmatch(r"[!#-&(-~]+", secret):
            yield Diagnostic(kind, f"{names} has a space, a quote or another stray character. Set the token alone.")
        if not _is_url(base_url(site, service)):
            yield Diagnostic("config_invalid", f"{_URLS[service][0]} must be a URL such as {_URLS[service][1]}")


def _server_obstacles(site: Site, name: str) -> Iterator[Diagnostic]:
    file = str(site.config_path or "flows.json")
    if (server := site.config.mcp.get(name)) is None:
        hint = did_you_mean(name, site.config.mcp) or f' Add {{"mcp": {{"{name}": {{"command": "..."}}}}}} to it.'
        yield Diagnostic("mcp_undeclared_server", f"there is no MCP server `{name}` in {file}.{hint}")
        return
    if server.url and not _is_url(server.url):
        yield Diagnostic("config_invalid", f"the `url` of MCP server `{name}` must be an http(s) URL.", file=file)
    elif server.command and not shutil.which(program(site, server), path=site.env.get("PATH")):
        message = f"MCP server `{name}` is started with `{server.command}`, which is not a program here. "
        yield Diagnostic("mcp_unreachable", message + "Install it, and put any arguments in `args`.", file=file)
    for variable in server.variables:
        if variable not in site.env:
            yield Diagnostic("secret_missing", f"MCP server `{name}` needs the variable {variable}. Set it.", file=file)


def program(site: Site, server: McpServer) -> str:
    command = os.path.expanduser(server.command or "")
    return str(server_folder(site) / command) if os.sep in command else command


def headers(site: Site, name: str) -> dict[str, str]:
    """A server's headers, with variables filled in. Credentials that the run's copy lacks come from the file."""
    server = site.config.mcp[name]
    written = server.headers
    if MASK in written.values() and site.config_path:
        now = None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            now = msgspec.json.decode(site.config_path.read_text("utf-8-sig"), type=Config).mcp.get(name)
        if now is None or now.url != server.url:
            message = f"{site.config_path} no longer has the credentials for MCP server `{name}`"
            raise StepError("config_invalid", f"{message}. Run: flow resume {site.run}")
        written = now.headers
    return {key: re.sub(r"\$\{(\w+)\}", lambda it: site.env[it[1]].strip(), value) for key, value in written.items()}


def silence(site: Site, provider: str) -> Iterator[Diagnostic]:
    """A refusal if the provider is an MCP server at a URL where nothing listens."""
    name = provider.partition(":")[2]
    if not (server := site.config.mcp.get(name)) or not server.url:
        return

    url = urlsplit(server.url)
    if getproxies().keys() & {url.scheme, "all"}:
        return  # Only the proxy can tell.
    address = url.hostname, url.port or (443 if url.scheme == "https" else 80)
    try:
        socket.create_connection(address, timeout=10).close()
    except OSError as error:
        message = f"cannot reach MCP server `{name}` at {address[0]}:{address[1]}: {error}. Start it, or fix its `url`."
        yield Diagnostic("mcp_unreachable", message, file=str(site.config_path or "flows.json"))


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
