"""Codex, through `codex exec --json` and a permission profile made for the turn."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.kernel.values import Json
from sluiceway.steps.agents import answers, failures
from sluiceway.steps.agents.adapter import Event, Program, Turn, new_events, parse_event
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import Sandbox, home_of

MAX_PROMPT = 2**20
"""Characters that Codex takes. A longer prompt is handed over as a file."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_STATUS = re.compile(r"status:? (\d{3})\b")
_WORDINGS = (
    (re.compile(r"usage limit|quota exceeded|rate limit|at capacity|out of credits", re.IGNORECASE), 429),
    (re.compile(r"log ?in again|sign in again|missing environment variable", re.IGNORECASE), 401),
    (re.compile(r"high demand|stream disconnected|connection|error sending request|timed out", re.IGNORECASE), 503),
)


class Codex(Program):
    sandboxed = True
    install = "Install it with `npm install -g @openai/codex`."

    @property
    def home(self) -> Path:
        return home_of(self.site, "CODEX_HOME", ".codex")

    def _user_settings(self) -> dict[str, Json]:
        try:
            return tomllib.loads((self.home / "config.toml").read_text())
        except OSError, ValueError:  # Codex says what is wrong with it.
            return {}

    def sandbox_problem(self) -> str | None:
        return self.namespace_problem([self.program, "sandbox", "--", "true"])

    def login_problems(self) -> Iterator[Diagnostic]:
        provider = self._user_settings().get("model_provider")
        has_way_in = self.site.env.get("CODEX_API_KEY") or provider not in (None, "openai")
        if not has_way_in and self.probe([self.program, "login", "status"]).code:
            message = f"{self.cli} is not logged in. Run `codex login`, or set CODEX_API_KEY."
            yield Diagnostic("cli_unauthenticated", message)

    def opener(self, session: str) -> list[str]:
        return [self.program, "resume", session]

    def answer(self, turn: Turn) -> str:
        wanted, prompt, strict = turn.session, turn.prompt, answers.strict(turn.schema)
        if wanted and not _UUID.fullmatch(wanted):  # Codex would silently begin a new one.
            raise failures.session_lost(self.cli, wanted)
        argv = [self.program, "exec", "--json", "--skip-git-repo-check"]
        argv += [f"--config={key}={_toml(value)}" for key, value in self._settings(turn).items()]
        argv += ["--ignore-rules"] if turn.sandbox else []  # A command that a rule allows runs outside the sandbox.
        if strict:
            (file := turn.folder / "schema.json").write_text(json.dumps(strict))
            argv.append(f"--output-schema={file}")
        if len(prompt) > MAX_PROMPT:
            (file := turn.folder / "request.md").write_text(prompt)
            prompt = f"The request is too long to give here. Read all of {file}, and do as it says."
        argv += ["resume", wanted, "-"] if wanted else ["-"]
        talk = _Talk(turn, _Meter(turn, self.home))
        try:
            ended = turn.run(argv, prompt.encode(), turn.events(talk.hear), on_tick=talk.meter.read)
        finally:
            talk.meter.read()
        if talk.failure:
            raise self._error(talk.failure)
        if wanted and "no rollout found" in ended.stderr:
            raise failures.session_lost(self.cli, wanted)
        if not talk.completed:
            raise failures.no_answer(self.cli, ended)
        return answers.loosened(talk.text, turn.schema) if strict and turn.schema else talk.text

    def _settings(self, turn: Turn) -> dict[str, Json]:
        excluded = self._user_settings().get("shell_environment_policy", {}).get("exclude", [])
        settings: dict[str, Json] = {
            "approval_policy": "never",
            "allow_login_shell": False,  # A profile would reset PATH, and may export the keys again.
            "features.unbounded_connection_retries": False,
            "features.shell_snapshot": False,  # It would save the whole environment to disk, and restore it.
            "agents.enabled": False,  # What sub-agents use is not reported, and would escape the budget.
            "shell_environment_policy.exclude": [*excluded, *turn.withheld],
        }
        told = [name for name in turn.env if name.startswith(("FLOW_", "RELAYFLOW_")) and name not in turn.withheld]
        # Whatever else the user has Codex pass on. A granted secret stays off the command line.
        settings |= {
            f"shell_environment_policy.set.{name}": turn.env[name] for name in told if name not in turn.granted
        }
        if self.model.name:
            settings["model"] = self.model.name
        if turn.agent is None:
            settings |= {"features.shell_tool": len(turn.prompt) > MAX_PROMPT, "project_doc_max_bytes": 0}
        elif turn.agent.thinking:
            settings["model_reasoning_effort"] = turn.agent.thinking
        if turn.agent and turn.agent.fast:
            settings["service_tier"] = "fast"
        return settings | (_profile(turn.sandbox) if turn.sandbox else {"default_permissions": ":danger-full-access"})

    def _error(self, message: str) -> StepError:
        """Codex reports a failure in words alone."""
        found = _STATUS.search(message)
        status = int(found[1]) if found else next((code for words, code in _WORDINGS if words.search(message)), 400)
        match parse_event(message):
            case {"error": {"message": str(said)}}:
                message = said
        return failures.provider_error(self.cli, status, message)


def _profile(box: Sandbox) -> dict[str, Json]:
    files: dict[str, Json] = {":root": "read"}
    for paths, access in ((box.writable, "write"), (box.protected, "read"), (box.hidden, "deny")):
        files |= {str(path): {".": access} for path in paths}  # A bare path with `[` in it would be taken for a glob.
    network: dict[str, Json] = {"enabled": box.hosts is None or bool(box.hosts)}
    settings: dict[str, Json] = {} if box.hosts is None else {"web_search": "disabled"}
    if box.hosts:
        network["domains"] = dict.fromkeys(box.hosts, "allow")
        settings["features.network_proxy"] = True
    profile = {"filesystem": files, "network": network}
    return settings | {"default_permissions": "sluiceway", "permissions.sluiceway": profile}


def _toml(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class _Talk:
    def __init__(self, turn: Turn, meter: _Meter) -> None:
        self.turn, self.meter = turn, meter
        self.text = self.failure = ""
        self.completed = False

    def hear(self, event: Event) -> None:
        match event:
            case {"type": "thread.started", "thread_id": thread}:
                self.turn.opened(thread)
                self.meter.thread = thread
            case {"type": "item.started", "item": {"type": "command_execution", "command": command}}:
                self.turn.say(f"> {command}")
            case {"type": "item.completed", "item": {"type": "command_execution", "aggregated_output": output}}:
                self.turn.say(output)
            case {"type": "item.completed", "item": {"type": "file_change", "changes": changes}}:
                self.turn.say("\n".join(f"> {change['kind']}: {change['path']}" for change in changes))
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self.turn.say(text)
                self.text = text
            case {"type": "error", "message": message} | {"item": {"type": "error", "message": message}}:
                self.turn.say(f"[{message}]")
            case {"type": "turn.failed", "error": {"message": message}}:
                self.failure = message
            case {"type": "turn.completed"}:
                self.completed = True
                self.meter.settle(event.get("usage", {}))


class _Meter:
    """Follows the conversation's file. Codex's events name no model, and give one total, for all turns, at the end."""

    def __init__(self, turn: Turn, home: Path) -> None:
        self.thread = turn.session
        self._turn, self._home = turn, home
        self._path: Path | None = None
        self._positions = {path: path.stat().st_size} if (path := self._find()) else {}
        self._charged = False

    def _find(self) -> Path | None:
        if self._path is None and self.thread:
            self._path = next(self._home.glob(f"sessions/*/*/*/rollout-*-{self.thread}.jsonl"), None)
        return self._path

    def read(self) -> None:
        for event in new_events(path, self._positions, b"token_usage_record") if (path := self._find()) else ():
            match event:
                case {"type": "token_usage_record", "payload": {"model": model, "usage": usage}}:
                    self._charge(model, usage)

    def settle(self, total: Event) -> None:
        """With no such file to go by, the total is charged, which is never too little."""
        self.read()
        if not self._charged:
            self._charge(self._turn.spec.model.name, total, pooled=True)

    def _charge(self, model: str | None, usage: Event, *, pooled: bool = False) -> None:
        counts = (usage.get(f"{key}_tokens", 0) for key in ("input", "output", "cached_input", "cache_write_input"))
        fast = bool(self._turn.agent and self._turn.agent.fast)
        self._turn.used(model, Tokens.inclusive(*counts), fast=fast, pooled=pooled)
        self._charged = True
