"""What Gemini CLI and OpenCode need beyond the Agent Client Protocol."""

from __future__ import annotations

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from sluiceway.kernel.errors import StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.acp import Acp, Talk
from sluiceway.steps.agents.adapter import Event, Turn
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import home_of

_GEMINI_RETRY = re.compile(r'\[Retry \d+/\d+\] (.*"code": ?429.*)\. Retrying in (\d+)s', re.DOTALL)

_OPENCODE_REQUESTS = """
    WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
    SELECT data FROM message WHERE session_id IN family AND time_created >= ? ORDER BY time_created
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

    def charge(self, talk: Talk) -> None:
        counted = [request for request in self._requests(talk) if request.get("tokens", {}).get("total")]
        for request in counted:
            used, cache = request["tokens"], request["tokens"]["cache"]
            tokens = Tokens(used["input"], cache["read"], cache["write"], 0, used["output"] + used["reasoning"])
            talk.turn.used(f"{request['providerID']}/{request['modelID']}", tokens)
        if talk.result and not counted:
            super().charge(talk)

    def error(self, talk: Talk, error: Event) -> StepError:
        match self._requests(talk)[-1:]:
            case [{"error": {"name": "APIError", "data": {"message": message} as data}}]:
                return failures.provider_error(self.cli, data.get("statusCode"), message)
        return super().error(talk, error)

    def _requests(self, talk: Talk) -> list[Event]:
        uri = f"{(self.folder('DATA') / 'opencode.db').absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(uri, uri=True)) as database:
                rows = database.execute(_OPENCODE_REQUESTS, (talk.session, talk.began * 1000)).fetchall()
        except sqlite3.Error:
            return []
        return [json.loads(data) for (data,) in rows]
