"""Any state of the user's, then any edits of an agent's, then a reset, gives the same bytes, modes and `git status`."""

import os
import random
import shutil
import stat
import subprocess
from contextlib import suppress

import pytest

from sluiceway.control import workspace
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.loop import perform
from sluiceway.kernel.records import Began
from sluiceway.kernel.run import Run
from sluiceway.kernel.step import Retry, Step
from sluiceway.steps.config import Config
from sluiceway.steps.site import Site
from sluiceway.steps.workspace.guard import Guard
from sluiceway.steps.workspace.policy import Policy
from sluiceway.store.runs import open_store

NAMES = ["a", "b.txt", "src", "my notes", 'q"\\\n', "é", "-rf", "x.log", ".env", "build", "*"]
CONTENTS = [b"", b"one\n", b"two\n", b"one\r\ntwo\r\n", b"\xef\xbb\xbfbom", b"\0\xff\xfe", b"$Id$\n"]
RULES = ["", "*.log\n.env\nbuild/\n", "*\n", "src/\n", "a\n!b.txt\n"]


class Hands:
    """Makes random changes to a folder."""

    def __init__(self, root, seed, env):
        self.root, self.random, self.env = root, random.Random(seed), env

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.root, env=self.env, capture_output=True).stdout

    def existing(self):
        return self.root / self.random.choice(sorted(survey(self.root)) or ["a"])

    def vacant(self):
        """A path with nothing at it and only folders above it."""
        path = self.root
        for name in self.random.choices(NAMES, k=self.random.randint(1, 3)):
            if not path.is_dir() or path.is_symlink():
                remove(path)
                path.mkdir()
            path /= name
        remove(path)
        return path

    def write(self):
        self.vacant().write_bytes(self.random.choice(CONTENTS))

    def edit(self):
        if (path := self.existing()).is_file() and not path.is_symlink():
            before = path.stat()
            path.write_bytes(self.random.randbytes(before.st_size or 3))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self):
        remove(self.existing())

    def move(self):
        with suppress(OSError):
            self.existing().rename(self.vacant())

    def link(self):
        self.vacant().symlink_to(self.random.choice(["a", "nowhere", str(self.root.parent / "outside")]))

    def folder(self):
        self.vacant().mkdir()

    def chmod(self):
        if (path := self.existing()).exists() and not path.is_symlink():
            path.chmod(self.random.choice([0o700, 0o775] if path.is_dir() else [0o600, 0o755, 0o664, 0o700]))

    def ignore(self):
        remove(self.root / ".gitignore")
        (self.root / ".gitignore").write_text(self.random.choice(RULES))

    def stage(self):
        self.git("add", *self.random.choice([["-A"], ["-N", "."], ["-f", "--", str(self.existing())]]))

    def commit(self):
        self.git("commit", "-qm", "Work", *self.random.choice([[], ["-a"], ["--amend"]]))

    def wreck(self):
        self.git(*self.random.choice([["clean", "-fdxq"], ["reset", "-q", "--hard"], ["rm", "-rq", "--cached", "."]]))

    def work(self, moves, *kinds):
        kinds = [self.write] * 4 + [self.edit, self.link, self.folder, self.chmod, self.ignore, self.delete, *kinds]
        for move in self.random.choices(kinds, k=moves):
            move()


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def survey(root):
    """Every path's mode and content, found without git or the code under test."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in folders + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = (mode, os.readlink(path) if stat.S_ISLNK(mode) else content)
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("RESET_SEEDS", "30"))))
def test_a_reset_gives_back_the_users_state_and_a_restore_the_agents(project, seed):
    root, outside = project.dir, project.dir.parent / "outside"
    outside.mkdir()
    (outside / "a").write_text("not the workspace's")
    hands, in_git = Hands(root, seed, project.env), seed % 5
    git_moves = [hands.stage, hands.stage, hands.commit] if in_git else []
    if in_git:
        hands.git("init", "-q")
        hands.git("config", "core.autocrlf", "true")
        (root / ".gitattributes").write_text("* text=auto ident\n")
    hands.work(30, *git_moves)
    states = []

    def look():
        git = [("status", "--porcelain", "--ignored", "-uall"), ("ls-files", "--stage"), ("rev-parse", "HEAD")]
        states.append((survey(root), [hands.git("--no-optional-locks", *args) for args in git if in_git]))

    def agent(attempt):
        with guard.attempt(attempt):
            look()
            if attempt.number == 1:
                hands.work(15, hands.move, *git_moves, *([hands.wreck] if in_git else []))
                look()
                raise StepError("crashed", "it crashed", "transport")

    store = open_store(project.home)
    run = store.create("f", "steps", "", str(root), {}, Began(0, "", None))
    journal = store.own(run)
    guard = Guard(Site(run, "f", root.parent / "f.yaml", root, {}, store, Config()), Policy(), "edit")
    step = Step("edit", "agent", agent, retry=Retry(transport=1, delay=0), turn=guard.turn)
    try:
        outcome = perform(Run(journal, uid=store.summary(run).uid), step)
        assert outcome.ok, outcome.record.message
        before, wrecked, after = states
        assert after == before
        assert survey(outside) == {"a": ((outside / "a").stat().st_mode, b"not the workspace's")}
        workspace.restore(store, run)
        assert survey(root) == wrecked[0]
    finally:
        journal.close()
        store.close()
