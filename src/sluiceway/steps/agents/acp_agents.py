"""What Gemini CLI and OpenCode need beyond the Agent Client Protocol."""

import glob
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path

from sluiceway.kernel.errors import StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.acp import Acp, Talk
from sluiceway.steps.agents.adapter import Event, Turn, new_events
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import home_of

_GEMINI_RETRY = re.compile(r'\[Retry \d+/\d+\] (.*"code": ?429.*)\. Retrying in (\d+)s', re.DOTALL)
_GEMINI_COUNTS = ("input", "tool", "cached", "output", "thoughts")

_OPENCODE_REQUESTS = """
    WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
    SELECT id, data FROM message WHERE session_id IN family AND time_created >= ? ORDER BY time_created
"""


class Gemini(Acp):
    install = "Install it with `npm install -g @google/gemini-cli`."

    @property
    def words(self) -> list[str]:
        return [self.cli]

    def arguments(self, turn: Turn) -> list[str]:
        scratchpad = [f"--include-directories={self.site.scratchpad.parent}"] if turn.agent else []
        return ["--acp", "--skip-trust", *scratchpad]

    def state(self) -> list[Path]:
        return [home_of(self.site, "GEMINI_CLI_HOME", "") / ".gemini"]

    def settings(self) -> list[Path]:
        names = ("settings.json", ".env", "GEMINI.md", "commands", "extensions", "policies", "skills")
        return [self.state()[0] / name for name in names]

    def opener(self, session: str) -> list[str]:
        return [self.program, "--resume", session]

    def watch(self, talk: Talk) -> None:
        if found := _GEMINI_RETRY.match(talk.thought):
            raise failures.provider_error(self.cli, 429, found[1])

    def requests(self, talk: Talk) -> Iterator[tuple[str, str, Tokens]]:
        """Its conversation's file names the model that answered, which for `auto` is known only then."""
        session = glob.escape(talk.session or "")
        own_and_sub_agents = (f"session-*-{session[:8]}.jsonl", f"{session}/*.jsonl")
        for path in (path for name in own_and_sub_agents for path in self.state()[0].glob(f"tmp/*/chats/{name}")):
            for event in new_events(path, talk.positions, b'"tokens"'):
                match event:
                    case {"id": request, "timestamp": at, "model": str(model), "tokens": dict(used)}:
                        if datetime.fromisoformat(at).timestamp() >= talk.began:
                            count = {key: used.get(key) or 0 for key in _GEMINI_COUNTS}
                            read, written = count["input"] + count["tool"], count["output"] + count["thoughts"]
                            yield request, model, Tokens.inclusive(read, written, count["cached"])

    def error(self, talk: Talk, error: Event) -> StepError:
        bad_key = "API_KEY_INVALID" in str(error.get("message"))  # Google answers that with a 400.
        return super().error(talk, {**error, "code": 401} if bad_key else error)


class OpenCode(Acp):
    """Over the protocol it gives only its last request's usage, and no HTTP status. Its database has both."""

    install = "Install it with `npm install -g opencode-ai`."

    @property
    def words(self) -> list[str]:
        return [self.cli, "acp"]

    def state(self) -> list[Path]:
        return [self.folder(kind) for kind in ("DATA", "STATE", "CACHE")]

    def fleeting(self) -> list[Path]:
        return [self.folder("CONFIG")]

    def opener(self, session: str) -> list[str]:
        return [self.program, "--session", session]

    def requests(self, talk: Talk) -> Iterator[tuple[str, str, Tokens]]:
        for message in self._messages(talk):
            if (used := message.get("tokens", {})).get("total"):
                cache = used["cache"]
                tokens = Tokens(used["input"], cache["read"], cache["write"], 0, used["output"] + used["reasoning"])
                yield message["id"], f"{message['providerID']}/{message['modelID']}", tokens

    def error(self, talk: Talk, error: Event) -> StepError:
        match self._messages(talk)[-1:]:
            case [{"error": {"name": "APIError", "data": {"message": message} as data}}]:
                return failures.provider_error(self.cli, data.get("statusCode"), message)
        return super().error(talk, error)

    def _messages(self, talk: Talk) -> list[Event]:
        uri = f"{(self.folder('DATA') / 'opencode.db').absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as database:
                rows = database.execute(_OPENCODE_REQUESTS, (talk.session, talk.began * 1000)).fetchall()
        except sqlite3.Error:
            return []
        return [json.loads(data) | {"id": message} for message, data in rows]
