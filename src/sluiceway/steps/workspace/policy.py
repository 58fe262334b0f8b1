"""What an agent step may do to its workspace, and what becomes of an attempt that is cut short."""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
lazy from wcmatch import glob

Recovery = Literal["reset", "inspect", "manual"]


class Permissions(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """`file_globs` are the files that may change, from the step's folder. None allows any, and an empty list none."""

    file_globs: tuple[str, ...] | None = None
    network_allowlist: tuple[str, ...] | None = None
    access_preset: Literal["readonly", "readwrite"] | None = None


class Policy(NamedTuple):
    """`cwd` is absolute, or relative to the run's folder. `read_only` is what the step's `mode` says."""

    cwd: Path = Path()
    recovery: Recovery = "reset"
    permissions: Permissions = Permissions()
    read_only: bool = False
    worktree: bool = False

    @property
    def writes(self) -> bool:
        """Whether the agent may change any file at all."""
        return not self.read_only and self.permissions.access_preset != "readonly" and self.permissions.file_globs != ()

    @property
    def restricted(self) -> bool:
        """Whether there are files in the workspace that the agent may not change."""
        return not self.writes or self.permissions.file_globs is not None

    def matcher(self, cwd: Path) -> Callable[[str], bool]:
        """Tells whether an agent that works in `cwd` may change the file with this absolute path."""
        if not self.writes or self.permissions.file_globs is None:
            return lambda _: self.writes

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.NEGATE | glob.NEGATEALL
        patterns = []
        for written in self.permissions.file_globs:
            sign = "!" if written.startswith("!") else ""
            body = written.removeprefix(sign)
            pattern = sign + posixpath.normpath(posixpath.join(glob.escape(str(cwd)), body))
            names_folder = body.endswith("/") or not glob.is_magic(body, flags=flags)
            patterns += [pattern, f"{pattern}/**"] if names_folder else [pattern]
        return glob.compile(patterns, flags=flags).match
