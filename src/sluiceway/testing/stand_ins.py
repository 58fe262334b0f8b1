"""What takes the place of models, services, programs and time in a test. All else is the real runner."""

import os
import re
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from sluiceway.kernel.clock import SkippingClock
from sluiceway.kernel.errors import StepError
from sluiceway.steps.agents.adapter import Adapter, Turn
from sluiceway.store.sqlite import Sqlite
from sluiceway.testing.script import Call, Files, Says, Script, ScriptError

MAX_WAITS = 1000
"""A flow that waits more often than this in one call is taken to go round for ever."""


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        path = folder / name
        if content is None:
            path.unlink()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def verb_name(name: str) -> str:
    """A code flow's spelling of a verb, whichever is given. An MCP tool has only one."""
    return name if name.startswith("mcp.") else re.sub("[A-Z]", lambda upper: f"_{upper[0].lower()}", name)


class ScriptedModel(Adapter):
    """Its files are real, so the step's gates, permissions and recovery deal with them as with any agent's."""

    def __init__(self, script: Script) -> None:
        self._script = script

    def has_price(self, model: str | None) -> bool:
        return True

    def answer(self, turn: Turn) -> str:
        call = Call("agent" if turn.agent else "llm", turn.attempt.step.id, turn.prompt, cwd=turn.cwd)
        reply = self._script.reply(call)
        answer, files, dollars, tokens = reply if isinstance(reply, Says) else Says(reply)
        turn.opened(turn.session or f"scripted-{os.urandom(4).hex()}")
        try:
            if files and not turn.agent:
                raise ValueError("only an agent can write files")
            write_files(turn.cwd, files)
            text = (
                answer if isinstance(answer, str | StepError) else msgspec.json.encode(answer, enc_hook=_dump).decode()
            )
        except (OSError, TypeError, ValueError) as error:
            self._script.abort(ScriptError(f"the reply to {call.kind} `{call.name}` cannot be given: {error}"))
        turn.attempt.spend(tokens, 0, dollars, turn.spec.model.name)
        if isinstance(text, StepError):
            raise text
        turn.say(text)
        return text


def _dump(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)


class StandIns(Mapping[str, Any]):
    """There is one for every MCP server, so none is ever reached. Memory is real unless it is scripted."""

    def __init__(self, script: Script) -> None:
        self._script = script

    def __getitem__(self, provider: str) -> Any:
        if provider == "model":
            return ScriptedModel(self._script)
        if provider == "memory" and not any(name.startswith("memory.") for name in self._script.names("service")):
            raise KeyError(provider)
        return partial(self._serve, provider.replace(":", "."))

    def __iter__(self) -> Iterator[str]:
        return (provider for provider in ("model", "slack", "github", "memory") if provider in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _serve(self, provider: str, verb: str, args: Any) -> Any:
        reply = self._script.reply(Call("service", verb_name(f"{provider}.{verb}"), args=args))
        if isinstance(reply, StepError):
            raise reply
        return reply


class Program:
    """A shell script on the run's PATH. Each call takes the next numbered reply, and leaves its arguments beside it."""

    _TEXT = """#!/bin/sh
cd {folder} || exit 126
n=0
until (set -C; : > $n.args) 2>/dev/null; do n=$((n + 1)); done
for word; do printf '%s\\0' "$word"; done > $n.args
[ -f $n.code ] || {{ echo "$0: the test has no reply left" >&2; exit 127; }}
read -r code < $n.code
command -p cat $n.out
exit "$code"
"""

    def __init__(self, path: Path) -> None:
        self._name, self._folder = path.name, path.with_name(f".{path.name}")
        self._replies = self._taken = 0
        self._folder.mkdir(parents=True)
        path.write_text(self._TEXT.format(folder=shlex.quote(str(self._folder))))
        path.chmod(0o755)

    def add(self, replies: Sequence[str | tuple[int, str]]) -> None:
        for reply in replies:
            code, out = (0, reply) if isinstance(reply, str) else reply
            write_files(self._folder, {f"{self._replies}.out": out, f"{self._replies}.code": f"{code:d}\n"})
            self._replies += 1

    def collect(self, script: Script) -> None:
        """Tell the script of the calls since this was last asked."""
        while (file := self._folder / f"{self._taken}.args").exists():
            args = os.fsdecode(file.read_bytes()).split("\0")[:-1]
            script.calls.append(Call("program", self._name, args=args))
            self._taken += 1
            if self._taken > self._replies:
                self._replies = self._taken
                fault = f"program `{self._name}` has used up its replies. It was called with: {shlex.join(args)}"
                script.fault = script.fault or ScriptError(fault)


class TestClock(SkippingClock):
    """`pending` says if something is about to reach the run, which time must not overtake."""

    def __init__(self, script: Script, pending: Callable[[], bool]) -> None:
        super().__init__()
        self.waits = 0
        self._script, self._pending = script, pending

    def wait(self, event: threading.Event, until: float | None) -> None:
        self.waits += 1
        if self.waits > MAX_WAITS:
            self._script.abort(ScriptError(f"the flow has waited {MAX_WAITS:,} times. Does its script let it end?"))
        if not (self._pending() and event.wait(1)):
            super().wait(event, until)


class Unsynced(Sqlite):
    """A store that lasts for one test has no use for waiting on the disk."""

    def execute(self, sql: str, parameters: Sequence[object] = (), *, sync: bool = False) -> int:
        return super().execute(sql, parameters)
