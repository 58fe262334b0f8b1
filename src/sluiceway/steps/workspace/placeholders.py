"""Empty folders in the place of absent settings, because a sandbox can make read-only only what exists."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

SETTINGS_FOLDERS = (".claude", ".codex")
"""These and `.mcp.json` name hooks and servers, which a CLI runs outside its sandbox."""


def make(cwd: Path) -> list[str]:
    """Gives those that it made. In a repository there is none for `.git`, which tools would take for the root."""
    in_repository = any(os.path.lexists(folder / ".git") for folder in (cwd, *cwd.parents))
    made = []
    for name in (*SETTINGS_FOLDERS, *([] if in_repository else [".git"])):
        with suppress(OSError):
            (cwd / name).mkdir()
            made.append(str(cwd / name))
    return made


def clear(made: Iterable[str]) -> None:
    """Remove those that hold no content. Claude Code adds empty files and folders of its own."""
    for folder in made:
        with suppress(OSError):
            if not any(os.lstat(Path(inner, name)).st_size for inner, _, names in os.walk(folder) for name in names):
                shutil.rmtree(folder)
