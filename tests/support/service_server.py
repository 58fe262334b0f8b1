"""The base of the loopback services: records each request, and can be told to misbehave on the next ones."""

import json
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    method: str
    path: str
    params: dict
    token: str


class Reply(NamedTuple):
    body: object
    status: int = 200
    headers: Mapping = {}


class Service:
    """A subclass gives `answer(request)`, which makes the effect and returns a Reply."""

    def __init__(self):
        self.requests = []
        self._scripts = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def instead(self, ending, reply, method=None):
        """Make no effect for the next request to such a path, and send `reply`. None drops the connection."""
        self._scripts.append((ending, method, lambda request: reply))

    def after(self, ending, then, method=None):
        """Make the effect of the next request to such a path, then send what `then()` gives."""
        self._scripts.append((ending, method, lambda request: (self._answer(request), then())[1]))

    def handle(self, request):
        self.requests.append(request)
        for script in self._scripts:
            ending, method, respond = script
            if request.path.endswith(ending) and method in (None, request.method):
                self._scripts.remove(script)
                return respond(request)
        return self._answer(request)

    def _answer(self, request):
        with self._lock:
            return self.answer(request)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = json.loads(sent) if "json" in self.headers.get("Content-Type", "") else dict(parse_qsl(sent))
        token = self.headers.get("Authorization", "").partition(" ")[2]
        reply = self.server.service.handle(Request(self.command, url.path, dict(parse_qsl(url.query)) | body, token))
        if reply is None:
            return
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        kind = "text/html" if isinstance(reply.body, str) else "application/json"
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
