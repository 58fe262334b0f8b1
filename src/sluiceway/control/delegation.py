"""Carries out one request that an agent sent over the bridge: `python -m sluiceway.control.delegation FD`.

Standard input has the runner's grant on one line, and then the request, of which nothing is trusted. This process has
the environment of the agent's run, never the agent's own. `FD` is closed when the answer is no longer wanted.
"""

import json
import os
import select
import sys
from pathlib import Path
from typing import Any, Literal
lazy import subprocess

import msgspec

from sluiceway.control import starting, trust
from sluiceway.control.kept import unseal
from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import identify, load, read_source
from sluiceway.forms.program import Program, Source
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.values import decode, plain
from sluiceway.steps.bridge import READING, Grant
from sluiceway.steps.nesting import new_repository
from sluiceway.steps.site import CREDENTIALS, Settings
from sluiceway.store.runs import Store, open_store
lazy from sluiceway.control import awaiting, orders
lazy from sluiceway.steps.workspace.turns import lend

_FLAGS = {"sandbox": "--no-sandbox", "donor": "--reuse-from", "agent_capacity": "--agent-capacity"}
_READING_OPTIONS = ("--json", "--help", "-h", "--all", "--limit", "--tail", "--attempt", "--stat")


class Start(msgspec.Struct, tag="start"):
    """`text` and `config` are the files as the agent read them. `args` are encoded, and `given` names those it set."""

    path: str
    entry: str | None
    text: str
    config: str | None
    name: str
    args: dict[str, Any]
    given: list[str]
    cwd: str
    settings: dict[str, Any]


class Wait(msgspec.Struct, tag="wait"):
    runs: list[int]
    timeout: float | None


class Order(msgspec.Struct, tag="order"):
    verb: Literal["stop", "pause", "interrupt", "wake", "move", "delete"]
    run: int
    words: list[str]


class Read(msgspec.Struct, tag="read"):
    command: str
    words: list[str]


class Unloaded(Program):
    """Stands for Python that must not be imported yet."""

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.name, self.form = source, name, identify(source)[0]


def _start(store: Store, grant: Grant, request: Start, wanted: int) -> dict[str, Any]:
    env, source, settings = dict(os.environ), _source(request), _settings(grant, request)
    if unseal(sent := json.dumps(msgspec.to_builtins(request), ensure_ascii=False), env) != sent:
        raise Refusal.of("not_permitted", "an agent cannot name one of the run's secrets as `<secret $NAME>`.")
    cwd, is_python = Path(request.cwd).resolve(), source.path.suffix == ".py"
    program = Unloaded(source, request.name) if is_python else load(source)
    objection = trust.objection(store, grant, source, cwd, env) if grant.ceiling else None
    if is_python and not objection:
        program = load(source)
    if isinstance(program, Unloaded):  # The person sees these, as they are.
        args = {name: decode(value) for name, value in request.args.items()}
    else:
        args = program.bind({name: plain(request.args[name]) for name in request.given}, settings.state)
    if grant.ceiling and settings.budget is not None and (objection or program.budget):
        raise Refusal.of("not_permitted", "a sandboxed agent cannot replace a flow's budget. Leave --budget out.")
    if grant.ceiling and settings.worktree and (problem := new_repository(store.home, cwd)):
        raise Refusal.of("not_permitted", problem)
    if objection:
        settings = settings._replace(approval=objection, ceiling="workspace-write")
    declared = filter(source.text.__contains__, grant.secrets) if isinstance(program, Unloaded) else program.secrets
    for name in {*grant.secrets} - {*declared, *CREDENTIALS}:  # The child would not know to hide them.
        env.pop(name, None)
    runner = Runner(store, env)
    warnings = [] if objection else runner.approve(program, cwd, settings)
    _give_up_unless(wanted)  # The checks take time, in which another attempt may have taken this one's place.
    started = starting.start(runner, Launch(program, args, cwd, settings, grant.run), grant)
    if objection and started.new:
        message = f"run {started.id} will wait for a person to approve it, because {objection}."
        warnings = [Diagnostic("approval_needed", message, "warning")]
    return {**started._asdict(), "warnings": warnings}


def _source(request: Start) -> Source:
    """We can read more than the agent can, so we take up no file whose text it has not shown us."""
    path = Path(request.path).resolve()
    source = read_source(path, request.entry) if path.is_file() else None
    if source is None or (source.path, source.text, source.config_text) != (path, request.text, request.config):
        message = "its run does not find this file as the agent did. Save it in the workspace, and try again."
        raise Refusal.of("flow_not_found", message, file=request.path)
    return source


def _settings(grant: Grant, request: Start) -> Settings:
    asked = msgspec.convert(list(Settings(**request.settings)), Settings)
    for name, flag in _FLAGS.items() if grant.ceiling else ():
        if getattr(asked, name) != getattr(Settings(), name):
            raise Refusal.of("not_permitted", f"a sandboxed agent cannot start a run with {flag}. Leave it out.")
    if asked.worktree and grant.ceiling not in (None, "workspace-write"):
        raise Refusal.of("not_permitted", "this agent may not make a branch. Leave --worktree out.")
    return asked._replace(ceiling=grant.ceiling, approval=None)


def _wait(store: Store, grant: Grant, request: Wait, wanted: int) -> dict[str, Any]:
    with lend(store, grant.run, grant.step, request.runs):
        return {"result": awaiting.wait(store, request.runs, request.timeout, lambda: _give_up_unless(wanted))}


def _give_up_unless(wanted: int) -> None:
    if select.select([wanted], [], [], 0)[0]:
        raise Refusal.of("turn_over", "the agent stopped waiting.")


def _order(store: Store, grant: Grant, request: Order) -> dict[str, Any]:
    if grant.ceiling and grant.run not in [run.id for run in store.ancestors(store.summary(request.run))]:
        message = f"a sandboxed agent can {request.verb} only its own run's children, and run {request.run} is none."
        raise Refusal.of("not_permitted", message)
    return {"result": getattr(orders, request.verb)(store, request.run, *request.words)}


def _read(request: Read) -> dict[str, Any]:
    """What a command that only reads prints. A `wait` says how its runs stand now."""
    if request.command not in (*READING, "wait"):
        raise Refusal.of("not_permitted", f"`flow {request.command}` is not for agents to run.")
    for word in request.words:
        if word.startswith("-") and word.partition("=")[0] not in _READING_OPTIONS:
            raise Refusal.of("not_permitted", f"an agent's `flow {request.command}` cannot take {word} here.")
    at_once = ["--timeout=0s"] if request.command == "wait" else []
    argv = [sys.executable, "-P", "-m", "sluiceway", request.command, *at_once, *request.words]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    return {"stdout": done.stdout, "stderr": done.stderr, "code": done.returncode}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # A flow's Python may print as it loads.
    store, grant = open_store(), Grant(*json.loads(sys.stdin.buffer.readline()))
    try:
        match msgspec.convert(json.loads(sys.stdin.buffer.read()), Start | Wait | Order | Read):
            case Start() as request:
                answer = _start(store, grant, request, int(sys.argv[1]))
            case Wait() as request:
                answer = _wait(store, grant, request, int(sys.argv[1]))
            case Read() as request:
                answer = _read(request)
            case request:
                answer = _order(store, grant, request)
    except Refusal as refusal:
        answer = {"refused": refusal.diagnostics}
    with answers:
        json.dump(answer, answers)


if __name__ == "__main__":
    main()
