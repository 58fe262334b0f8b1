"""Keeps sandboxed agents out of a repository that one of them has made in their folder.

Agent CLIs run git outside their sandboxes, and git runs the commands that a repository's settings name. A sandbox
keeps those read-only, but only in a repository that was there when the turn began.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import StepError


@contextmanager
def no_new_repository(home: Path, cwd: Path, turn: str) -> Iterator[None]:
    """Stands round a turn. While a folder has no repository, a note says that an agent is at work there.

    The note stays if the agent makes one.
    """
    if problem := new_repository(home, cwd):
        raise StepError("not_permitted", problem)
    if _is_repository(cwd):
        yield
        return
    (notes := _notes(home, cwd)).parent.mkdir(parents=True, exist_ok=True)
    (note := notes.with_name(f"{notes.name}{turn}")).touch()
    try:
        yield
    finally:
        if not _is_repository(cwd):
            note.unlink(missing_ok=True)


def new_repository(home: Path, cwd: Path) -> str | None:
    """What to tell the user, if an agent has made this folder a repository."""
    notes = _notes(home, cwd)
    if not (_is_repository(cwd) and any(notes.parent.glob(f"{notes.name}*"))):
        return None
    return (
        f"{cwd / '.git'} was made during an agent's turn, and its settings can run commands outside the sandbox. "
        f"Remove it, or read its config and hooks and then remove {notes}*"
    )


def _notes(home: Path, cwd: Path) -> Path:
    """How the paths of a folder's notes begin."""
    return home / "private" / "plain-folders" / f"{digest('folder', str(cwd.resolve()))}-"


def _is_repository(cwd: Path) -> bool:
    """A sandbox's placeholder has no `HEAD`, or an empty one."""
    head = git / "HEAD" if (git := cwd / ".git").is_dir() else git
    return head.is_symlink() or (head.is_file() and head.stat().st_size > 0)
