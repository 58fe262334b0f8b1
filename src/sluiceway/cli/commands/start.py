from collections.abc import Mapping, Sequence
from typing import Any

from sluiceway.cli import console
from sluiceway.cli.launching import launch_command
from sluiceway.kernel.errors import Diagnostic
from sluiceway.steps import bridge
lazy from sluiceway.cli.commands.wait import wait
lazy from sluiceway.control import starting
lazy from sluiceway.control.runner import Launch, Runner
lazy from sluiceway.control.starting import Started
lazy from sluiceway.kernel.values import encode


def start(runner: Runner, launch: Launch, options: Mapping[str, Any]) -> int:
    (run, state, new), warnings = _begin(runner, launch)
    console.warn(*warnings)
    if options["as_json"]:
        found = [warning.as_json() for warning in warnings]
        console.emit({"id": run} | ({"diagnostics": found} if found else {}))
        return 0
    console.say(f"started agent #{run} in state '{state}'" if state else f"started run #{run}")
    if not new:
        console.tell(f"run {run} had been started already, with the same arguments")
    return 0


def start_and_wait(runner: Runner, launch: Launch, options: Mapping[str, Any]) -> int:
    """What `flow run` does for an agent, which cannot drive a run from its sandbox."""
    started, warnings = _begin(runner, launch)
    console.warn(*warnings)
    console.tell(f"run {started.id}: {launch.program.title(launch.args)}")
    return wait(runner.store, [started.id], None, options["as_json"])


def _begin(runner: Runner, launch: Launch) -> tuple[Started, Sequence[Diagnostic]]:
    program, args, cwd, settings, _ = launch
    if not bridge.present():
        warnings = runner.approve(program, cwd, settings)
        return starting.start(runner, launch), warnings
    source, defaults = program.source, {param.name: param.default for param in program.params if not param.required}
    answer = bridge.ask(
        {
            "type": "start",
            "path": str(source.path),
            "entry": source.entry,
            "text": source.text,
            "config": source.config_text,
            "name": program.title(args),
            "args": {name: encode(value) for name, value in args.items()},
            "given": [name for name, value in args.items() if name not in defaults or value != defaults[name]],
            "cwd": str(cwd),
            "settings": settings._asdict(),
        }
    )
    warnings = [Diagnostic(*fields) for fields in answer.pop("warnings")]
    return starting.Started(**answer), warnings


command = launch_command("Start a flow in the background, and print its run's id.", start)
