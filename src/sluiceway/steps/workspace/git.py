"""Runs git, in a way that no repository's hooks or helpers can take part in."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sluiceway.kernel.errors import SluicewayError

_INERT = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


class WorkspaceError(SluicewayError):
    """A snapshot could not be taken, read or put back."""


class Unfit(WorkspaceError):
    """There can be no snapshots of this folder, or on this machine."""


def start(
    *args: str | Path, cwd: Path | str = "/", env: Mapping[str, str] | None = None, fed: bool = False
) -> subprocess.Popen[bytes]:
    # A runner that a git hook started has GIT_DIR and the like set, which would point git at the wrong files.
    inherited = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name[:10] == "GIT_CONFIG"}
    try:
        return subprocess.Popen(
            ["git", *_INERT, *args],
            cwd=cwd,
            env={**inherited, **(env or {})},
            stdin=subprocess.PIPE if fed else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must not cut short the snapshot that is taken because of it.
        )
    except OSError as error:
        if error.filename == "git":
            raise Unfit("git is not installed") from error
        raise WorkspaceError(f"cannot run git in {cwd}: {error}") from error


def finish(process: subprocess.Popen[bytes], *, check: bool = True, timeout: float | None = None) -> bytes:
    """What the process printed. Without `check`, one that fails has printed nothing."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except BaseException:
        abandon(process)
        raise
    if process.returncode and check:
        raise WorkspaceError(f"git failed: {stderr.decode(errors='replace').strip()}")
    return b"" if process.returncode else stdout


def abandon(process: subprocess.Popen[bytes]) -> None:
    """End a process, unless it has ended."""
    try:
        with process:
            process.kill()
    except BrokenPipeError:
        pass


def git(*args: str | Path, cwd: Path | str = "/", env: Mapping[str, str] | None = None, check: bool = True) -> str:
    return os.fsdecode(finish(start(*args, cwd=cwd, env=env), check=check)).removesuffix("\n")
