"""A folder with a store of its own, in which tests use the installed `flow` command as a user would."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent
FLOW = str(BIN / "flow")


class Project:
    def __init__(self, root):
        self.dir = root / "work"
        self.home = root / "state"
        self.dir.mkdir()
        (root / "user").mkdir()
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root / "user"),
            "LANG": "C.UTF-8",
            "FLOW_HOME": str(self.home),
            "GIT_AUTHOR_NAME": "test",
            "GIT_AUTHOR_EMAIL": "test@example.com",
            "GIT_COMMITTER_NAME": "test",
            "GIT_COMMITTER_EMAIL": "test@example.com",
        }
        self._spawned = []

    def write(self, name, text, *, executable=False):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if executable:
            path.chmod(0o755)
        return path

    def steps(self, *steps, name="flow.json", **header):
        """Write a step file. A step with a `command` is a shell step."""
        steps = [{"type": "deterministic", **step} if "command" in step else step for step in steps]
        self.write(name, json.dumps({"version": "0.1.0", **header, "steps": steps}, indent=1))
        return name

    def read(self, name):
        """A file's text, or "" if there is no such file."""
        path = self.dir / name
        return path.read_text() if path.exists() else ""

    def run(self, *argv, code=0, env=None, stdin=""):
        """Run a program. Unless `code` is None, it must exit with that and print no traceback of ours."""
        done = subprocess.run(
            list(map(str, argv)), cwd=self.dir, env=self.env | (env or {}), input=stdin, capture_output=True, text=True
        )
        if code is not None:
            assert done.returncode == code, f"exit {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
            assert "sluiceway/cli/main.py" not in done.stderr, done.stderr
        return done

    def flow(self, *args, **options):
        return self.run(FLOW, *args, **options)

    def json(self, *args, **options):
        return json.loads(self.flow(*args, "--json", **options).stdout)

    def show(self, run=1):
        """`flow show --json`, with its steps also by id under "step"."""
        shown = self.json("show", run)
        return shown | {"step": {step["id"]: step for step in shown["steps"]}}

    def spawn(self, *args, env=None):
        """Start `flow` without waiting for it."""
        process = subprocess.Popen(
            [FLOW, *map(str, args)], cwd=self.dir, env=self.env | (env or {}), text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip
        self._spawned.append(process)
        return process

    def processes(self):
        """The living processes that this project started, known by its own store in their environment."""
        found = psutil.process_iter(["environ", "status"])
        return [
            process
            for process in found
            if (process.info["environ"] or {}).get("FLOW_HOME") == str(self.home)
            and process.info["status"] != psutil.STATUS_ZOMBIE
            and process.pid != os.getpid()
        ]

    def close(self):
        while living := self.processes():
            for process in living:
                try:
                    process.kill()
                except psutil.NoSuchProcess:
                    continue
        for process in self._spawned:
            with process:
                process.kill()


def eventually(condition, timeout=60):
    """Wait until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def require(program):
    """The path of a program that the test cannot do without."""
    return shutil.which(program) or pytest.skip(f"{program} is not installed")
