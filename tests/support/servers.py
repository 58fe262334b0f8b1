"""A real Postgres and a real Temporal, each on a free loopback port with a folder of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

ROOT = Path(__file__).parents[2]


class Missing(Exception):
    """The server's program is not installed."""


def find(program, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    if not (found := shutil.which(program, path=path)):
        raise Missing(f"{program} is not installed")
    return Path(found)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    user = None

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sluiceway-server-"))
        self.port, self.process = free_port(), None

    def start(self):
        with open(self.folder / "log", "ab") as log:
            env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
            self.process = subprocess.Popen(
                self.argv(), env=env, stdout=log, stderr=log, cwd=self.folder, user=self.user
            )
        deadline = time.monotonic() + 90
        while not self.ready():
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)

    def crash(self):
        """Kill all of it, with no chance to write anything down."""
        self.process.send_signal(signal.SIGSTOP)
        family = psutil.Process(self.process.pid).children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.wait()
        while any(map(_lives, family)):
            time.sleep(0.01)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.send_signal(self.quit)
        self.process.wait()
        shutil.rmtree(self.folder)


def _lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Postgres(Server):
    quit = signal.SIGQUIT

    def __init__(self, *options):
        self._bin = find("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)).resolve().parent
        super().__init__()
        self._options, self._databases = options, 0
        if os.getuid() == 0:  # It refuses to run as root.
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        initdb = [self._bin / "initdb", "-D", "data", "-U", "flow", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8"]
        subprocess.run([*initdb, "--no-sync"], cwd=self.folder, user=self.user, check=True, capture_output=True)

    def argv(self):
        return [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", *self._options]

    def url(self, database="postgres"):
        return f"postgresql://flow@127.0.0.1:{self.port}/{database}"

    def ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def new_database(self):
        """The URL of an empty one."""
        self._databases += 1
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE flow{self._databases}")
        return self.url(f"flow{self._databases}")


class Temporal(Server):
    """Only one that is `durable` remembers anything after a restart."""

    quit = signal.SIGKILL

    def __init__(self, *, durable=True):
        self._program = find("temporal", ROOT / ".tools" / "temporal" / "bin")
        super().__init__()
        self.address, self.durable = f"127.0.0.1:{self.port}", durable

    def argv(self):
        kept = ["--db-filename", "db", "--sqlite-pragma", "journal_mode=WAL"] if self.durable else []
        return [
            self._program,
            "server",
            "start-dev",
            "--headless",
            "--ip",
            "127.0.0.1",
            "--port",
            str(self.port),
            *kept,
        ]

    def cli(self, *args):
        return subprocess.run([self._program, *args, "--address", self.address], capture_output=True, text=True)

    def ready(self):
        with socket.socket() as probe:
            listening = probe.connect_ex(("127.0.0.1", self.port)) == 0
        return listening and self.cli("operator", "namespace", "describe", "-n", "default").returncode == 0
