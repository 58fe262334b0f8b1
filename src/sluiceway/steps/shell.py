"""Shell steps."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.errors import StepError
from sluiceway.kernel.step import Step
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import COMMAND_TIMEOUT, Check, ExitCode, Judgement
from sluiceway.steps.results import as_text, readable, to_bytes
from sluiceway.steps.script import MAX_VARIABLE, run_script
from sluiceway.steps.site import Site

_TOO_BIG = "The input is too big for FLOWS_INPUT. Read the file that FLOWS_INPUT_FILE names instead."


class Shell(NamedTuple):
    """A string `command` goes to `sh`, and may refer to `values` as variables. With `record`, it may exit above 0."""

    command: str | Sequence[str]
    values: Mapping[str, str] = {}
    env: Mapping[str, str] = {}
    stdin: str | bytes = ""
    cwd: str = "."
    record: bool = False


def shell_step(site: Site, frame: Frame, shell: Shell) -> Step:
    exit_gate = Check("exit_code", "record", _recorded) if shell.record else ExitCode()
    gates = [exit_gate, *(gate for gate in frame.gates if not isinstance(gate, ExitCode))]
    frame = frame._replace(gates=gates, timeout=frame.timeout or COMMAND_TIMEOUT)
    return frame.step(
        site,
        "shell",
        lambda attempt: _run(site, frame, shell, attempt),
        [shell.command, shell.cwd],
        [shell.values, sorted(shell.env.items()), os.fsdecode(shell.stdin)],
        cwd=site.cwd / shell.cwd,
        adopt=_adopt,
        stoppable=True,
    )


def _run(site: Site, frame: Frame, shell: Shell, attempt: Attempt) -> dict[str, Any]:
    env, files, advice = {**site.environment(attempt), **shell.env}, {}, ""
    if frame.bound is not None:
        files["FLOWS_INPUT_FILE"] = bound = readable(as_text(frame.bound))
        if len(bound.encode()) <= MAX_VARIABLE:
            env["FLOWS_INPUT"] = bound
        elif "FLOWS_INPUT_FILE" not in str(shell.command):
            advice = f"\n{_TOO_BIG}\n"
            if re.search(r"\bFLOWS_INPUT\b", str(shell.command)):
                raise StepError("worker_error", _TOO_BIG)
    code, stdout, stderr = run_script(
        attempt,
        shell.command,
        cwd=site.cwd / shell.cwd,
        env=env,
        values={**shell.values, "RELAYFLOW_MEMORY": json.dumps(frame.memory(attempt))}
        if frame.memory
        else shell.values,
        files=files,
        stdin=to_bytes(shell.stdin) if isinstance(shell.stdin, str) else shell.stdin,
        timeout=frame.timeout,
    )
    return {"exit_code": max(code, -1), "stdout": stdout, "stderr": stderr + advice if code else stderr}


def _recorded(attempt: Attempt, value: Any) -> Judgement:
    code = value["exit_code"]
    return code >= 0, f"exited {code}" if code >= 0 else "was ended by a signal"


def _adopt(value: Any) -> dict[str, Any]:
    """A value set by hand is the command's stdout, unless it is spelt as a whole result."""
    if isinstance(value, dict) and isinstance(value.get("exit_code"), int):
        streams = {name: as_text(value.get(name, value.get(f"{name}_tail", ""))) for name in ("stdout", "stderr")}
        return {"exit_code": value["exit_code"], **streams}
    return {"exit_code": 0, "stdout": "" if value is None else as_text(value), "stderr": ""}
