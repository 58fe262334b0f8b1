"""A tool of an MCP server, through the official SDK."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from sluiceway.kernel.errors import StepError, StepTimeout, did_you_mean
from sluiceway.kernel.step import UNKNOWN
from sluiceway.kernel.values import Json
from sluiceway.steps.gates import COMMAND_TIMEOUT
from sluiceway.steps.results import as_text, tail
from sluiceway.steps.services.call import Call, limited, refused, unanswered, unreached
from sluiceway.steps.services.mcp_session import HttpFault, Session, discard, session_for
from sluiceway.steps.services.verbs import Tool


def perform(call: Call) -> Json:
    assert isinstance(call.args, Tool)
    arguments, run, server = call.args.arguments, call.attempt.run, call.provider.partition(":")[2]
    session = session_for(run, server)
    if call.verb not in session.tools:
        session.tools = _request(call, session, _list_tools, unreached)
    if (tool := session.tools.get(call.verb)) is None:
        message = f"MCP server `{server}` has no tool `{call.verb}`.{did_you_mean(call.verb, session.tools)}"
        raise StepError("mcp_unknown_tool", message)
    hints = tool.annotations or types.ToolAnnotations()
    call.harmless = bool(hints.read_only_hint)
    if not (hints.read_only_hint or hints.idempotent_hint):
        call.sending()
    meta: Any = {"sluiceway/idempotencyKey": call.key}
    result = _request(call, session, lambda client: client.call_tool(call.verb, arguments, meta=meta), unanswered)
    if result.is_error:
        said = tail(run.mask(as_text(_content(result))))
        raise StepError("tool_error", f"{server}.{call.verb} failed: {said}", "attempt")
    return _content(result) if result.structured_content is None else result.structured_content


def find(call: Call, since: float) -> Json:
    """MCP has no way to ask."""
    return UNKNOWN


async def _list_tools(client: Client) -> dict[str, types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools


def _content(result: types.CallToolResult) -> Json:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]


def _request[T](
    call: Call, session: Session, send: Callable[[Client], Awaitable[T]], lost: Callable[[str, object], StepError]
) -> T:
    """`lost` makes the error for a connection that fails."""
    try:
        return session.request(call, send, partial(_check, call))
    except StepTimeout:
        raise
    except Exception as error:
        call.log(printed := session.printed(), "stderr")
        raise _explain(call, session, _cause(error), lost, tail(call.attempt.run.mask(printed))) from None
    finally:
        call.log(session.printed(), "stderr")


def _check(call: Call) -> None:
    attempt = call.attempt
    attempt.run.check()
    if time.monotonic() - attempt.began > (limit := attempt.step.timeout or COMMAND_TIMEOUT):
        raise StepTimeout(limit, "never")


def _cause(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error


def _explain(
    call: Call, session: Session, error: BaseException, lost: Callable[[str, object], StepError], printed: str
) -> StepError:
    server = f"MCP server `{call.provider.partition(':')[2]}`"
    if lost is unanswered and type(error) is MCPError:
        return StepError("tool_error", f"{server} refused {call.verb}: {error}", "attempt")
    if not (session.tools and isinstance(error, HttpFault)):
        discard(call.attempt.run, session)
    if isinstance(error, StepError):
        return error
    if isinstance(error, HttpFault) and error.response.status_code == 429:
        return limited(server, error.response.headers.get("retry-after"))
    if isinstance(error, HttpFault) and error.response.status_code < 500:
        return refused(f"{server} answered {error}. Check its `headers` in flows.json.")
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | SessionNotFoundError):
        lost = unreached
    cause = "a header in flows.json is not valid" if isinstance(error, httpx2.LocalProtocolError) else error
    return lost(server, f"{str(cause) or type(error).__name__}\n{printed}".strip())
