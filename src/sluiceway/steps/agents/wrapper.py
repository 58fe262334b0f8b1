"""A user's own program, which speaks the Relayflows adapter protocol. Like a shell step, it has no sandbox."""

import time
from collections.abc import Collection, Iterator, Mapping

from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.adapter import Program, Turn, as_line, parse_event
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.process import Feed
from sluiceway.steps.results import as_text, brief, tail

FLAG = "--relayflows-adapter-v1"
PROTOCOL = "relayflows-agent-cli-v1"
HANDSHAKE_SECONDS = 10

_GREETINGS = (PROTOCOL, f"{PROTOCOL}-execute")
_RESULT = f"{PROTOCOL}-result"
_PASSED = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "TMPDIR", "TMP", "TEMP"}
_PASSED_PREFIXES = ("LC_", "XDG_", "FLOW_", "RELAYFLOW_")


def _may_be_envelope(first_line: str) -> bool:
    """The transcript gets the answer that an envelope holds, and so must wait for all of it."""
    return first_line.strip() == "{" or _RESULT in first_line


class Wrapper(Program):
    def has_price(self, model: str | None) -> bool:
        return model is not None and super().has_price(model)

    def login_problems(self) -> Iterator[Diagnostic]:
        env = self._environment(self.site.env, self.site.secrets)
        identity = self.probe([self.program, FLAG], env, HANDSHAKE_SECONDS)
        if identity.stdout.partition("\n")[0].strip() != PROTOCOL:
            yield Diagnostic("cli_unsupported", self._stranger(identity.stdout or identity.stderr))
        elif (status := self.probe([self.program, "auth", "status"], env)).code:
            message = f"`{self.cli} auth status` exited {status.code}. {tail(status.stdout, status.stderr)}"
            yield Diagnostic("cli_unauthenticated", message.strip())

    def answer(self, turn: Turn) -> str:
        turn.env = self._environment(turn.env, turn.granted)
        request = {"protocol": PROTOCOL, "instruction": turn.prompt}
        request |= {"model": self.model.name} if self.model.name else {}
        request |= {"wakeContext": self.site.settings.event} if self.site.settings.event else {}
        feed, began = Feed(ended=False), time.monotonic()
        expected, lines = list(_GREETINGS), []

        def on_line(line: str) -> None:
            if not expected:
                lines.append(line)
                if not _may_be_envelope(lines[0]):
                    turn.transcript.write(line)
            elif line.strip() != expected.pop(0):
                raise StepError("worker_error", self._stranger(line))
            elif not feed.ended:  # The prompt goes only to a program that has said what it is.
                feed.unsent += as_line(request)
                feed.ended = True

        def on_tick() -> None:
            if expected and time.monotonic() - began > HANDSHAKE_SECONDS:
                raise StepError("worker_error", f"{self.cli} did not print `{expected[0]}` in {HANDSHAKE_SECONDS}s")

        text = None
        try:
            ended = turn.run([self.program, FLAG], feed, on_line, on_tick=on_tick)
            text = None if expected else self._unwrap(turn, "".join(lines))
        finally:
            if lines and _may_be_envelope(lines[0]):
                turn.say("".join(lines) if text is None else text)
        if text is None or ended.code:
            raise failures.no_answer(self.cli, ended)
        return text

    def _unwrap(self, turn: Turn, text: str) -> str:
        result = parse_event(text) or {}
        if result.get("protocol") != _RESULT:
            result = {"output": text}
        match result.get("usage"):
            case None:
                turn.used(None, Tokens())
            case {"input_tokens": int(read), "output_tokens": int(written)} if min(read, written) >= 0:
                turn.used(self.model.name, Tokens(input=read, output=written), pooled=True)
            case usage:
                message = f"{self.cli} must count `input_tokens` and `output_tokens` in `usage`, not {brief(usage)}"
                raise StepError("worker_error", message)
        if "output" not in result:
            raise StepError("worker_error", f"{self.cli} gave a result with no `output`")
        return as_text(result["output"])

    def _environment(self, env: Mapping[str, str], granted: Collection[str]) -> dict[str, str]:
        kept = {name for name in env if name in _PASSED or name in granted or name.startswith(_PASSED_PREFIXES)}
        return {name: env[name] for name in kept} | ({"RELAYFLOW_MODEL": self.model.name} if self.model.name else {})

    def _stranger(self, printed: str) -> str:
        return (
            f"{self.cli} is taken for a wrapper, which prints the lines `{'` and `'.join(_GREETINGS)}` when it is "
            f"given {FLAG}, and it printed {brief(printed)}. For an ACP agent write `cli: acp:COMMAND`."
        )
