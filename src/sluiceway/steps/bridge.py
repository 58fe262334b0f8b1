"""How an agent starts and awaits other runs, from a sandbox that cannot write the store.

For the length of a turn there is a folder that the agent may write. Its `flow` command leaves a request there, keeps
that file locked for as long as it wants an answer, and rings a bell. The runner hands each request to a process of
`control.delegation`, together with the `Grant` that says who is asking, which the agent has no way to alter. Sandboxes
that forbid sockets allow all of this.
"""

import fcntl
import json
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple
lazy import shutil
lazy import subprocess

from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Diagnostic, Refusal, StepError
from sluiceway.steps.flow_path import flow_folders
from sluiceway.steps.nesting import no_new_repository
lazy from sluiceway.kernel.attempt import Attempt
lazy from sluiceway.steps.agents.spec import Agent
lazy from sluiceway.steps.site import Site

VARIABLE = "FLOW_BRIDGE"
RELAY = "FLOW_BRIDGE_RELAYS"
"""Set where the store is a database that agents have no way into. The runner then runs the `READING` commands too."""
READING = ("show", "status", "list", "logs", "diff")
MAX_REQUEST = 64 * 2**20

_MAX_AT_ONCE = 16
_TICK = 0.05


class Link(NamedTuple):
    """What an agent's commands need: these variables, and leave to write in these folders."""

    env: Mapping[str, str]
    writable: Sequence[Path]


class Grant(NamedTuple):
    """Who is starting a child: an attempt at a step of a run.

    `ceiling` is the mode of the agent's sandbox, or "restricted" if `permissions` narrow that, or None if it has none.
    `secrets` names those of the run, and `started` has the runs that this attempt has been given so far.
    """

    run: int
    step: str
    attempt: int
    cwd: str
    ceiling: str | None = None
    secrets: Sequence[str] = ()
    started: Sequence[int] = ()


def within_ceiling(site: Site, agent: Agent) -> Agent:
    """The agent, with no more freedom than that of the agent which started its run."""
    ceiling = site.settings.ceiling
    if ceiling is None or agent.mode == "read-only":
        return agent
    return agent._replace(mode="read-only" if ceiling == "read-only" else "workspace-write")


@contextmanager
def opened(site: Site, attempt: Attempt, agent: Agent, cwd: Path, *, confined: bool) -> Iterator[Link]:
    """Serve an agent's requests during its turn. `confined` is whether a sandbox holds it."""
    if site.settings.ceiling and site.settings.sandbox and not confined:
        raise StepError("not_permitted", f"a sandboxed agent started this run, and {agent.model.cli} has no sandbox")
    if site.settings.ceiling and site.cwd.resolve() != site.cwd:
        raise StepError("not_permitted", f"{site.cwd} has become a link since a sandboxed agent started this run there")
    ceiling = _ceiling(agent) if confined else None
    grant = Grant(site.run, attempt.step.id, attempt.number, str(cwd), ceiling, sorted(site.secrets))
    (site.store.home / "private").mkdir(mode=0o700, exist_ok=True)
    bridges = site.store.home.resolve() / "bridges"
    for stale in bridges.glob(f"{site.run}-{attempt.idempotency_key}-*"):  # Left by a runner that was killed.
        shutil.rmtree(stale, ignore_errors=True)
    folder = bridges / f"{site.run}-{attempt.idempotency_key}-{attempt.number}"
    folder.mkdir(mode=0o700, parents=True)
    server = _Server(folder, grant, {**site.env, "FLOW_HOME": str(site.store.home)})
    try:
        told = {VARIABLE: str(folder), **({RELAY: "1"} if site.store.shared else {}), **_path_with_flow(site)}
        with no_new_repository(site.store.home, cwd, attempt.idempotency_key) if confined else nullcontext():
            yield Link(told, [folder, *_library(site, ceiling)])
    finally:
        server.close()
        shutil.rmtree(folder, ignore_errors=True)


def _ceiling(agent: Agent) -> str:
    allowed = agent.policy.permissions
    if allowed.network_allowlist is not None or allowed.file_globs:
        return "restricted"
    return "workspace-write" if agent.policy.writes and agent.mode != "read-only" else "read-only"


def _path_with_flow(site: Site) -> dict[str, str]:
    """A `PATH` on which `flow` is this one, if the run's own has none or another program of that name."""
    ours, path = Path(sys.executable).with_name("flow"), site.env.get("PATH", os.defpath)
    if not ours.exists() or Path(shutil.which("flow", path=path) or "/").resolve() == ours.resolve():
        return {}
    folder = site.store.home / "bin" / digest("command", str(ours))
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / "flow").symlink_to(ours)
    return {"PATH": f"{folder}{os.pathsep}{path}"}


def _library(site: Site, ceiling: str | None) -> list[Path]:
    """Where a state machine's agent may leave new flows for later ones: the first folder of the catalog."""
    first = flow_folders(site.env, site.cwd)[0]
    too_wide = any(kept.resolve().is_relative_to(first) for kept in (site.store.home, Path(site.env.get("HOME", "/"))))
    if ceiling == "workspace-write" and not too_wide and site.store.summary(site.run).form == "machine":
        with suppress(OSError):
            first.mkdir(parents=True, exist_ok=True)
            return [first]
    return []


def present() -> bool:
    """Whether this process is an agent's command. One that names a store of its own, as a test does, is not."""
    folder, home = os.environ.get(VARIABLE), os.environ.get("FLOW_HOME")
    return bool(folder and home and Path(folder).parent.parent == Path(home).resolve())


def ask(request: Mapping[str, Any]) -> Any:
    """The agent's end: the runner's answer to a request. Raises a Refusal."""
    folder = os.environ[VARIABLE]
    name = os.path.join(folder, os.urandom(8).hex())
    try:
        with (
            open(os.open(os.path.join(folder, "bell"), os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as bell,
            open(f"{name}.draft", "x") as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(request, file)
            file.flush()
            os.rename(f"{name}.draft", f"{name}.request")
            while not os.path.exists(f"{name}.answer"):
                bell.write(b".")  # This fails once the runner has gone.
                time.sleep(_TICK / 5)
        answer = json.loads(Path(f"{name}.answer").read_bytes())
    except OSError as error:
        message = f"the turn of the agent that this command belongs to is over ({error.strerror})."
        raise Refusal.of("turn_over", message) from None
    if "refused" in answer:
        raise Refusal(*(Diagnostic(*fields) for fields in answer["refused"]))
    return answer


class _Server:
    """The agent can put anything in the folder, so no link there is followed and nothing there is trusted."""

    def __init__(self, folder: Path, grant: Grant, env: Mapping[str, str]) -> None:
        self._grant, self._env = grant, env
        self._started: list[int] = []
        self._closing = threading.Event()
        self._handlers: list[threading.Thread] = []
        os.mkfifo(folder / "bell", 0o600)
        self._folder = os.open(folder, os.O_RDONLY)
        self._bell = os.open(folder / "bell", os.O_RDWR | os.O_NONBLOCK)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def close(self) -> None:
        self._closing.set()
        with suppress(BlockingIOError):
            os.write(self._bell, b".")
        self._listener.join()
        for handler in self._handlers:
            handler.join()
        os.close(self._bell)
        os.close(self._folder)

    def _listen(self) -> None:
        bell = select.poll()
        bell.register(self._bell, select.POLLIN)
        while bell.poll(1000) is not None and not self._closing.is_set():
            self._handlers = [handler for handler in self._handlers if handler.is_alive()]
            with suppress(OSError):
                os.read(self._bell, 2**16)
                names = [name for name in os.listdir(self._folder) if name.endswith(".request")]
                for name in names[: _MAX_AT_ONCE - len(self._handlers)]:
                    self._take(name)

    def _take(self, name: str) -> None:
        with suppress(OSError):
            request = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)
            try:
                os.unlink(name, dir_fd=self._folder)
            except OSError:
                os.close(request)
                raise
            handler = threading.Thread(target=self._handle, args=(name.removesuffix(".request"), request), daemon=True)
            self._handlers.append(handler)
            handler.start()

    def _handle(self, name: str, request: int) -> None:
        with suppress(OSError), open(request, "rb") as file:
            if stat.S_ISREG(os.fstat(request).st_mode):
                answer = self._carry_out(file.read(MAX_REQUEST), request)
                draft = os.open(f"{name}.reply", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)
                with open(draft, "w") as reply:
                    json.dump(answer, reply)
                os.rename(f"{name}.reply", f"{name}.answer", src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def _carry_out(self, text: bytes, request: int) -> Any:
        """A request that waits gives up when `wanted` is closed, as it is if this process dies."""
        watched, wanted = os.pipe()
        told = json.dumps(self._grant._replace(started=self._started)).encode()
        argv = [sys.executable, "-P", "-m", "sluiceway.control.delegation", str(watched)]
        pipe = subprocess.PIPE
        with open(wanted, "wb") as wish, open(watched, "rb"):
            process = subprocess.Popen(
                argv, cwd="/", env=self._env, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[watched]
            )
            unsent: bytes | None = told + b"\n" + text
            while True:
                try:
                    out, err = process.communicate(unsent, _TICK)
                    break
                except subprocess.TimeoutExpired:
                    unsent = None
                    if self._closing.is_set() or _abandoned(request):
                        wish.close()
        if process.returncode:
            problem = err.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {process.returncode}"
            return {"refused": [Diagnostic("worker_error", f"the runner could not carry this out: {problem}")]}
        answer = json.loads(out)
        self._started += [answer["id"]] if "id" in answer else []
        return answer


def _abandoned(request: int) -> bool:
    try:
        fcntl.flock(request, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
