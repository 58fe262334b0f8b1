"""Who may use the page: only a browser on this machine that was given the printed address.

The token is in every address and in no cookie, because a browser sends a cookie to all of a host's ports.
"""

import re
from secrets import compare_digest

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # With any port, for one that ssh forwards.


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(Request(scope))
        await (PlainTextResponse(objection, 403) if objection else self._app)(scope, receive, send)

    def _objection(self, request: Request) -> str | None:
        if not _LOOPBACK.fullmatch(host := request.headers.get("host", "")):
            return "This page answers only to 127.0.0.1 and localhost."
        if request.headers.get("origin") not in (None, f"http://{host}"):
            return "This page takes no requests from other sites."
        if not compare_digest(request.query_params.get("token", "").encode(), self._token):
            return "Open the address that `flow ui` printed. It has a new token each time."
        return None
