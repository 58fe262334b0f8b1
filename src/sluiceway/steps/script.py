"""Runs a shell command with values in variables, so that no value is ever read as shell code."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
lazy import tempfile

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import StepError
from sluiceway.steps.process import Exit, run_process
from sluiceway.steps.results import to_bytes

MAX_VARIABLE = 120 * 1024
"""Bytes that one argument or environment variable can hold. Linux allows 128 KiB."""

_MAX_EXPORTED = 512 * 1024  # All of them together. macOS allows 1 MiB.

# The `echo` of most shells reads backslashes as escapes, which would garble JSON and code on their way through it.
_PLAIN_ECHO = r"""echo() (IFS=' '; if [ "${1-}" = -n ]; then shift; printf %s "$*"; else printf '%s\n' "$*"; fi); """
_WANTS_ESCAPES = re.compile(r"\becho\b(?: +-n?e|[^|;&\n]{0,1000}\\[a-z0])")


def run_script(
    attempt: Attempt,
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    values: Mapping[str, str],
    files: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float | None = None,
    streams: tuple[str, str] = ("stdout", "stderr"),
) -> Exit:
    """A string goes to `sh`, and a list runs with no shell.

    Each of `values` is a variable. One too big for the environment is a variable of the shell alone. Each of `files`
    is a variable that names a temporary file with that content.
    """
    env = dict(env)
    with ExitStack() as temporary:

        def spill(text: str) -> str:
            file = temporary.enter_context(tempfile.NamedTemporaryFile(prefix="sluiceway-", buffering=0))
            Path(file.name).write_bytes(to_bytes(text))
            return file.name

        prelude, room = "", _MAX_EXPORTED
        for name, text in values.items():
            if "\0" in text:
                raise StepError("worker_error", "a value for the command has a NUL byte, which no variable can hold")
            if (size := len(to_bytes(text))) <= min(MAX_VARIABLE, room):
                env[name], room = text, room - size
            else:
                env.pop(name, None)
                prelude += f"{name}=$(cat {shlex.quote(spill(text))}; echo .); {name}=${{{name}%.}}; "
        given = (*values.values(), env.get("FLOWS_INPUT", ""))
        if isinstance(command, str) and any("\\" in text for text in given) and not _WANTS_ESCAPES.search(command):
            prelude += _PLAIN_ECHO
        env.update((name, spill(text)) for name, text in files.items())
        if not isinstance(command, str):
            argv = command
        elif len(to_bytes(script := prelude + command)) > MAX_VARIABLE:
            argv = ["/bin/sh", spill(script)]
        else:
            argv = ["/bin/sh", "-c", script]
        return run_process(attempt, argv, cwd=cwd, env=env, stdin=stdin, timeout=timeout, streams=streams)
