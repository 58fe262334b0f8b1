import time
from collections.abc import Mapping
from typing import Any

import click

from sluiceway.cli import console
from sluiceway.cli.launching import launch_command
from sluiceway.cli.operating import done, for_people
from sluiceway.cli.options import common
from sluiceway.control import schedules
from sluiceway.control.cron import read_cron, read_expression
from sluiceway.control.report import timestamp
from sluiceway.control.schedules import Schedule
from sluiceway.store.runs import Store, open_store
lazy from sluiceway.control import firing
lazy from sluiceway.control.runner import Launch, Runner

_ID = click.argument("schedule", type=click.IntRange(1, 2**31), metavar="ID")


class _Verbs(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no verb it is `add` if there is a --cron, and `list` if there is nothing but options."""
        if not ctx.resilient_parsing and (not args or args[0] not in (*self.commands, *ctx.help_option_names)):
            if any(arg.partition("=")[0] == "--cron" for arg in args):
                args = ["add", *args]
            elif not args or args[0].startswith("-"):
                args = ["list", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Verbs)
def command() -> None:
    """Start a flow at set times.

    For example: flow schedule add FLOW --cron '0 9 * * MON-FRI'
    """


def _when(context: click.Context, parameter: click.Parameter, written: str | None) -> str | None:
    """Read it before the other words, which are mere debris if the quotes were left out."""
    return None if written is None else read_expression(written)


def _add(runner: Runner, launch: Launch, options: Mapping[str, Any]) -> None:
    for_people()
    if options["cron"] is None:
        raise click.UsageError("say when, such as --cron '0 9 * * MON-FRI' or --cron @daily.")
    cron = read_cron(options["cron"], options["tz"], runner.env)
    console.warn(*runner.approve(launch.program, launch.cwd, launch.settings))
    _report(runner.store, firing.add(runner, launch, cron, options["missed"]), options["as_json"])


command.add_command(
    launch_command(
        "Start a flow at each slot, with this folder and environment. Slots pass while its last run is not over.",
        _add,
        click.Option(["--cron"], metavar="WHEN", callback=_when, help="Five cron fields, in quotes, or @daily."),
        click.Option(["--tz"], metavar="ZONE", help="Such as Europe/Paris. The default is this machine's."),
        click.Option(
            ["--missed"],
            type=click.Choice(["once", "skip"]),
            default="once",
            help="Make up for missed slots with one run (the default), or let them go.",
        ),
    ),
    "add",
)


@common
@command.command("list")
def show(as_json: bool) -> None:
    """List the schedules, with each one's next slot and latest run."""
    store = open_store()
    found = schedules.every(store)
    if as_json:
        console.emit({"schedules": [_document(store, schedule) for schedule in found]})
    elif found:
        rows = [(it.id, it.job.flow, *it.cron, _next(it), _latest(store, it)) for it in found]
        console.say(console.table([("ID", "FLOW", "CRON", "ZONE", "NEXT", "LATEST"), *rows]))
    else:
        console.tell("there are no schedules. Add one: flow schedule add FLOW --cron WHEN")
    for notice in schedules.notices(found):
        console.tell(notice)


@common
@command.command()
@_ID
def pause(schedule: int, as_json: bool) -> None:
    """Start no runs until it is resumed."""
    schedules.pause(store := for_people(), schedule)
    _report(store, schedules.require(store, schedule), as_json)


@common
@command.command()
@_ID
def resume(schedule: int, as_json: bool) -> None:
    """Go on from the next slot."""
    schedules.resume(store := for_people(), schedule, time.time())
    _report(store, schedules.require(store, schedule), as_json)


@common
@command.command()
@_ID
def fire(schedule: int, as_json: bool) -> None:
    """Give it an extra slot now, to try it as it will really run."""
    schedules.hasten(for_people(), schedule, time.time())
    done(as_json, f"schedule {schedule} is due now. See `flow schedule list`.", id=schedule)


@common
@command.command()
@_ID
def remove(schedule: int, as_json: bool) -> None:
    """Delete it, and the environment that it kept. Its runs stay."""
    schedules.remove(for_people(), schedule)
    done(as_json, f"removed schedule {schedule}", id=schedule)


def _report(store: Store, schedule: Schedule, as_json: bool) -> None:
    when = "is paused" if schedule.due is None else f"next starts {schedule.job.flow} on {_next(schedule)}"
    done(as_json, f"schedule {schedule.id} {when}", **_document(store, schedule))


def _next(schedule: Schedule) -> str:
    return "paused" if schedule.due is None else schedule.cron.local(schedule.due)


def _latest(store: Store, schedule: Schedule) -> str:
    run = store.get(schedule.run or 0)
    return f"run {run.id}, {run.verdict if run.over else run.phase}" if run else ""


def _document(store: Store, schedule: Schedule) -> dict[str, Any]:
    job, run = schedule.job, store.get(schedule.run or 0)
    return {
        "id": schedule.id,
        "flow": job.flow,
        "path": job.path,
        "cwd": job.cwd,
        "cron": schedule.cron.expression,
        "zone": schedule.cron.zone,
        "missed": job.missed,
        "next": timestamp(schedule.due),
        "latest": run and {"id": run.id, "phase": run.phase, "verdict": run.verdict},
        "note": schedule.note or None,
    }
