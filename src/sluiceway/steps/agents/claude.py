"""Claude Code, over its streaming JSON protocol.

Its sandbox confines commands only. Its file and web tools are made to ask us first, whatever the user's own settings
allow, so that they keep to the same bounds.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.adapter import Event, Program, Turn, as_line, parse_event
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import Sandbox, home_of, tidied, unset, within
from sluiceway.steps.process import Feed
from sluiceway.steps.results import as_text, brief, tail

_EDITORS = ("Edit", "Write", "NotebookEdit")
_READERS = ("Read", "Glob", "Grep")
_MAX_ARGUMENT = 100_000


class Claude(Program):
    sandboxed = True
    install = "Install it with `npm install -g @anthropic-ai/claude-code`."

    def sandbox_problem(self) -> str | None:
        return self.bubblewrap_problem("socat") if sys.platform == "linux" else None

    def login_problems(self) -> Iterator[Diagnostic]:
        if not self.site.env.get("ANTHROPIC_API_KEY") and self.probe([self.program, "auth", "status"]).code:
            message = f"{self.cli} is not logged in. Run `claude auth login`, or set ANTHROPIC_API_KEY."
            yield Diagnostic("cli_unauthenticated", message)

    def reach(self, box: Sandbox, cwd: Path) -> Sequence[Path]:
        """A command can add a file beside a writable folder, because only what exists can be denied."""
        return [*box.writable, *([cwd] if any(path.is_relative_to(cwd) for path in box.writable) else [])]

    def barred(self, box: Sandbox, cwd: Path) -> Sequence[Path]:
        """Claude also holds the folders above these in place. It takes a name with a wildcard for a pattern."""
        return [path for path in _denied(box, cwd) if not re.search(r"[][*?]", str(path))]

    def has_price(self, model: str | None) -> bool:
        is_alias = model is None or "-" not in model
        return is_alias or super().has_price(str(model).partition("[")[0])

    def opener(self, session: str) -> list[str]:
        return [self.program, "--resume", session]

    def answer(self, turn: Turn) -> str:
        wanted = turn.session
        (script := turn.folder / "before-commands.sh").write_text(unset(turn.withheld))
        env = {
            "CLAUDE_ENV_FILE": str(script),
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # The answer must mean that the work is over.
            "CLAUDE_CODE_MAX_RETRIES": turn.env.get("CLAUDE_CODE_MAX_RETRIES", "5"),
        }
        talk = _Talk(
            self.cli, turn, _Meter(turn, _earlier_usage(turn, home_of(self.site, "CLAUDE_CONFIG_DIR", ".claude")))
        )
        try:
            root = next((folder for folder in (turn.cwd, *turn.cwd.parents) if (folder / ".git").exists()), turn.cwd)
            with tidied([folder / ".claude" / ".cc-writes" for folder in (turn.cwd, root)]):
                ended = turn.run([self.program, *self._options(turn)], talk.feed, turn.events(talk.hear), env)
        finally:
            talk.meter.flush()
        if wanted and "No conversation found" in ended.stderr + as_text((talk.result or {}).get("errors", "")):
            raise failures.session_lost(self.cli, wanted)
        if talk.result is None:
            raise failures.no_answer(self.cli, ended)
        return talk.conclusion(talk.result)

    def _options(self, turn: Turn) -> Iterator[str]:
        yield from ("-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose")
        yield "--include-partial-messages"  # Only these give each request's usage as it happens.
        if self.model.name:
            yield f"--model={self.model.name}"
        is_object = isinstance(turn.schema, dict) and turn.schema.get("type") == "object"
        if is_object and len(schema := json.dumps(turn.schema)) < _MAX_ARGUMENT:
            yield f"--json-schema={schema}"
        if (agent := turn.agent) is None:
            yield from ("--safe-mode", "--tools=", "--no-session-persistence", "--system-prompt=Answer the request.")
            return
        settings: dict[str, Any] = _confinement(turn, turn.sandbox) if turn.sandbox else {"sandbox": {"enabled": False}}
        (file := turn.folder / "settings.json").write_text(json.dumps(settings | {"fastMode": agent.fast}))
        yield from (f"--settings={file}", "--permission-mode=default", "--permission-prompt-tool=stdio")
        yield "--disallowedTools=AskUserQuestion,EnterPlanMode,EnterWorktree"
        if self.site.settings.ceiling:  # The agent that started this run may just have written `.mcp.json`.
            yield "--strict-mcp-config"
        if agent.thinking:
            yield f"--effort={'low' if agent.thinking in ('none', 'minimal') else agent.thinking}"
        if turn.session:
            yield f"--resume={turn.session}"


def _confinement(turn: Turn, box: Sandbox) -> dict[str, Any]:
    return {
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": True,
            "filesystem": {
                "allowWrite": list(map(str, box.writable)),
                "denyWrite": list(map(str, _denied(box, turn.cwd.resolve()))),
                "denyRead": list(map(str, box.hidden)),
            },
            "network": {"allowedDomains": ["*"] if box.hosts is None else list(box.hosts), "strictAllowlist": True},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in turn.withheld]},
        },
        "permissions": {
            "ask": [*_EDITORS, *_READERS, "WebFetch", "WebSearch"],
            "deny": [f"Read(/{_literal(path)}{'/**' * path.is_dir()})" for path in box.hidden],
        },
    }


def _denied(box: Sandbox, cwd: Path) -> list[Path]:
    return [*box.protected, *_around(cwd, box)]


def _around(folder: Path, box: Sandbox) -> Iterator[Path]:
    """What must be denied in a folder to leave only the writable, as Claude allows its own folder and denial wins."""
    if within(folder, box.writable):
        return
    if not any(path.is_relative_to(folder) for path in box.writable):
        yield folder
        return
    for entry in folder.iterdir():
        if not entry.is_symlink():
            yield from _around(entry, box)


def _literal(path: Path) -> str:
    return re.sub(r"[][*?()\\]", r"\\\g<0>", str(path))


def _objection(box: Sandbox, cwd: Path, tool: str, arguments: Event) -> str | None:
    """Why the agent may not make a call that it asked about."""
    named = arguments.get("file_path") or arguments.get("notebook_path") or arguments.get("path") or "."
    path = (cwd / os.path.expanduser(named)).resolve()
    if tool in _EDITORS:
        return None if box.may_write(path) else f"This step may not change {path}."
    if tool in _READERS:
        return f"This step may not read {path}." if within(path, [*box.hidden, Path("/proc")]) else None
    if tool in ("WebFetch", "WebSearch"):
        host = urlsplit(arguments.get("url", "")).hostname or ""
        allowed = box.hosts is None or any(fnmatch(host, pattern.lower()) for pattern in box.hosts)
        return None if allowed else f"This step may reach only these hosts: {', '.join(box.hosts or ['none'])}."
    if tool == "Bash" and not arguments.get("dangerouslyDisableSandbox"):
        return None
    return f"This step may not use {tool} unless Claude Code's own settings allow it."


class _Talk:
    def __init__(self, cli: str, turn: Turn, meter: _Meter) -> None:
        self.cli, self.turn, self.meter = cli, turn, meter
        # A message that is marked as composed stays text: `/word` runs no command, and `@file` brings in no file.
        message = {"type": "user", "message": {"role": "user", "content": turn.prompt}, "client_composed": True}
        self.feed = Feed(as_line(message), ended=False)
        self.result: Event | None = None
        self._error: str | None = None
        self._lifts: float | None = None

    def hear(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": session}:
                self.turn.opened(session)
                self.meter.main = event.get("model")
            case {"type": "system", "subtype": "api_retry"}:
                self._retrying(event)
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": moment}}:
                self._lifts = moment - self.turn.attempt.run.clock.now()
            case {"type": "stream_event", "event": part}:
                self.meter.hear(part)
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                self._error = event.get("error")
                for block in blocks:
                    self.turn.say(_described(block))
            case {"type": "control_request", "request_id": number, "request": request}:
                self._decide(number, request)
            case {"type": "result"}:
                self.result, self.feed.ended = event, True
                self.meter.settle(event.get("modelUsage") or {})

    def _retrying(self, event: Event) -> None:
        """Left alone it would retry for minutes. One try more is allowed after a 401, to renew a login."""
        status, delay = event.get("error_status"), event.get("retry_delay_ms", 0) / 1000
        problem = f"{event.get('error')} (HTTP {status})"
        if status == 429 or (status in (401, 403) and event.get("attempt", 1) > 1):
            asked = delay if delay > 1 and event.get("attempt") == 1 else None  # Its own first delay is shorter.
            raise failures.provider_error(self.cli, status, problem, self._lifts or asked)
        self.turn.say(f"[retrying after {problem}]")

    def _decide(self, number: str, request: Event) -> None:
        arguments, box = request.get("input", {}), self.turn.sandbox
        objection = _objection(box, self.turn.cwd, request.get("tool_name", ""), arguments) if box else None
        verdict = {"behavior": "deny", "message": objection} if objection else {"behavior": "allow"}
        response = {"subtype": "success", "request_id": number, "response": {**verdict, "updatedInput": arguments}}
        self.feed.unsent += as_line({"type": "control_response", "response": response})

    def conclusion(self, result: Event) -> str:
        text = str(result.get("result") or "")
        if result.get("structured_output") is not None:
            return as_text(result["structured_output"])
        if not result.get("is_error") or "structured_output" in result.get("subtype", ""):
            return text  # If it never gave the structured output, the schema's gate says so.
        statuses = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429}
        status = statuses.get(self._error or "") or result.get("api_error_status")
        if status or self._error in ("server_error", "unknown"):
            raise failures.provider_error(self.cli, status, text, self._lifts)
        raise StepError("worker_error", f"{self.cli}: {tail(text or as_text(result.get('errors', result)))}")


def _described(block: Event) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use", "name": name, "input": dict(arguments)}:
            return f"> {name}: {arguments.get('command') or arguments.get('file_path') or brief(arguments, 2000)}"
        case {"type": "tool_result", "content": list(parts)}:
            return "\n".join(map(_described, parts))
        case {"type": "tool_result", "content": str(text)}:
            return text
    return ""


class _Meter:
    """Charges each request as it ends, and at last what only the totals show: sub-agents and side requests."""

    def __init__(self, turn: Turn, earlier: dict[str, Event]) -> None:
        self.main: str | None = None
        self._turn, self._earlier = turn, earlier
        self._charged = Tokens()
        self._model: str | None = None
        self._usage: Event = {}

    def hear(self, part: Event) -> None:
        match part:
            case {"type": "message_start", "message": {"model": model, "usage": usage}}:
                self.flush()
                self._model, self._usage = model, usage
            case {"type": "message_delta", "usage": dict(usage)}:
                self._usage |= {key: count for key, count in usage.items() if count}
                self.flush()

    def flush(self) -> None:
        if self._model:
            tokens = Tokens.of_anthropic(self._usage)
            self._turn.used(self._model, tokens, fast=self._usage.get("speed") == "fast")
            self._model, self._charged = None, self._charged.plus(tokens)

    def settle(self, totals: dict[str, Event]) -> None:
        """`totals` cover the whole conversation, earlier turns included."""
        self.flush()
        for model in sorted(totals, key=lambda model: model != self.main):
            new = _total(totals[model]).less(_total(self._earlier.get(model, {})))
            owed, self._charged = new.less(self._charged), self._charged.less(new)
            if any(owed):
                self._turn.used(totals[model].get("canonicalModel", model), owed, pooled=True)
        self._earlier = totals


def _total(usage: Event) -> Tokens:
    hour = usage.get("cacheCreationEphemeral1hInputTokens", 0)
    fresh, read, written = (usage.get(f"{key}Tokens", 0) for key in ("input", "cacheReadInput", "cacheCreationInput"))
    return Tokens(fresh, read, written - hour, hour, usage.get("outputTokens", 0))


def _earlier_usage(turn: Turn, home: Path) -> dict[str, Event]:
    """The totals from which Claude counts on when it resumes, as it saved them with the conversation."""
    if not turn.session or not re.fullmatch(r"[\w-]+", turn.session):
        return {}
    totals: dict[str, Event] = {}
    for path in home.glob(f"projects/*/{turn.session}.jsonl"):
        with path.open("rb") as lines:
            for line in lines:
                if line.startswith(b'{"type":"cost-state"'):
                    totals = (parse_event(line) or {}).get("modelUsage", totals)
    return totals
