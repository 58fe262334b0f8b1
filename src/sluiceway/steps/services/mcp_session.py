"""A connection to an MCP server, which a runner keeps for all of its calls: servers hold state and are slow to start.

The SDK is asynchronous, so each connection has an event loop on a thread of its own.
"""

import logging
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary

import anyio
import httpx2
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from sluiceway.kernel.run import Run
from sluiceway.steps import ownership
from sluiceway.steps.services import needs
from sluiceway.steps.services.call import REQUEST_TIMEOUT, Call

_TAG = "FLOW_MCP_SESSION"
_TICK = 0.05

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or it prints tracebacks, with what servers sent.


class HttpFault(httpx2.RequestError):
    """An HTTP status that calls for its own remedy. The SDK would report them all alike."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}")
        self.response = response


class Session:
    """`check` is called many times a second during each wait, and raises to give it up."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._stack = ExitStack()
        self._stderr = self._stack.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        self._read = 0
        self._tag = os.urandom(8).hex()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._client: Future[Client] = Future()
        self._holder: Future[None] | None = None
        self._lock = threading.Lock()
        self._process: psutil.Process | None = None
        self.tools: dict[str, Tool] = {}

    @property
    def ended(self) -> bool:
        return self._process is not None and not self._process.is_running()

    def request[T](self, call: Call, send: Callable[[Client], Awaitable[T]], check: Callable[[], None]) -> T:
        with self._lock:
            if self._holder is None:
                self._holder = self._portal.start_task_soon(self._hold, call)
        client = self._await(self._client, check)
        if self._process and "process" not in call.attempt.log.attempts[-1].notes:
            with suppress(psutil.Error):  # Whoever resumes must stop a server that is still at work on this call.
                ownership.claim(call.attempt, self._process.pid)
        answer = self._portal.start_task_soon(send, client)
        try:
            return self._await(answer, check)
        finally:
            answer.cancel()

    def printed(self) -> str:
        """What the server has written to stderr since this was last asked."""
        with self._lock:
            data = b"" if self._stderr.closed else os.pread(self._stderr.fileno(), 2**24, self._read)
            self._read += len(data)
        return data.decode(errors="replace")

    def close(self) -> None:
        with self._lock:
            if self._holder and not self._stderr.closed:
                self._portal.call(self._portal.stop, True)
            self._stack.close()

    def _await[T](self, future: Future[T], check: Callable[[], None]) -> T:
        assert self._holder
        while not wait([future], _TICK).done:
            if self._holder.done():
                raise self._holder.exception() or ConnectionError("the connection was closed")
            check()
        return future.result()

    async def _hold(self, call: Call) -> None:
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(Client(await self._transport(call, stack), cache=None))
            if call.site.config.mcp[self._name].command:
                self._process = next(filter(self._is_server, psutil.Process().children()), None)
            self._client.set_result(client)
            await anyio.sleep_forever()

    async def _transport(self, call: Call, stack: AsyncExitStack) -> Any:
        site = call.site
        server = site.config.mcp[self._name]
        if server.url:
            headers = needs.headers(site, self._name)
            timeout = httpx2.Timeout(REQUEST_TIMEOUT, read=None)
            http = httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [_screen]})
            await stack.enter_async_context(http)
            return streamable_http_client(
                server.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
        env = {name: site.env[name] for name in (*DEFAULT_INHERITED_ENV_VARS, *server.env) if name in site.env}
        env |= {"FLOW_HOME": str(site.store.home), _TAG: self._tag, **ownership.mark(call.attempt)}
        command, cwd = needs.program(site, server), needs.server_folder(site)
        return stdio_client(StdioServerParameters(command=command, args=server.args, env=env, cwd=cwd), self._stderr)

    def _is_server(self, child: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return child.environ().get(_TAG) == self._tag
        return False


async def _screen(response: httpx2.Response) -> None:
    status, json = response.status_code, "json" in response.headers.get("content-type", "")
    if response.request.method == "POST" and (status in (401, 403, 429) or status > (500 if json else 499)):
        raise HttpFault(response)


_open: WeakKeyDictionary[Run, dict[str, Session]] = WeakKeyDictionary()
_opening = threading.Lock()


def session_for(run: Run, name: str) -> Session:
    with _opening:
        sessions = _open.setdefault(run, {})
        if name not in sessions or sessions[name].ended:
            sessions[name] = Session(name)
            run.held.callback(sessions[name].close)
        return sessions[name]


def discard(run: Run, session: Session) -> None:
    """Have the next call connect afresh. Calls that are under way keep the session until the runner lets go."""
    with _opening:
        _open[run] = {name: other for name, other in _open[run].items() if other is not session}
