"""A scripted model on loopback, which the real agent CLIs and SDKs take for their provider.

    with ModelServer() as model:
        model.script(Run("echo hi > a.txt"), Say("done"))         # replies, in order
        model.script(Answer({"ok": True}), when="Review the")     # only for conversations that hold this text
        model.script(lambda request: Say(request.tool_output))    # a reply can depend on the request
        subprocess.run([...], env=model.environment(home, "claude"))

Each reply answers one request, so a tool call (`Run`, `Write`) needs a reply after it. When no scripted reply is left,
`otherwise` answers. Every reply reports the usage in `USAGE`.
"""

import json
import os
import shutil
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support import model_wire as wire
from support.model_wire import USAGE, Answer, Call, Request, Run, Say, Write

__all__ = ["KEY", "USAGE", "Answer", "Call", "Fail", "Hang", "ModelServer", "Request", "Run", "Say", "Write"]

KEY = "dummy-provider-key"
TOOLS = Path(__file__).parents[2] / ".tools" / "node_modules" / ".bin"
SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS), os.environ["PATH"]])


@dataclass
class Fail:
    """An HTTP error. `code` is the provider's name for it."""

    status: int
    message: str = "scripted failure"
    retry_after: int | None = None
    code: str | None = None


@dataclass
class Hang:
    """No reply until the server closes. `reached` is set when the request comes."""

    reached: threading.Event = field(default_factory=threading.Event)


def need_agents(*clis):
    """Skip the test unless these CLIs, and what their sandboxes need, are installed."""
    for program in [*clis, *(["bwrap", "socat"] if clis and sys.platform == "linux" else [])]:
        if not shutil.which(program, path=SEARCH_PATH):
            pytest.skip(f"{program} is not installed (.ci/agent-clis installs the agent CLIs)")


class ModelServer:
    def __init__(self):
        self.requests = []
        """What the model was asked, less the CLIs' side requests such as titles."""
        self.otherwise = Fail(400, "the script has no reply left")
        self._scripts = {}
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def script(self, *replies, when=""):
        """Queue replies. Those with a `when` go first, to requests whose conversation holds that text."""
        with self._lock:
            self._scripts.setdefault(when, []).extend(replies)
        return self

    def environment(self, home, *clis):
        """A whole, clean environment in which these CLIs, and the SDKs, talk to this server alone."""
        need_agents(*clis)
        home = Path(home)
        for name, text in self._settings().items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        return {
            "PATH": SEARCH_PATH,
            "HOME": str(home),
            "LANG": "C.UTF-8",
            # Whatever is meant for another host comes here instead, and is refused.
            "HTTP_PROXY": self.url,
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1,localhost",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
            "CODEX_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GEMINI_API_KEY": KEY,
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        }

    def _settings(self):
        gemini = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-flash"},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        opencode = {
            "model": "anthropic/claude-sonnet-4-6",
            "provider": {"anthropic": {"options": {"baseURL": f"{self.url}/v1"}}},
        }
        return {
            ".codex/config.toml": (
                'model_provider = "scripted"\ncheck_for_update_on_startup = false\n[analytics]\nenabled = false\n'
                f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{self.url}/v1"\n'
                'env_key = "CODEX_API_KEY"\nwire_api = "responses"\nrequest_max_retries = 0\nstream_max_retries = 0\n'
            ),
            ".gemini/settings.json": json.dumps(gemini),
            ".config/opencode/opencode.json": json.dumps(opencode),
        }

    def _reply(self, request):
        if request.aside:
            return Say("Scripted")
        with self._lock:
            self.requests.append(request)
            fits = [when for when, replies in self._scripts.items() if replies and when in request.text]
            reply = self._scripts[max(fits, key=len)].pop(0) if fits else self.otherwise
        return reply(request) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # Tests kill agents in the middle of a reply.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (api := wire.api_of(self.path)) is None:
            return self.send_error(404)
        key = self.headers.get("x-api-key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(api, json.loads(body), self.path, key, time.time(), dict(self.headers))
        reply = self.server.model._reply(request)
        if isinstance(reply, Hang):
            reply.reached.set()
            return self.server.model._closing.wait()
        if isinstance(reply, Fail):
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            return self._send(reply.status, "application/json", wire.error(api, reply), headers)
        return self._send(200, "text/event-stream", wire.render(request, reply), {})

    def _send(self, status, content_type, text, headers):
        data = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
