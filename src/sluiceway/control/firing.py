"""The rules by which a schedule starts runs, whichever driver keeps its time: `python -m sluiceway.control.firing ID`.

A slot has at most one run, and has none while an earlier run of the schedule is not over. However many slots were
missed, they count as one.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from sluiceway.control import approval, schedules, unattended
from sluiceway.control.cron import Cron
from sluiceway.control.delegation import Unloaded
from sluiceway.control.driver import driver
from sluiceway.control.kept import Secrets, unseal
from sluiceway.control.runner import Launch, Runner
from sluiceway.control.schedules import Job, Missed, Schedule
from sluiceway.forms.load import load, read_source
from sluiceway.forms.project import read_config
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.records import Began
from sluiceway.kernel.values import Unreadable, Unstorable, decode, encode, plain
from sluiceway.steps.site import Settings
from sluiceway.store.runs import Store, open_store

LATE_SECONDS = 300
"""A slot that is older than this has been missed."""


def add(runner: Runner, launch: Launch, cron: Cron, missed: Missed = "once") -> Schedule:
    """Schedule a launch that the caller has had approved, with the runner's environment.

    Asking again for the same flow, arguments, folder and times renews that schedule.
    """
    program, args, cwd, settings, _ = launch
    source, secrets = program.source, Secrets(program.secrets, read_config(program.source), runner.env)
    try:
        stored = {name: encode(value) for name, value in args.items()}
    except Unstorable as error:
        raise Refusal.of("input_invalid", str(error).replace("result", "input", 1)) from None
    defaults = {param.name: param.default for param in program.params if not param.required}
    given = [name for name, value in args.items() if name not in defaults or value != defaults[name]]
    sealed = secrets.seal(json.dumps(stored))
    name, seen = secrets.mask(program.title(args)), approval.fingerprint(source)
    job = Job(name, str(source.path), source.entry, seen, sealed, given, str(cwd), settings._asdict(), missed)
    if runner.store.shared:
        job = job._replace(draft=list(runner.draft(launch._replace(parent=None), background=True)))
    chosen = secrets.seal(json.dumps({name: stored[name] for name in given}))
    uid = digest("schedule", *cron, job.path, job.entry, chosen, job.cwd, settings.state)
    schedule = schedules.save(runner.store, uid, cron, job, runner.clock.now())
    driver(runner.store).schedule(schedule, runner.env)
    return schedules.require(runner.store, schedule)


def fire(runner: Runner, schedule: int) -> float | None:
    """Deal with the slot that is due, if one is. Gives the next, or None if the schedule is paused or gone.

    It can be called early, twice at once, or again after a crash. It loads the flow, so it needs a process of its own.
    """
    store, now = runner.store, runner.clock.now()
    if (found := schedules.get(store, schedule)) and found.due is not None and found.due <= now:
        try:
            schedules.move_on(store, found, now, _start(runner, found, now))
        except Refusal as refusal:
            why = " ".join(str(diagnostic).partition("] ")[2] for diagnostic in refusal.diagnostics)
            schedules.move_on(store, found, now, note=f"no run at {found.cron.local(found.due)}: {why}")
    return found.due if (found := schedules.get(store, schedule)) else None


def _start(runner: Runner, schedule: Schedule, now: float) -> int | None:
    assert schedule.due is not None
    store, origin = runner.store, f"schedule/{schedule.uid}/{schedule.due!r}"
    if made := store.find(origin):  # Whoever created it may have been killed before handing it over.
        run = made.id
    elif schedule.job.draft:
        _hold_back(store, schedule, origin, now)
        flow, form, path, cwd, args, began = schedule.job.draft
        run = store.create(flow, form, path, cwd, args, Began(now, *began[1:]), origin=origin, background=True)
    else:
        _hold_back(store, schedule, origin, now)
        launch = _launch(runner, schedule.job)
        if not schedules.every(store, "id = ? AND due = ?", schedule.id, schedule.due):  # Loading can take a while.
            return None
        run = runner.create(launch, origin=origin, background=True)
    driver(store).start(run, runner.env)
    return run


def _hold_back(store: Store, schedule: Schedule, origin: str, now: float) -> None:
    where = "phase NOT IN ('finished', 'stopped') AND origin LIKE ? AND origin != ?"
    for run in store.select(where, (f"schedule/{schedule.uid}/%", origin), limit=1):
        raise Refusal.of("run_busy", f"run {run.id} was not over. See `flow show {run.id}`.")
    assert schedule.due is not None
    timely = schedule.due >= now - LATE_SECONDS or (schedule.cron.after(now - LATE_SECONDS) or now + 1) <= now
    if schedule.job.missed == "skip" and not timely:
        raise Refusal.of("slot_missed", "it was missed.")


def _launch(runner: Runner, job: Job) -> Launch:
    source, cwd = read_source(Path(job.path), job.entry), Path(job.cwd)
    args, settings = json.loads(unseal(job.args, runner.env)), Settings(**job.settings)
    if approval.fingerprint(source) != job.seen:
        settings = settings._replace(approval=unattended.objection(runner, Path(job.path), source, cwd))
    if settings.approval and source.path.suffix == ".py":
        try:
            return Launch(Unloaded(source, job.flow), decode(args), cwd, settings)
        except Unreadable:
            raise Refusal.of("approval_needed", f"{settings.approval}. Read it, and schedule it again.") from None
    program = load(source)
    bound = program.bind({name: plain(args[name]) for name in job.given}, settings.state)
    if not settings.approval:
        runner.approve(program, cwd, settings)
    return Launch(program, bound, cwd, settings)


if __name__ == "__main__":
    store, schedule = open_store(), int(sys.argv[1])
    with suppress(OSError, Refusal):  # A folder that has gone is noted on the schedule.
        os.chdir(schedules.require(store, schedule).job.cwd)
    fire(Runner(store, dict(os.environ)), schedule)
