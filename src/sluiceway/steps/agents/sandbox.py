"""What an agent may touch in one turn. Each adapter puts this to its CLI's own sandbox, or to bubblewrap."""

import os
import posixpath
import re
import shlex
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from sluiceway.steps.ownership import MARK_PREFIX
from sluiceway.steps.site import CREDENTIALS, Site
from sluiceway.steps.workspace.placeholders import SETTINGS_FOLDERS
from sluiceway.steps.workspace.policy import Policy

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|HEADER)S?(_|$)", re.IGNORECASE)
_SHORTEST_KEY = 8
_WHOLE_SETTINGS = ("OPENCODE_CONFIG_CONTENT", "OPENCODE_AUTH_CONTENT")
_WAYS_INTO_THE_STORE = ("FLOW_DATABASE_URL", "FLOW_TEMPORAL_", "FLOW_WORKSPACE_REMOTE")
_WAYS_INTO_A_CLUSTER = ("TEMPORAL_", "PGPASS", "PGSERVICE", "PGSSL")
_CLUSTER_KEY_FILES = (
    ("PGPASSFILE", ".pgpass"),
    ("PGSERVICEFILE", ".pg_service.conf"),
    ("PGSSLKEY", ".postgresql/postgresql.key"),
    ("TEMPORAL_CONFIG_FILE", ".config/temporalio/temporal.toml"),
    ("TEMPORAL_TLS_CLIENT_KEY_PATH", ""),
)
_LOGINS = (
    ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
    ("CODEX_HOME", ".codex", "auth.json"),
    ("GEMINI_CLI_HOME", "", ".gemini/oauth_creds.json"),
    ("XDG_DATA_HOME", ".local/share", "opencode/auth.json"),
)

BUBBLEWRAP = (
    "bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
    "--unshare-pid", "--die-with-parent", "--cap-drop", "ALL",
)  # fmt: skip


class Sandbox(NamedTuple):
    """Commands may write in `writable`, less `protected`, and cannot read `hidden`. `hosts` of None allows any.

    Folders are as fine as a sandbox can cut. `may_write` is exact, for tools that name the file that they change.
    """

    writable: Sequence[Path]
    protected: Sequence[Path]
    hidden: Sequence[Path]
    hosts: Sequence[str] | None
    may_write: Callable[[Path], bool]

    def bubblewrap(self, fleeting: Sequence[Path] = ()) -> list[str]:
        """The start of a command line that runs a whole program in this sandbox, with the network as it is.

        Files may be added to a `fleeting` folder, and are gone afterwards.
        """
        kept = [*self.protected, *(entry for folder in fleeting for entry in folder.iterdir())]
        mounts: list[tuple[str, *tuple[Path, ...]]] = [("--bind", path, path) for path in self.writable]
        mounts += [("--ro-bind-try", path, path) for path in kept]
        mounts += [("--tmpfs", path) for path in (*fleeting, *self.hidden) if path.is_dir()]
        mounts += [("--ro-bind", Path(os.devnull), path) for path in self.hidden if not path.is_dir()]
        return [*BUBBLEWRAP, *(str(word) for mount in sorted(mounts, key=itemgetter(-1)) for word in mount), "--"]


def confine(site: Site, policy: Policy, cwd: Path, own: Iterable[Path], protected: Iterable[Path] = ()) -> Sandbox:
    """The sandbox of an agent in `cwd`. It may write its `own` folders whatever its policy says."""
    cwd, home, own = cwd.resolve(), site.store.home.resolve(), [path.resolve() for path in own]
    hidden, work = _hidden(site), _reach(policy, cwd, site.cwd.resolve())
    git = _git_folders(site, cwd) if policy.writes else []
    kept = [path.resolve() for path in (*protected, *(cwd / name for name in (*SETTINGS_FOLDERS, ".mcp.json")))]
    # An agent may commit, but not leave a hook or a setting that runs outside the sandbox.
    kept += [folder / name for folder in git for name in ("hooks", "config", "config.worktree", "commondir")]
    kept += [cwd / ".git"] if (cwd / ".git").resolve() not in git else []
    if within(home, work):
        kept += [entry for entry in home.iterdir() if not any(path.is_relative_to(entry) for path in own)]
    allowed = policy.matcher(cwd)

    def may_write(path: Path) -> bool:
        path = (cwd / path).resolve()
        if within(path, own):
            return True
        in_store = path.is_relative_to(home) and not cwd.is_relative_to(home)
        barred = in_store or within(path, kept) or ".git" in path.parts
        return within(path, work) and not barred and allowed(str(path))

    writable = [*work, *git, *own]
    # A sandbox puts an empty file in the place of a protected one that is absent, for `git add` to find.
    present = [path for path in kept if path not in hidden and path.exists() and within(path, writable)]
    return Sandbox(writable, present, hidden, policy.permissions.network_allowlist, may_write)


def sealed(site: Site) -> Sandbox:
    """The sandbox of an `llm` step, for a CLI whose tools cannot all be turned off."""
    return Sandbox([], [], _hidden(site), [], lambda _: False)


def _hidden(site: Site) -> list[Path]:
    (private := site.store.home.resolve() / "private").mkdir(mode=0o700, parents=True, exist_ok=True)
    logins = (home_of(site, variable, usual) / name for variable, usual, name in _LOGINS)
    keys = (home_of(site, variable, usual) for variable, usual in _CLUSTER_KEY_FILES if site.store.shared)
    return [private, *(path.resolve() for path in (*logins, *keys) if path.is_file())]


def home_of(site: Site, variable: str, usual: str) -> Path:
    """The folder that a variable names, or else the usual one in the user's home."""
    return Path(site.env.get(variable) or Path(site.env.get("HOME") or Path.home(), usual))


def within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _reach(policy: Policy, cwd: Path, root: Path) -> list[Path]:
    """The fewest folders that hold every file which the policy lets an agent change. No glob or link leads out."""
    if not policy.writes:
        return []
    folders = set()
    for glob in [glob for glob in policy.permissions.file_globs or () if not glob.startswith("!")] or ["**"]:
        parts = glob.split("/")
        fixed = list(takewhile(lambda part: not re.search(r"[*?\[{\\]", part), parts))
        folder = Path(posixpath.normpath(cwd / "/".join(fixed)))
        # A file is replaced by renaming another over it, which takes its whole folder.
        folder = (folder.parent if fixed == parts and fixed[-1] and not folder.is_dir() else folder).resolve()
        folders |= {folder} if within(folder, [cwd, root]) else {cwd} if cwd.is_relative_to(folder) else set()
    return [folder for folder in sorted(folders) if not within(folder, folders - {folder})]


def _git_folders(site: Site, cwd: Path) -> list[Path]:
    """The repository's, and a linked worktree's own, which Codex keeps read-only unless it is named."""
    with suppress(OSError):
        argv = ["git", "rev-parse", "--git-common-dir", "--git-dir"]
        found = subprocess.run(argv, cwd=cwd, env=site.env, capture_output=True).stdout.splitlines()
        return sorted({(cwd / os.fsdecode(folder)).resolve() for folder in found})
    return []


@contextmanager
def tidied(folders: Iterable[Path], *, make: bool = False) -> Iterator[None]:
    """Afterwards, remove those of these folders and their parents that are new and empty."""
    absent = {path for folder in folders for path in (folder, *folder.parents) if not os.path.lexists(path)}
    try:
        for folder in sorted(absent) if make else ():
            folder.mkdir(exist_ok=True)
        yield
    finally:
        for folder in sorted(absent, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def withheld(site: Site, granted: Collection[str]) -> list[str]:
    """The variables that an agent's commands must not see. Its CLI may need them, to reach a model or a tool."""
    keys = [key for name in CREDENTIALS if name not in granted and len(key := site.env.get(name, "")) >= _SHORTEST_KEY]
    secret = {*CREDENTIALS, *_WHOLE_SETTINGS, *site.config.credentials, *site.secrets}
    secret |= {name for name, value in site.env.items() if _SECRET_NAME.search(name) or any(k in value for k in keys)}
    public = ("FLOW_IDEMPOTENCY_KEY", "GIT_CONFIG_KEY_", MARK_PREFIX)
    return sorted(name for name in secret & site.env.keys() if name not in granted and not name.startswith(public))


def environment(site: Site, env: Mapping[str, str], granted: Collection[str]) -> dict[str, str]:
    """What the agent's CLI is started with: nothing that opens the store, and no secret of another step."""
    ways_in = (*_WAYS_INTO_THE_STORE, *(_WAYS_INTO_A_CLUSTER if site.store.shared else ()))
    dropped = {*(name for name in env if name.startswith(ways_in)), *site.secrets} - {*granted, *CREDENTIALS}
    return {name: value for name, value in env.items() if name not in dropped}


def unset(names: Iterable[str]) -> str:
    """A line of shell that drops these variables."""
    return shlex.join(["unset", "--", *filter(str.isidentifier, names)]) + "\n"
