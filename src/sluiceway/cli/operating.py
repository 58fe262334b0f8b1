"""What the commands that operate on runs share."""

import os
import sys
from typing import Any

import click

from sluiceway.cli import console
from sluiceway.kernel.errors import Refusal
from sluiceway.steps import bridge
from sluiceway.store.runs import Store, open_store
lazy from sluiceway.control import orders
lazy from sluiceway.forms.units import parse_duration


class _Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()


def give(verb: str, run: int, *words: str) -> Any:
    """Carry out one of `control.orders`, or have the runner do that if we are its agent's command."""
    if bridge.present():
        return bridge.ask({"type": "order", "verb": verb, "run": run, "words": words})["result"]

    return getattr(orders, verb)(open_store(), run, *words)


def relays() -> bool:
    """Whether we are an agent's command that has no way into the store, and so has the runner read it."""
    return bridge.RELAY in os.environ and bridge.present()


def relay(command: str, *words: str) -> int:
    answer = bridge.ask({"type": "read", "command": command, "words": words})
    sys.stderr.write(answer["stderr"])
    sys.stdout.write(answer["stdout"])
    return int(answer["code"])


def for_people() -> Store:
    """The store, for a command that an agent may not give."""
    if bridge.present():
        raise Refusal.of("not_permitted", f"`{click.get_current_context().command_path}` is not for agents to run.")
    return open_store()


def done(as_json: bool, text: str, **document: object) -> None:
    if as_json:
        console.emit({"ok": True, **document})
    else:
        console.say(text)


def counted(runs: list[int]) -> str:
    """Such as `run 4`, `runs 4 5 6` or `250 runs`."""
    if len(runs) > 20 or not runs:
        return f"{len(runs) or 'no'} runs"
    return f"run{'s' * (len(runs) > 1)} {' '.join(map(str, runs))}"
