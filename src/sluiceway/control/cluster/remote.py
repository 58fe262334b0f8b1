"""The git remote through which workspaces go from host to host. All that we put there is under `refs/sluiceway/`.

Snapshots have no parents, so git would send each one whole. They go as the parents of a `carrier`: a commit with the
latest one's tree, whose first parent is the carrier before it, and whose message says what refs they had.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from sluiceway.kernel.digest import to_json
from sluiceway.kernel.errors import Refusal
from sluiceway.steps.workspace import git
from sluiceway.steps.workspace.checks import Ledger
from sluiceway.steps.workspace.git import WorkspaceError
from sluiceway.steps.workspace.scan import within
from sluiceway.steps.workspace.shadow import data, quote
from sluiceway.steps.workspace.snapshot import Snapshot, Snapshots
from sluiceway.steps.workspace.tree import Repository, locate
from sluiceway.store.files import replace_file
from sluiceway.store.runs import Store, Summary
from sluiceway.store.shared import REMOTE, SharedStore

_TRANSFER_SECONDS = 900
_TRANSPORT = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL_", "GIT_PROXY_")
_ANONYMOUS = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in {"NAME": "Sluiceway", "EMAIL": "", "DATE": "@0 +0000"}.items()
}
_CARRIED = re.compile(r"^carried (refs/runs/[\w/]+) (\w+)$", re.MULTILINE)


class Checkpoint(msgspec.Struct, frozen=True):
    """A workspace as the remote has it: its `snapshot`, which the `carrier` at `ref` holds.

    `index` is a commit of what was staged, whose parent is `head`, and it is at `index_ref`. `origin` is that remote's
    URL. `sources` are the versions of the flow's code that it holds, and `epoch` is that of the runner that had it.
    """

    root: str
    snapshot: str = ""
    carrier: str = ""
    ref: str = ""
    index: str = ""
    index_ref: str = ""
    head: str = ""
    branch: str = ""
    origin: str = ""
    sources: dict[str, str] = {}
    epoch: int = 0


class Remote:
    """What comes and goes is kept with the snapshots of the run `uid`. Its methods raise WorkspaceError."""

    def __init__(self, home: Path, url: str, uid: str = "") -> None:
        snapshots = Snapshots(home, uid)
        self._url, self._shadow = url, snapshots.shadow
        self._carrier = snapshots.shadow.path / snapshots.refs / "carrier"

    def send_snapshots(self, point: Checkpoint, snapshot: str, refs: Mapping[str, str], ref: str) -> Checkpoint:
        """`refs` are the snapshots that the remote lacks."""
        parents = [word for it in dict.fromkeys([point.carrier, snapshot, *refs.values()]) if it for word in ("-p", it)]
        message = "\n".join(["Snapshots\n", *(f"carried {name} {commit}" for name, commit in refs.items())])
        with self._shadow.writing():
            at = ("--git-dir", self._shadow.path)
            made = ("commit-tree", "--no-gpg-sign", *parents, "-m", message, f"{snapshot}^{{tree}}")
            carrier = git.git(*at, *made, env=_ANONYMOUS)
            replace_file(self._carrier, carrier)
        self._transfer(self._shadow.path, "push", f"+{carrier}:{ref}")
        return msgspec.structs.replace(point, snapshot=snapshot, carrier=carrier, ref=ref)

    def fetch_snapshots(self, point: Checkpoint) -> dict[str, str]:
        """Gives the refs of all that the checkpoint holds."""
        with self._shadow.writing():
            if not (self._carrier.exists() and self._carrier.read_text() == point.carrier):
                self._transfer(self._shadow.path, "fetch", point.ref)
                replace_file(self._carrier, point.carrier)
            refs = dict(_CARRIED.findall(self._shadow.git("log", "--format=%B", point.carrier).decode()))
            for name, commit in refs.items():
                if not self._shadow.holds(name):
                    replace_file(self._shadow.path / name, f"{commit}\n")
        return refs

    def send_repository(self, point: Checkpoint, state: Repository | None, prefix: str) -> Checkpoint:
        if state is None:
            return msgspec.structs.replace(point, index="", index_ref="", head="", branch="")
        at = ("--git-dir", state.git_dir)
        with tempfile.TemporaryDirectory() as folder:  # Writing a tree changes the index that it is made from.
            if state.indexed:
                shutil.copy2(Path(state.git_dir, "index"), folder)
            staged = git.git(*at, "write-tree", env={"GIT_INDEX_FILE": f"{folder}/index"}, check=False)
        parent = ("-p", state.head) if state.head else ()
        made = ("commit-tree", "--no-gpg-sign", *parent, "-m", "Staged", staged or f"{state.head}^{{tree}}")
        index = git.git(*at, *made, env=_ANONYMOUS)
        if (ref := f"{prefix}/{index}") != point.index_ref:
            self._transfer(state.git_dir, "push", f"{index}:{ref}")
        return msgspec.structs.replace(point, index=index, index_ref=ref, head=state.head, branch=state.branch)

    def fetch_repository(self, point: Checkpoint, root: Path) -> None:
        """Give a folder the checkpoint's history, branch and index, and leave its files alone."""
        at = ("--git-dir", root / ".git")
        if not (root / ".git").exists():
            git.git("init", "--quiet", root)
        if point.origin and not git.git(*at, "remote"):
            git.git(*at, "remote", "add", "--", "origin", point.origin)
        self._transfer(root / ".git", "fetch", point.index_ref)
        if point.branch:
            git.git(*at, "symbolic-ref", "HEAD", point.branch)
        if point.head:
            git.git(*at, "update-ref", "--no-deref", point.branch or "HEAD", point.head)
        git.git(*at, "read-tree", point.index)

    def forget(self, names: Iterable[str]) -> None:
        """Delete all under `refs/sluiceway/NAME/`."""
        prefixes = tuple(f"refs/sluiceway/{name}/" for name in names)
        with tempfile.TemporaryDirectory() as folder:
            git.git("init", "--quiet", "--bare", folder)
            refs = [ref for ref in self._transfer(folder, "ls-remote").split() if ref.startswith(prefixes)]
            for start in range(0, len(refs), 500):
                self._transfer(folder, "push", *(f":{ref}" for ref in refs[start : start + 500]))

    def _transfer(self, git_dir: Path | str, verb: str, *refspecs: str) -> str:
        env = {name: value for name, value in os.environ.items() if name.startswith(_TRANSPORT)}
        quietly = ("--quiet", "--recurse-submodules=no")
        options = {
            "push": (*quietly, "--no-follow-tags", "--no-signed"),
            "fetch": (*quietly, "--no-tags", "--no-auto-gc", "--no-write-fetch-head"),
        }.get(verb, ())
        command = ("--git-dir", git_dir, verb, *options, "--", self._url, *refspecs)
        try:
            process = git.start(*command, env=env | {"GIT_TERMINAL_PROMPT": "0"})
            return git.finish(process, timeout=_TRANSFER_SECONDS).decode()
        except (WorkspaceError, subprocess.TimeoutExpired) as error:
            cause = str(error).partition("\n")[0] if isinstance(error, WorkspaceError) else "it took too long"
            advice = "It must be the URL or absolute path of a git repository that this host can push to"
            raise WorkspaceError(f"cannot use {REMOTE}: {cause}. {advice}") from None


def send_workspace(home: Path, url: str, cwd: Path, name: str) -> dict[str, Any]:
    """Send the git working tree that a run starts from, less all that git ignores. Any other folder is not sent."""
    tree = locate(cwd)
    point, snapshots, remote = Checkpoint(str(tree.root)), Snapshots(home, name), Remote(home, url, name)
    try:
        if tree.git_dir:
            snapshot = snapshots.take(tree)
            origin = git.git("config", "remote.origin.url", cwd=tree.root, check=False)
            if (parts := urlsplit(origin)).scheme in ("http", "https"):
                origin = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            point = msgspec.structs.replace(point, origin=origin)
            point = remote.send_repository(point, snapshot.repository, f"refs/sluiceway/{name}")
            point = remote.send_snapshots(point, _unignored(snapshots, snapshot), {}, f"refs/sluiceway/{name}/0")
    except WorkspaceError as error:
        raise Refusal.of("workspace_unavailable", f"{error}.") from error
    finally:
        snapshots.shadow.forget([name])
    return dict(msgspec.to_builtins(point))


def _unignored(snapshots: Snapshots, snapshot: Snapshot) -> str:
    """Ignored files hold what belongs to the submitter's machine, such as keys."""
    for path in (path for path in snapshot.left_out if not within(path, snapshot.ignored)):
        raise WorkspaceError(f"{path} is too large to go with the run. List it in .gitignore")
    folders = {path: mode for path, mode in snapshot.folders.items() if not within(path, snapshot.ignored)}
    modes = {path: mode for path, mode in snapshot.modes.items() if not within(path, snapshot.ignored)}
    about = to_json(msgspec.to_builtins(Snapshot(snapshot.root, folders, modes))).encode()
    with snapshots.shadow.writing():
        tree = snapshots.shadow.git("rev-parse", f"{snapshot.id}^{{tree}}").strip()
        commands = [
            b'M 040000 %b ""\nD index\nM 644 inline about.json\n' % tree + data(about),
            *(b"D %b\n" % quote(f"files/{path.removesuffix('/')}") for path in snapshot.ignored),
        ]
        return snapshots.shadow.commit(f"{snapshots.refs}/sent", commands)[0]


def checkpoint(store: SharedStore, run: int) -> Checkpoint | None:
    return msgspec.json.decode(kept, type=Checkpoint) if (kept := store.luggage(run, "checkpoint")) else None


def fetch_snapshots(store: Store, run: Summary, *, needed: bool = True) -> None:
    """Bring a run's snapshots to this host. Those of a child are with the run that drove it."""
    assert isinstance(store, SharedStore)
    driven = next((it for it in (run, *store.ancestors(run)) if it.background), None)
    if driven and (point := checkpoint(store, driven.id)):
        if not os.environ.get(REMOTE):
            raise WorkspaceError(f"the snapshots of run {run.id} are at a remote. Set {REMOTE}")
        Remote(store.home, os.environ[REMOTE], driven.uid).fetch_snapshots(point)
    elif needed and driven and Ledger.of(store.recent(run.id)).first:
        snapshots = Snapshots(store.home, run.uid)
        if not (snapshots.shadow.path / snapshots.refs).exists():
            raise WorkspaceError(f"run {run.id} began with no {REMOTE}, so its files are only on its worker. Ask there")
