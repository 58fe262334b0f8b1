"""A cluster whose workers stand for separate hosts. Each is in a namespace with its own processes and its own work
folder, where it can see neither the submitter's files nor another worker's."""

import signal
import subprocess
from contextlib import closing, suppress
from itertools import pairwise

import psutil
import pytest

from sluiceway.store.shared import open_shared
from support.project import FLOW, Project, eventually, require
from support.serving import database, postgres, temporal  # noqa: F401


class Host:
    """A worker. Its steps have its name in $HOST."""

    def __init__(self, cluster, name, options, env, apart):
        self.name, own = name, cluster.root / "hosts" / name
        self.work, self.log = own / "work", own / "log"
        self.work.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = cluster.settings | {"HOST": name, "FLOW_HOME": str(own / "state"), "HOME": str(own)} | env
        hidden = [word for folder in (cluster.dir, cluster.home, own.parent) for word in ("--tmpfs", folder)]
        binds = ["--bind", own, own, "--bind", self.work, env["FLOW_WORK_DIR"]]
        walls = [require("bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", *hidden, *binds]
        with self.log.open("w") as log:
            argv = [*(walls if apart else ()), FLOW, "worker", *options]
            self.process = subprocess.Popen(argv, env=env, cwd=own, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return "worker ready" in self.log.read_text()

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            return [top := psutil.Process(self.process.pid), *top.children(recursive=True)]
        return []

    def worker(self):
        return next(it for it in self.processes() if it.cmdline()[1:3] == [FLOW, "worker"])

    def holding(self):
        """Whether a `held` step is running on it."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if "until [" in " ".join(process.cmdline()):
                    return True
        return False

    def signal_all(self, number):
        """What happens to the whole machine."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        if self.process.poll() is None:
            self.signal_all(signal.SIGSTOP)
            self.signal_all(signal.SIGKILL)
        self.process.wait()


class Cluster(Project):
    """The submitter's project. Steps on any host can write in the folder $OUT, which `out` reads."""

    def __init__(self, root, url, address):
        super().__init__(root)
        self.root, self.hosts = root, {}
        for folder in ("out", "runs", "state"):
            (root / folder).mkdir(mode=0o700)
        self.env |= {"FLOW_DATABASE_URL": url, "FLOW_TEMPORAL_ADDRESS": address}
        self.settings = self.env | {"OUT": str(root / "out"), "FLOW_WORK_DIR": str(root / "runs")}

    def workers(self, *names, options=(), env=None, apart=True):
        hosts = [Host(self, name, options, env or {}, apart) for name in names]
        self.hosts.update(zip(names, hosts, strict=True))
        eventually(lambda: all(host.ready() for host in hosts))
        return hosts

    def share(self):
        """Make the project a git repository, and give every host a remote."""
        self.run("git", "init", "-q", "--bare", remote := self.root / "remote.git")
        self.run("sh", "-c", "git init -q -b trunk . && git add . && git commit -q --allow-empty -m start")
        self.env["FLOW_WORKSPACE_REMOTE"] = self.settings["FLOW_WORKSPACE_REMOTE"] = str(remote)
        return remote

    def chain(self, *steps, **header):
        linked = [step | {"dependsOn": [before["id"]]} for before, step in pairwise(steps)]
        return self.steps(steps[0], *linked, **header)

    @staticmethod
    def note(name, then="true", **more):
        """A shell step that first logs its name and its host."""
        return {"id": name, "command": f'echo "{name} $HOST" >> "$OUT/log"; {then}', **more}

    def held(self, name, on="*"):
        """A `note` that, on this host, goes on until `release`."""
        return self.note(name, f'case $HOST in {on}) until [ -e "$OUT/go" ]; do sleep 0.05; done; esac')

    def start(self, *args, **options):
        return self.json("start", *args, **options)["id"]

    def out(self, name="log"):
        path = self.root / "out" / name
        return path.read_text().splitlines() if path.exists() else []

    def release(self, name="go"):
        (self.root / "out" / name).touch()

    def until(self, run, phase):
        eventually(lambda: self.show(run)["phase"] == phase)

    def logs(self, line):
        """Wait until run 1 has logged this."""
        with closing(open_shared(self.home, self.env)) as store:
            eventually(lambda: line in self.out() or ((run := store.get(1)) and run.over))
        assert line in self.out(), self.flow("show", 1).stdout


@pytest.fixture
def cluster(tmp_path, database, temporal):  # noqa: F811
    cluster = Cluster(tmp_path, database, temporal.address)
    yield cluster
    for host in cluster.hosts.values():
        host.kill()
        print(f"--- {host.name}\n{host.log.read_text()}")
    cluster.close()
