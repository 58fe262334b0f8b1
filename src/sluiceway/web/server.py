"""Serves the page on loopback."""

import os
import secrets
import socket
from collections.abc import Callable

import uvicorn

from sluiceway.kernel.errors import Refusal
from sluiceway.store.runs import Store
from sluiceway.views.markup import prepare
from sluiceway.web.app import application


def serve(store: Store, port: int, announce: Callable[[str], None]) -> None:
    """Until a signal comes. Port 0 is any that is free. `announce` gets the address once that answers."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise Refusal.of("port_unavailable", f"port {port}: {reason}. Give another, or leave --port out.") from None
    token = secrets.token_urlsafe(24)
    with listener:
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
        prepare("board.html", "run.html", "shell.html", "parts.html", "graph.svg")
        config = uvicorn.Config(
            application(store, token), log_level="warning", lifespan="off", ws="none", proxy_headers=False,
            timeout_graceful_shutdown=2,
        )  # fmt: skip
        uvicorn.Server(config).run([listener])
