"""The routes of `flow ui`. Pages are made here, and the browser asks again for their main part to keep them live."""

import threading
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import Store
from sluiceway.views.markup import render
from sluiceway.views.pages import Pages
from sluiceway.views.wording import clean
from sluiceway.web.actions import ACTIONS, explain, offers
from sluiceway.web.guard import Guard

_SCRIPT = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("morph.js", "live.js", "controls.js"))
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'; "
        "style-src 'unsafe-inline'; img-src data:; connect-src 'self'; form-action 'none'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def application(store: Store, token: str) -> Starlette:
    pages, turn = Pages(store), threading.Lock()

    def link(run: int | None = None, action: str = "", **query: object) -> str:
        path = "/" if run is None else f"/runs/{run}/{action}".removesuffix("/")
        given = {name: value for name, value in query.items() if value is not None}
        return f"{path}?{urlencode({'token': token, **given}, errors='replace')}"

    def page(request: Request, template: str, values: Callable[[], dict[str, Any]]) -> Response:
        common = {"link": link, "script": _SCRIPT, "partial": "x-partial" in request.headers}
        with turn:
            try:
                return HTMLResponse(render(template, **values(), **common), headers=_HEADERS)
            except (Refusal, StoreError) as error:
                code, problem = (404, explain(error)) if isinstance(error, Refusal) else (500, str(error))
                return HTMLResponse(render("missing.html", problem=problem, **common), code, _HEADERS)

    def board(request: Request) -> Response:
        flow, before = request.query_params.get("flow"), request.query_params.get("before", "")
        first = int(before) if before.isdecimal() and len(before) < 10 else None
        return page(request, "board.html", lambda: pages.board(flow, first))

    def run(request: Request) -> Response:
        def values() -> dict[str, Any]:
            found = pages.run(request.path_params["run"], request.query_params.get("step"))
            return found | {"offers": offers(found["run"])}

        return page(request, "run.html", values)

    async def act(request: Request) -> Response:
        if not (action := ACTIONS.get(request.path_params["action"])):
            return PlainTextResponse("There is no such action.", 404, _HEADERS)
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        try:
            await run_in_threadpool(action, store, request.path_params["run"], form)
        except Refusal as refusal:
            return PlainTextResponse(clean(explain(refusal)).encode(errors="replace"), 409, _HEADERS)
        except (StoreError, OSError) as error:
            return PlainTextResponse(str(error), 500, _HEADERS)
        return Response(status_code=204)

    routes = [
        Route("/", board),
        Route("/runs/{run:int}", run),
        Route("/runs/{run:int}/{action}", act, methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard, token=token)])
