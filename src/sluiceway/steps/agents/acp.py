"""Any agent that speaks the Agent Client Protocol: JSON-RPC, a message a line. The whole agent runs in bubblewrap."""

import os
import shlex
import sys
import time
from collections.abc import Generator, Iterator
from pathlib import Path, PurePath
from typing import Any

from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.adapter import Event, Program, Turn, as_line
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import home_of, unset, within
from sluiceway.steps.agents.spec import Agent, Llm
from sluiceway.steps.process import Feed
from sluiceway.steps.results import as_text

Script = Generator[tuple[str, Event], Event]
"""Yields each request's method and parameters, and is sent the response."""

_AUTH_REQUIRED, _NO_SUCH_METHOD = -32000, -32601
_METER_SECONDS = 0.25
_XDG = {"DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache", "CONFIG": ".config"}


class Acp(Program):
    sandboxed = True

    @property
    def words(self) -> list[str]:
        try:
            return shlex.split(self.cli.removeprefix("acp:")) or [self.cli]
        except ValueError:
            return [self.cli]

    @property
    def command(self) -> str:
        return self.words[0]

    def arguments(self, turn: Turn) -> list[str]:
        return self.words[1:]

    def folder(self, kind: str) -> Path:
        return home_of(self.site, f"XDG_{kind}_HOME", _XDG[kind]) / PurePath(self.command).name

    def state(self) -> list[Path]:
        """The folders in which the agent keeps its own files, and which it may therefore write."""
        dotted = home_of(self.site, "HOME", "") / f".{PurePath(self.command).name}"
        usual = [dotted, *map(self.folder, ("DATA", "STATE", "CACHE"))]
        return [folder for folder in usual if folder.is_dir()]

    def settings(self) -> list[Path]:
        """What in those folders could make a later run of the agent do something, and so stays read-only."""
        return []

    def fleeting(self) -> list[Path]:
        """Folders of settings to which it must be able to add files, though none may outlast the turn."""
        return []

    def problems(self, spec: Llm | Agent, confined: bool) -> Iterator[Diagnostic]:
        # Its tools cannot be turned off, so even a mere question is put to it in a sandbox.
        yield from super().problems(spec, confined or (isinstance(spec, Llm) and self.site.settings.sandbox))
        if confined and isinstance(spec, Agent) and spec.policy.permissions.network_allowlist is not None:
            message = (
                f"{self.cli} shares its network with its commands, so `networkAllowlist` cannot be enforced. "
                "Use claude or codex for this step, or remove the list."
            )
            yield Diagnostic("permissions_unenforceable", message)

    def sandbox_problem(self) -> str | None:
        return self.bubblewrap_problem() if sys.platform == "linux" else "it needs bubblewrap, and so Linux."

    def answer(self, turn: Turn) -> str:
        argv = [self.program, *self.arguments(turn)]
        if (box := turn.sandbox) and self.site.settings.sandbox:
            state, fleeting = ([folder.resolve() for folder in some] for some in (self.state(), self.fleeting()))
            for folder in (*state, *fleeting):
                folder.mkdir(parents=True, exist_ok=True)
            protected = [*box.protected, *(path.resolve() for path in self.settings() if path.exists())]
            hidden = [path for path in box.hidden if path.is_dir() or not within(path, state)]  # It needs its login.
            box = box._replace(writable=[*box.writable, *state, turn.temp], protected=protected, hidden=hidden)
            argv[:0] = box.bubblewrap(fleeting)
        talk = Talk(self, turn)
        try:
            ended = turn.run(argv, talk.feed, turn.events(talk.hear), self._shell(turn), talk.tick)
        finally:
            talk.settle()
        if talk.result is None:
            raise failures.no_answer(self.cli, ended)
        if (reason := talk.result.get("stopReason")) != "end_turn":
            raise StepError("worker_error", f"{self.cli} stopped before it had finished: {reason}")
        return "".join(talk.text)

    def _shell(self, turn: Turn) -> dict[str, str]:
        """Agents start commands with $SHELL or with `bash`, so ours stands in for both and drops the secrets."""
        (folder := turn.folder / "bin").mkdir(exist_ok=True)
        real = shlex.quote(self.which("bash") or "/bin/sh")
        (shell := folder / "bash").write_text(f'#!/bin/sh\n{unset(turn.withheld)}exec {real} "$@"\n')
        shell.chmod(0o700)
        return {"SHELL": str(shell), "PATH": os.pathsep.join([str(folder), turn.env.get("PATH", os.defpath)])}

    def watch(self, talk: Talk) -> None:
        """Called many times a second. Raises to stop an agent that is waiting out a rate limit by itself."""

    def requests(self, talk: Talk) -> Iterator[tuple[str, str, Tokens]]:
        """The id, model and usage of this turn's requests, if the agent keeps them where they can be read."""
        yield from ()

    def error(self, talk: Talk, error: Event) -> StepError:
        code, message = error.get("code", 0), f"{error.get('message')} {as_text(error.get('data') or '')}"
        return failures.provider_error(self.cli, 401 if code == _AUTH_REQUIRED else max(code, 400), message)


class Talk:
    """`text` is what the agent has said since its last tool call, and `thought` its latest thought."""

    def __init__(self, agent: Acp, turn: Turn) -> None:
        self.agent, self.turn = agent, turn
        self.feed = Feed(ended=False)
        self.session, self.model = turn.session, agent.model.name
        self.began, self.prompted = time.time(), False
        self.text: list[str] = []
        self.thought = ""
        self.context = 0
        self.result: Event | None = None
        self.positions: dict[Path, int] = {}
        """How far the agent's own logs have been read."""
        self._charged: set[str] = set()
        self._metered = 0.0
        self._titles: dict[str, str] = {}
        self._script = self._converse()
        self._requests = 0
        self._request(*next(self._script))

    def tick(self) -> None:
        self.agent.watch(self)
        if time.monotonic() - self._metered > _METER_SECONDS:
            self._meter()

    def _meter(self) -> None:
        for request, model, tokens in self.agent.requests(self) if self.prompted else ():
            if request not in self._charged:
                self._charged.add(request)
                self.turn.used(model, tokens)
        self._metered = time.monotonic()

    def settle(self) -> None:
        """Charge what is left. Without a record of each request there is only what the protocol tells."""
        self._meter()
        if self._charged:
            return
        if usage := (self.result or {}).get("usage"):
            read, written = usage.get("cachedReadTokens") or 0, usage.get("cachedWriteTokens") or 0
            # Agents differ on whether input includes the cache, and agree on the total.
            output = usage["outputTokens"] + (usage.get("thoughtTokens") or 0)
            tokens = Tokens.inclusive(max(usage["inputTokens"], usage["totalTokens"] - output), output, read, written)
            self.turn.used(self.model, tokens, pooled=True)
        elif self.context or self.worked:  # All that is known then is the size of its context at each request.
            self.turn.used(None, Tokens(input=self.context))

    @property
    def worked(self) -> bool:
        return self.result is not None or bool(self.text or self._titles)

    def _converse(self) -> Script:
        turn, cli = self.turn, self.agent.cli
        hello = self._result((yield "initialize", {"protocolVersion": 1, "clientCapabilities": {}}))
        place = {"cwd": str(turn.cwd), "mcpServers": []}
        loads = hello.get("agentCapabilities", {}).get("loadSession")
        if self.session:
            response = (yield "session/load", {"sessionId": self.session, **place}) if loads else None
            if response is None or response.get("error", {"code": _AUTH_REQUIRED})["code"] != _AUTH_REQUIRED:
                raise failures.session_lost(cli, self.session)
            state = self._result(response)
        else:
            state = self._result((yield "session/new", place))
            self.session = state["sessionId"]
        if loads and self.session:
            turn.opened(self.session)
        yield from self._configure(state)
        # Agents take a prompt that opens with one of these for a command of their own.
        prompt = f"Request:\n{turn.prompt}" if turn.prompt.lstrip().startswith(("/", "$")) else turn.prompt
        self.prompted = True
        request = {"sessionId": self.session, "prompt": [{"type": "text", "text": prompt}]}
        self.result = self._result((yield "session/prompt", request))

    def _configure(self, state: Event) -> Script:
        options = {option.get("category"): option for option in state.get("configOptions") or ()}

        def choose(category: str, value: str) -> tuple[str, Event]:
            choice = {"sessionId": self.session, "configId": options[category]["id"], "value": value}
            return "session/set_config_option", choice

        if not self.model:
            self.model = options.get("model", {}).get("currentValue") or state.get("models", {}).get("currentModelId")
        elif "model" in options:
            self._result((yield choose("model", self.model)))
        else:
            self._result((yield "session/set_model", {"sessionId": self.session, "modelId": self.model}))
        if self.turn.agent and self.turn.agent.thinking and "thought_level" in options:
            yield choose("thought_level", self.turn.agent.thinking)  # A level that the model lacks is no failure.

    def _result(self, response: Event) -> Event:
        if "error" in response:
            raise self.agent.error(self, response["error"])
        return response.get("result") or {}

    def _request(self, method: str, params: Event) -> None:
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)

    def _send(self, **message: Any) -> None:
        self.feed.unsent += as_line({"jsonrpc": "2.0", **message})

    def hear(self, message: Event) -> None:
        match message:
            case {"method": "session/update", "params": {"update": update}} if self.prompted:
                self._update(update)
            case {"method": "session/request_permission", "id": number, "params": request}:
                self._send(id=number, result={"outcome": self._decide(request)})
            case {"method": method, "id": number}:
                self._send(id=number, error={"code": _NO_SUCH_METHOD, "message": f"{method} is not offered"})
            case {"id": self._requests}:
                try:
                    self._request(*self._script.send(message))
                except StopIteration:
                    self.feed.ended = True

    def _update(self, update: Event) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}:
                self.text.append(text)
                self.turn.transcript.write(text)
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": text}}:
                self.thought = text
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": call}:
                if (title := update.get("title")) and title != self._titles.get(call):
                    self.turn.say("\n" * bool(self.text) + f"> {title}")
                    self._titles[call] = title
                if update["sessionUpdate"] == "tool_call":
                    self.text.clear()
                for part in update.get("content") or () if update.get("status") in ("completed", "failed") else ():
                    self.turn.say(part.get("content", {}).get("text", ""))
            case {"sessionUpdate": "usage_update", "used": int(used)}:
                self.context += used

    def _decide(self, request: Event) -> Event:
        call, box = request.get("toolCall", {}), self.turn.sandbox
        changed = call.get("locations") or () if call.get("kind") in ("edit", "delete", "move") else ()
        allowed = self.turn.agent and (box is None or all(box.may_write(Path(place["path"])) for place in changed))
        kind = "allow_once" if allowed else "reject_once"
        chosen = next((option["optionId"] for option in request["options"] if option["kind"] == kind), None)
        return {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}
