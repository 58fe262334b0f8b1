"""An MCP server on the official SDK. Run as a script it speaks stdio, and keeps its files in the working folder."""

import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

READS = ToolAnnotations(read_only_hint=True)


class Ticket(BaseModel):
    id: int
    title: str


def make_server(folder):
    server, tickets, calls = MCPServer("tracker", log_level="CRITICAL"), folder / "tickets", []

    @server.tool()
    def create(title: str) -> Ticket:
        """Files a ticket. While a file called `hold` exists, it then writes its pid to `held` and does not answer."""
        with tickets.open("a") as file:
            print(title, file=file)
        while (folder / "hold").exists():
            (folder / "held").write_text(str(os.getpid()))
            time.sleep(0.05)
        return Ticket(id=len(titles()), title=title)

    @server.tool(name="list-titles", annotations=READS)
    def titles() -> list[str]:
        return tickets.read_text().splitlines() if tickets.exists() else []

    @server.tool(annotations=READS, structured_output=False)
    def count() -> str:
        calls.append(None)
        return f"call {len(calls)}"

    @server.tool(annotations=READS, structured_output=False)
    def variable(name: str) -> str:
        print(f"asked for {os.environ.get(name)}", file=sys.stderr, flush=True)
        return os.environ.get(name, "unset")

    @server.tool(annotations=READS)
    def picture() -> Image:
        return Image(data=b"png", format="png")

    @server.tool()
    def reject() -> str:
        raise ToolError("the project is archived")

    @server.tool()
    def die() -> str:
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(1)

    return server


@contextmanager
def serve_http(folder, token, faults):
    """Gives the URL. Each of `faults` is a status and its headers, and answers one call of a tool."""
    import uvicorn

    app = make_server(folder).streamable_http_app()

    async def guarded(scope, receive, send):
        headers, fault = dict(scope.get("headers", ())), None
        if scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {token}".encode():
            fault = 401, []
        elif faults and headers.get(b"mcp-method") == b"tools/call":
            fault = faults.pop(0)
        if not fault:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": fault[0], "headers": fault[1]})
        return await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(guarded, log_config=None, ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


if __name__ == "__main__":
    make_server(Path.cwd()).run()
