from pathlib import Path

import click

from sluiceway import templates
from sluiceway.cli import console
from sluiceway.cli.operating import done
from sluiceway.cli.options import JSON
from sluiceway.kernel.errors import Refusal

_FOLDERS = (".claude/skills", ".agents/skills")
"""Claude Code reads the first, and Codex and Gemini CLI the second."""


@click.command(params=[JSON])
@click.option("--install", is_flag=True, help=f"Save it in this folder's {' and '.join(_FOLDERS)}.")
@click.option("--user", is_flag=True, help="Install it in your home folder, for every project.")
@click.option("--force", is_flag=True, help="Replace a copy that differs.")
def command(install: bool, user: bool, force: bool, as_json: bool) -> None:
    """Print or install SKILL.md, which teaches an agent to reuse, write and run flows."""
    text = templates.skill()
    if not (install or user):
        return console.emit({"ok": True, "skill": text}) if as_json else console.say(text.rstrip())
    files = [(Path.home() if user else Path()) / folder / "sluiceway" / "SKILL.md" for folder in _FOLDERS]
    for file in files:
        if not force and file.exists() and file.read_text(encoding="utf-8", errors="replace") != text:
            raise Refusal.of("file_exists", "it differs from this version. To replace it, add --force.", file=str(file))
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    return done(as_json, "\n".join(f"wrote {file}" for file in files), paths=list(map(str, files)))
