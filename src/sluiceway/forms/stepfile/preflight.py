"""Whether this machine can run a step file. Nothing is run that the file names, and nothing is spent."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sluiceway.forms.load import SUFFIXES
from sluiceway.forms.stepfile import spec as keys
from sluiceway.forms.stepfile.entries import Entry
from sluiceway.forms.stepfile.models import request
from sluiceway.forms.stepfile.plan import Plan
from sluiceway.kernel.errors import Diagnostic, Refusal, Severity
from sluiceway.steps.agents.spec import Agent, Llm
from sluiceway.steps.gates import SubprocessGate
from sluiceway.steps.site import Site
lazy from sluiceway.steps.agents.steps import check as check_models
lazy from sluiceway.steps.services.step import check as check_services

_FIRST_WORD = re.compile(r"(?:\s*#.*\n)*+\s*([\w./+-]++)(?=\s|;|$)(?!\s*\()")
_OF_THE_SHELL = frozenset(
    {".", "alias", "break", "case", "cd", "command", "continue", "echo", "eval", "exec", "exit", "export", "false",
     "for", "getopts", "hash", "if", "kill", "printf", "pwd", "read", "readonly", "return", "set", "shift", "test",
     "times", "trap", "true", "type", "ulimit", "umask", "unset", "until", "wait", "while"}
)  # fmt: skip


def check(plan: Plan, site: Site) -> list[Diagnostic]:
    found = [fault for look in (_triggers, _files, _programs, _models, _services) for fault in look(plan, site)]
    return sorted(found, key=lambda diagnostic: diagnostic.line or 0)


def describe(plan: Plan, site: Site) -> dict[str, Any]:
    """Each step's gates, and who answers each model step."""
    entries = plan.entries.values()
    gates = [
        {
            "stepId": entry.id,
            "kind": "data",
            "checks": checks,
            "evaluator": "kernel",
            "preflightable": True,
            "replayable": True,
        }
        for entry in entries
        if (checks := _checks(entry))
    ]
    resolutions = [
        {"stepId": step, "cli": model.cli, "source": model.source} | ({"model": model.name} if model.name else {})
        for step, asked in _requests(plan, site)[0].items()
        for model in [asked.model]
    ]
    requirements = [
        {"stepId": entry.id, **plan.document.at(*entry.route, "requirements")}
        for entry in entries
        if entry.spec.requirements
    ]
    return {"gates": gates, "resolutions": resolutions} | ({"requirements": requirements} if requirements else {})


def _checks(entry: Entry) -> list[str]:
    named = [gate.type for gate in entry.gates if gate.type != "exit_code"]
    return ["exit_code", *named] if entry.kind == "shell" else named


def _triggers(plan: Plan, site: Site) -> Iterator[Diagnostic]:
    for index, trigger in enumerate(plan.header.triggers):
        if trigger.executor not in site.config.executors:
            config = site.config_path or "a flows.json beside the flow"
            message = f"trigger `{trigger.id}` has no executor. Add `{trigger.executor}` to `executors` in {config}."
            yield plan.document.diagnostic(message, "triggers", index, "executor", kind="no_executor")
        if trigger.stale_after_ms is not None:
            message = "`staleAfterMs` has no effect, as `flow emit` delivers each event at once. Remove it."
            yield plan.document.diagnostic(
                message, "triggers", index, "staleAfterMs", kind="no_effect", severity="warning"
            )


def _files(plan: Plan, site: Site) -> Iterator[Diagnostic]:
    """A missing file refuses a step that comes first. Otherwise it is a warning, as an earlier step may make it."""
    for entry in plan.entries.values():
        spec = entry.spec
        cwd = getattr(spec, "cwd", None) or "."
        if "{{" in cwd:
            continue
        if cwd != "." and not os.path.isdir(site.cwd / cwd):
            yield _missing(
                plan, entry, "cwd", "cwd_missing", f"there is no folder {site.cwd / cwd}. Make it, or fix `cwd`."
            )
        elif cwd != "." and (fault := folder_fault(site.cwd, cwd)):
            yield plan.document.diagnostic(fault, *entry.route, "cwd", step=entry.id)
        elif isinstance(spec, keys.DispatchSpec) and "{{" not in spec.flow and spec.flow.endswith(SUFFIXES):
            if not os.path.exists(path := site.path.parent / os.path.expanduser(spec.flow)):
                yield _missing(
                    plan,
                    entry,
                    "flow",
                    "flow_missing",
                    f"there is no file {path}. A path starts at this file's folder.",
                )
        elif "/" in (word := _program(getattr(spec, "command", ""))) and not os.path.exists(site.cwd / cwd / word):
            message = f"there is no file {word}. Commands run in {site.cwd / cwd}, not in the flow file's folder."
            yield _missing(plan, entry, "command", "command_missing", message)


def _programs(plan: Plan, site: Site) -> Iterator[Diagnostic]:
    """A gate that cannot start fails every attempt, and each of those may be paid for."""
    on_path = cache(lambda word: shutil.which(word, path=site.env.get("PATH", os.defpath)))
    for entry in plan.entries.values():
        commands = [("command", entry.spec.command)] if isinstance(entry.spec, keys.ShellSpec) else []
        commands += [("verification", gate.command) for gate in entry.gates if isinstance(gate, SubprocessGate)]
        for key, command in commands:
            if (word := _program(command)) and "/" not in word and not on_path(word):
                message = f"`{word}` is not on PATH. Install it, unless an earlier step does."
                yield plan.document.diagnostic(
                    message, *entry.route, key, kind="command_unresolved", severity="warning", step=entry.id
                )


def _program(command: str) -> str:
    """The program that a command begins with and cannot do without, or ""."""
    first = _FIRST_WORD.match(command)
    return first[1] if first and first[1] not in _OF_THE_SHELL and "||" not in command else ""


def _missing(plan: Plan, entry: Entry, key: str, kind: str, message: str) -> Diagnostic:
    severity: Severity = "warning" if entry.needs else "refusal"
    return plan.document.diagnostic(message, *entry.route, key, kind=kind, severity=severity, step=entry.id)


def folder_fault(root: Path, cwd: str) -> str | None:
    """Why a step may not work in this folder, if it is outside the run's."""
    if "\0" in cwd:
        return "`cwd` has a NUL character, which no folder's name can."
    real = Path(os.path.realpath(root / cwd))
    if real.is_relative_to(os.path.realpath(root)):
        return None
    return f"`cwd` leads to {real}, which is outside the run's folder. Name a folder inside {root}."


def _requests(plan: Plan, site: Site) -> tuple[dict[str, Llm | Agent], list[Diagnostic]]:
    asked, faults = {}, []
    for entry in plan.entries.values():
        if isinstance(entry.spec, keys.ModelSpec):
            try:
                asked[entry.id] = request(site, plan.header, entry.spec, {})
            except Refusal as refusal:
                faults += [_placed(plan, fault._replace(step=entry.id)) for fault in refusal.diagnostics]
    return asked, faults


def _models(plan: Plan, site: Site) -> list[Diagnostic]:
    asked, faults = _requests(plan, site)
    if not asked:
        return faults

    return faults + [_placed(plan, fault) for fault in check_models(site, asked, plan.budget)]


def _placed(plan: Plan, fault: Diagnostic) -> Diagnostic:
    """At the line that declares the step's CLI or model, or else at the step."""
    if fault.file or not fault.step or fault.step not in plan.entries:
        return fault
    entry, key = plan.entries[fault.step], "model" if fault.kind.startswith(("model", "budget")) else "cli"
    routes = [(*entry.route, key), ("agents", getattr(entry.spec, "agent", None) or "", key), (key,)]
    route = next((route for route in routes if plan.document.at(*route)), entry.route)
    return fault._replace(file=str(plan.document.path), line=plan.document.line(*route))


def _services(plan: Plan, site: Site) -> Iterator[Diagnostic]:
    first_uses: dict[str, tuple[Entry, str]] = {}
    for entry in plan.entries.values():
        if entry.call and entry.kind != "dispatch":
            first_uses.setdefault(entry.call.provider, (entry, entry.kind))
        elif isinstance(entry.spec, keys.HumanSpec) and (entry.spec.to or "").startswith("slack:"):
            first_uses.setdefault("slack", (entry, "to"))
    for provider, (entry, key) in first_uses.items():
        line = plan.document.line(*entry.route, key)
        for fault in check_services(site, [provider]):
            yield fault._replace(step=entry.id, file=str(plan.document.path), line=line)
