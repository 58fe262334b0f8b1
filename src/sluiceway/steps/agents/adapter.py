"""The one interface to whatever answers a step, and the one place where a `cli` is looked up."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import Diagnostic
from sluiceway.steps import ownership
from sluiceway.steps.agents import prices
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.sandbox import BUBBLEWRAP, Sandbox, within
from sluiceway.steps.agents.spec import Agent, Llm, Model, Schema
from sluiceway.steps.agents.tether import tether
from sluiceway.steps.process import Exit, Feed, run_process
from sluiceway.steps.results import tail
from sluiceway.steps.site import Site
from sluiceway.steps.transcript import Transcript
from sluiceway.steps.workspace.trace import tell

Event = dict[str, Any]


@dataclass
class Turn:
    """One prompt and its answer.

    `sandbox` is None for an agent that runs unconfined. `withheld` names the variables of `env` that the agent's own
    commands must not see. `folder` is for the adapter's files and `temp` for the agent's, until the turn ends.
    """

    attempt: Attempt
    spec: Llm | Agent
    prompt: str
    schema: Schema | None
    cwd: Path
    env: Mapping[str, str]
    folder: Path
    transcript: Transcript
    granted: Sequence[str] = ()
    withheld: Sequence[str] = ()
    sandbox: Sandbox | None = None
    session: str | None = None

    @property
    def agent(self) -> Agent | None:
        return self.spec if isinstance(self.spec, Agent) else None

    @property
    def temp(self) -> Path:
        return self.folder / "tmp"

    def opened(self, session: str) -> None:
        """Note the conversation, so that it can be continued whatever becomes of this attempt."""
        if self.agent:
            self.session = session
            self.attempt.note("session", session)

    def say(self, text: str) -> None:
        """Add a line to the transcript."""
        if text.strip():
            self.transcript.write(text.rstrip("\n") + "\n")

    def used(self, model: str | None, tokens: Tokens, *, fast: bool = False, pooled: bool = False) -> None:
        """Charge the run for one request or, if `pooled`, for several. A model of None has no price."""
        run = self.attempt.run
        dollars = prices.cost(run, model, tokens, fast=fast, pooled=pooled) if model else None
        if dollars is None and (run.marked("budget") or {}).get("dollars") is not None and not run.marked("unmetered"):
            run.mark("unmetered", True)
            tell(self.attempt, f"[budget_unmetered] {unmetered(model or self.spec.model.name or self.spec.model.cli)}.")
        self.attempt.spend(tokens.all_input, tokens.output, dollars, model)

    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | Feed,
        on_line: Callable[[str], None],
        env: Mapping[str, str] | None = None,
        on_tick: Callable[[], None] | None = None,
    ) -> Exit:
        """Run a program with `env` added to the turn's. What an agent leaves running is stopped."""

        def tick() -> None:
            self.transcript.tick()
            if on_tick:
                on_tick()

        with tether(self.folder) as tied:
            ended = run_process(
                self.attempt, [*tied, *argv], cwd=self.cwd, env={**self.env, **(env or {})}, stdin=stdin,
                timeout=self.attempt.step.timeout, on_timeout="transport", on_line=on_line, on_tick=tick,
            )  # fmt: skip
        if self.agent and (ended.code or self.sandbox or not self.agent.leaves_jobs):
            ownership.stop_processes(self.attempt.run, [self.attempt.step.id])
        return ended

    def events(self, on_event: Callable[[Event], None]) -> Callable[[str], None]:
        """A reader of lines that are JSON objects. Any other line goes to the transcript."""

        def on_line(line: str) -> None:
            event = parse_event(line)
            return self.say(line) if event is None else on_event(event)

        return on_line


def unmetered(name: str) -> str:
    return f"the cost of `{name}` is not known, so it counts toward a budget's tokens and time, but not its dollars"


def parse_event(line: str | bytes) -> Event | None:
    try:
        event = json.loads(line)
    except ValueError, RecursionError:
        return None
    return event if isinstance(event, dict) else None


def new_events(path: Path, positions: dict[Path, int], word: bytes) -> Iterator[Event]:
    """The lines that hold `word` among those added to a CLI's own log since `positions` was last brought up to date."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        if positions.setdefault(path, 0) > os.fstat(lines.fileno()).st_size:  # It has been written afresh.
            positions[path] = 0
        lines.seek(positions[path])
        while (line := lines.readline()).endswith(b"\n"):
            positions[path] += len(line)
            if word in line and (event := parse_event(line)):
                yield event


def as_line(message: Event) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Adapter:
    """Speaks to one kind of CLI or API. Only `answer` has to be written."""

    sandboxed = False
    """It confines an agent as `Turn.sandbox` says."""

    def __init__(self, site: Site, model: Model) -> None:
        self.site, self.model, self.cli = site, model, model.cli

    def answer(self, turn: Turn) -> str:
        """Take the turn, report its usage and its conversation to it, and give the final text. Raises StepError."""
        raise NotImplementedError

    def problems(self, spec: Llm | Agent, confined: bool) -> Iterator[Diagnostic]:
        """Why this machine cannot take such a step. The first is enough."""
        yield from ()

    def login_problems(self) -> Iterator[Diagnostic]:
        """Whether there are credentials. Only a call to the model could tell if they are good."""
        yield from ()

    def reach(self, box: Sandbox, cwd: Path) -> Sequence[Path]:
        """The folders in which this sandbox really lets the agent change something."""
        return box.writable

    def barred(self, box: Sandbox, cwd: Path) -> Sequence[Path]:
        """What in those it surely cannot change. A protected file that lies deeper can be moved with its folder."""
        roots = [root for root in box.writable if not within(root.parent, box.writable)]
        return [path for path in box.protected if path.parent in roots]

    def has_price(self, model: str | None) -> bool:
        """A model that is left to the CLI is priced once it answers."""
        return model is None or bool(prices.look_up(model))

    def version(self) -> str:
        return ""

    def opener(self, session: str) -> list[str] | None:
        """The command with which a person opens a conversation."""
        return None


class Program(Adapter):
    """An adapter that runs a program."""

    install = "Install it, or correct `cli`."

    @property
    def command(self) -> str:
        return self.cli

    @property
    def program(self) -> str:
        written = os.path.expanduser(self.command)
        if os.sep in written:
            return os.path.abspath(self.site.cwd / self.model.folder / written)
        return self.which(written) or written

    def which(self, name: str) -> str | None:
        return shutil.which(name, path=self.site.env.get("PATH"))

    def version(self) -> str:
        return self.probe([self.program, "--version"]).stdout.strip()

    def problems(self, spec: Llm | Agent, confined: bool) -> Iterator[Diagnostic]:
        if not self.which(self.program):
            if os.path.isfile(self.program) and os.sep in self.program:
                yield Diagnostic("cli_missing", f"{self.program} is not executable. Run `chmod +x` on it.")
            else:
                where = f"at {self.program}" if os.sep in self.program else "on PATH"
                yield Diagnostic("cli_missing", f"there is no `{self.command}` {where}. {self.install}")
        elif confined and self.sandboxed and (why := self.sandbox_problem()):
            opt_out = "To let agents run unconfined instead, pass --no-sandbox or set `mode: danger-full-access`."
            yield Diagnostic("sandbox_unavailable", f"no sandbox can start for {self.cli}: {why} {opt_out}")

    def sandbox_problem(self) -> str | None:
        """Why no sandbox can start, and the fix."""
        return None

    def bubblewrap_problem(self, *helpers: str) -> str | None:
        if missing := [name for name in ("bwrap", *helpers) if not self.which(name)]:
            packages = " ".join(missing).replace("bwrap", "bubblewrap")
            return f"`{missing[0]}` is not on PATH. Install it, as with `apt-get install {packages}`."
        return self.namespace_problem([str(self.which("bwrap")), *BUBBLEWRAP[1:], "--unshare-net", "true"])

    def namespace_problem(self, argv: Sequence[str]) -> str | None:
        """Try a sandbox, once a process if it works."""
        if tuple(argv) not in _proven:
            tried = self.probe(argv)
            if tried.code:
                return f"{tail(tried.stderr, length=300)}. Allow user namespaces on this machine or in this container."
            _proven.add(tuple(argv))
        return None

    def probe(self, argv: Sequence[str], env: Mapping[str, str] | None = None, seconds: float = 30) -> Exit:
        """Run a quick command that spends nothing."""
        try:
            done = subprocess.run(
                argv, cwd=self.site.cwd, env=env or self.site.env, stdin=subprocess.DEVNULL,
                capture_output=True, errors="replace", timeout=seconds,
            )  # fmt: skip
        except (OSError, subprocess.TimeoutExpired) as error:
            return Exit(-1, "", str(error))
        return Exit(done.returncode, done.stdout, done.stderr)


_proven: set[tuple[str, ...]] = set()

_PROGRAMS = {
    "claude": "claude.Claude",
    "codex": "codex.Codex",
    "gemini": "acp_agents.Gemini",
    "opencode": "acp_agents.OpenCode",
}
_APIS = {"anthropic": "apis.Anthropic", "openai": "apis.OpenAI"}


def adapter_for(site: Site, model: Model) -> Adapter:
    stand_in: Adapter | None = site.stand_ins.get("model")
    if stand_in:
        return stand_in
    if model.cli.startswith(("http://", "https://")):
        found = _APIS["openai"]
    elif model.cli.startswith("acp:"):
        found = "acp.Acp"
    else:
        found = _APIS.get(model.cli) or _PROGRAMS.get(PurePath(model.cli).name, "wrapper.Wrapper")
    module, name = found.split(".")
    adapter: type[Adapter] = getattr(import_module(f"{__package__}.{module}"), name)
    return adapter(site, model)
