"""What Tab offers for an argument, told from its name: run ids, steps and flows."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from sluiceway.cli.options import RUN_ID
from sluiceway.control.report import list_runs
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.store.runs import open_store
from sluiceway.views.wording import one_line, standing
lazy from sluiceway.control import catalog
lazy from sluiceway.forms.load import SUFFIXES
lazy from sluiceway.steps.flow_path import flow_folders

Offers = Iterator[tuple[str, str]]
"""Each word, with its description."""


def equip(command: click.Command) -> None:
    for param in command.params:
        name = "listed" if param.name == "flow" and not param.required else param.name or ""
        if sources := _SOURCES.get(name):
            param.shell_complete = partial(_complete, sources)  # type: ignore[method-assign]


def _complete(
    sources: list[Callable[[click.Context], Offers]], context: click.Context, typed: str
) -> list[CompletionItem]:
    found: dict[str, str] = {}
    for source in sources:
        with suppress(click.BadParameter, Refusal, StoreError, OSError):
            found.update(source(context))
    # The shells' scripts put a word on the command line as it is, unquoted.
    fit = (word for word in found if word.startswith(typed) and _is_inert(word))
    # fish's script ends a description at its first comma.
    items = [CompletionItem(word, help=one_line(found[word], 60).replace(",", "") or None) for word in fit]
    return items or [CompletionItem(typed, type="file")] * (_flows in sources)


def _is_inert(word: str) -> bool:
    return all(letter.isalnum() or letter in "_-./:#@+" for letter in word)


def _runs(context: click.Context) -> Offers:
    return ((str(run["id"]), f"{run['flow']}: {standing(run)}") for run in list_runs(open_store(), limit=50))


def _steps(context: click.Context) -> Offers:
    run = context.params.get("run") or RUN_ID(next(iter(context.args), 0))  # After `--from`, click has not parsed it.
    logs = open_store().history(run).current()
    return ((log.id, f"{log.kind}: {log.status}") for log in logs)


def _listed(context: click.Context) -> Offers:
    return ((run["flow"], "") for run in list_runs(open_store(), limit=1000))


def _flows(context: click.Context) -> Offers:
    yield from ((name, "") for name in sorted(os.listdir()) if name.endswith(tuple(SUFFIXES)) and name != "flows.json")
    yield from ((it.name, it.description) for it in catalog.read(flow_folders(os.environ, Path.cwd())).flows)


_SOURCES: dict[str, list[Callable[[click.Context], Offers]]] = {
    "run": [_runs], "runs": [_runs], "reuse_from": [_runs], "step": [_steps], "redo": [_steps], "keep": [_steps],
    "flow": [_flows], "flows": [_flows], "subject": [_flows, _runs], "listed": [_listed],
}  # fmt: skip
