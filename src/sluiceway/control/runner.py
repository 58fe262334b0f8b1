"""Checks, creates and drives runs in this process."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sluiceway.control.drafts import Draft, draw_up
from sluiceway.control.drafts import Launch as Launch
from sluiceway.control.driving import conclude, standing_order, supervise
from sluiceway.control.kept import Secrets, kept_settings, kept_source, unsealed
from sluiceway.control.limits import limits, read_budget
from sluiceway.forms.load import load
from sluiceway.forms.program import Ending, Program
from sluiceway.forms.project import read_config
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.clock import Clock
from sluiceway.kernel.errors import Diagnostic, Interrupted, Refusal
from sluiceway.kernel.history import History
from sluiceway.kernel.records import Began, Directed, Ended, Marked, Output, Record
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import decode, encode
from sluiceway.kernel.waiting import Parked, Wait
from sluiceway.steps.ownership import stop_processes, stop_survivors
from sluiceway.steps.site import Settings, Site
from sluiceway.steps.workspace.watch import Watch
from sluiceway.store.journal import SqlJournal
from sluiceway.store.runs import Store, Summary
lazy from sluiceway.control.children import dismiss, dispatch
lazy from sluiceway.control.cluster.submitting import check, repack
lazy from sluiceway.control.driver import driver
lazy from sluiceway.control.spans import traced


class Held(NamedTuple):
    """A run that this process owns."""

    summary: Summary
    journal: SqlJournal
    history: History

    @property
    def began(self) -> Began:
        assert self.history.began
        return self.history.began


class Busy(Refusal):
    """Another runner owns the run."""


class Runner(NamedTuple):
    """`observer` sees each record with its run's id, and `tell` what a person should know beside that.

    A wait longer than `patience` seconds parks the run. So does the end of its present steps, once the runner is
    `leaving`. One that `submits` hands its runs to a cluster's workers, and leaves it to them to check their machines.
    """

    store: Store
    env: Mapping[str, str]
    clock: Clock = Clock()
    observer: Callable[[int, Record | Output], None] | None = None
    patience: float = float("inf")
    stand_ins: Mapping[str, Any] = frozendict()
    tell: Callable[[str], None] = lambda _: None
    leaving: Callable[[], bool] = bool
    submits: bool = False

    def site(self, program: Program, cwd: Path, settings: Settings, run: int = 0) -> Site:
        source = program.source
        return Site(
            run, program.name, source.path, cwd, self.env, self.store, read_config(source), source.config_path,
            frozenset(program.secrets), settings, self._dispatch, self.stand_ins,
        )  # fmt: skip

    def check(self, program: Program, cwd: Path, settings: Settings) -> list[Diagnostic]:
        """All that can be said against running this here, warnings included."""
        if settings.budget is not None:
            read_budget(settings.budget)
        if self.submits:
            return [*program.warnings, *check(self.store, program, cwd, self.env)]
        if not cwd.is_dir():
            return [Diagnostic("workspace_missing", f"the run's folder, {cwd}, does not exist.")]
        missing = partial(Diagnostic, "secret_missing", file=str(program.source.path))
        unset = [
            missing(f"the secret {name} is not set. Export it.", line=program.secret_line(name))
            for name in program.secrets
            if not self.env.get(name)
        ]
        return [*program.warnings, *unset, *program.check(self.site(program, cwd, settings))]

    def approve(self, program: Program, cwd: Path, settings: Settings) -> list[Diagnostic]:
        """The warnings of `check`. Raises a Refusal if it finds anything worse."""
        found = self.check(program, cwd, settings)
        if refusals := [diagnostic for diagnostic in found if diagnostic.severity != "warning"]:
            raise Refusal(*refusals)
        return found

    def create(self, launch: Launch, *, origin: str | None = None, background: bool = False) -> int:
        """Add a run to the store, for anyone to drive. The caller has had it approved."""
        if origin and (made := self.store.find(origin)):
            return made.id
        draft = self.draft(launch, background=background)
        return self.store.create(*draft, parent=launch.parent, origin=origin, background=background)

    def draft(self, launch: Launch, *, background: bool = False) -> Draft:
        return draw_up(self.store, launch, self.env, self.clock.now(), self.tell, background=background)

    @contextmanager
    def hold(self, run: int) -> Iterator[Held]:
        """Own a run, with whatever a dead runner left running stopped. Raises Busy if it has an owner."""
        self.store.summary(run)
        if (journal := self.store.own(run)) is None:
            raise Busy.of("run_busy", f"run {run} is running in another process. See `flow show {run}`.")
        try:
            held = Held(self.store.summary(run), journal, _read(journal))
            stop_survivors(Run(history=held.history, uid=held.summary.uid))
            yield held
        finally:
            journal.close()
        if held.history.ended and held.history.ended.phase in ("finished", "stopped"):
            self.wake(*self.store.watchers(run))

    def wake(self, *runs: Summary) -> None:
        """See that those of these runs that are in the background get a runner."""
        for run in runs:
            if run.background and not run.over:
                driver(self.store).wake(run.id)

    def amend(self, held: Held, program: Program, settings: Settings, directives: Sequence[Directed] = ()) -> None:
        """Give a run a new copy of its flow, new settings and instructions for its steps, all in one commit."""
        secrets = Secrets(program.secrets, read_config(program.source), self.env)
        began = secrets.keep(program.source, settings, self.clock.now())
        if held.summary.background and self.store.shared:
            began = repack(held.began, began, program.source, Path(held.summary.cwd), secrets)
        records: list[Record] = [began]
        if held.history.throttled_until > began.at:  # Whoever resumes a run does not mean it to wait out a quota.
            records.insert(0, Marked("unthrottled", None, began.at))
        records += [directive._replace(value=encode(directive.value, secrets.mask)) for directive in directives]
        held.journal.append(records, sync=True)
        for record in records:
            held.history.apply(record)

    def drive(self, held: Held, program: Program | None = None, *, within: Run | None = None) -> Ended:
        """Carry a run on until it ends or parks, by the copy of its flow that it keeps unless given that, loaded.

        It is cancelled with the run that it is `within`. KeyboardInterrupt, and a Refusal from the flow, are recorded
        and raised again. Python flows expect the process to be in the run's folder.
        """
        summary, settings = held.summary, kept_settings(held.began)
        run = self._run(held)
        if type(held.history.latest) not in (Began, Directed):
            run.record(held.began._replace(at=self.clock.now()))
        try:
            program = program or load(kept_source(summary.path, held.began, self.env))
            site = self._equip(run, summary, program, settings)
            budget = read_budget(settings.budget) if settings.budget else program.budget
            run.limits = limits(self.store, summary, run, budget)
            site.scratchpad.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except Refusal as refusal:
            conclude(run, refusal, has_states=False)
            raise
        result = self._carry_on(run, summary, program, site, within)
        if isinstance(result, Interrupted) and self.leaving():
            result = Parked(Wait(self.clock.now()))
        ended = conclude(run, result, has_states=summary.form == "machine", driven=True)
        if ended.verdict in ("success", "declined") and any(it.kind == "dispatch" for it in run.history.steps.values()):
            dismiss(self, run.history)
        if isinstance(result, KeyboardInterrupt | Refusal):
            raise result
        return ended

    def rehearse(self, summary: Summary, program: Program, directives: Sequence[Directed]) -> Run:
        """A dry run, whose `forecast` says what a resume would do. It starts nothing and writes nothing."""
        history = self.store.history(summary.id)
        assert history.began
        run = Run(history=history, uid=summary.uid, clock=self.clock, patience=0, dry=True)
        run.record(history.began)
        for directive in directives:
            run.record(directive._replace(value=encode(directive.value)))
        site = self._equip(run, summary, program, kept_settings(history.began))
        result = self._carry_on(run, summary, program, site, None)
        if isinstance(result, Exception | KeyboardInterrupt):
            raise result
        run.record(Ended(0, "finished", None))
        return run

    def settle(self, run_id: int) -> bool:
        """Carry out any orders for a run that has no runner. False if it has one, which will do that itself."""
        try:
            with self.hold(run_id) as held:
                run = self._run(held)
                unread = History(held.journal.inbox(run.news))
                if standing_order(unread) or standing_order(held.history):
                    run.receive()
                    order = standing_order(held.history)
                    if order and order.kind != "pause":
                        stop_processes(run)
                    conclude(run, Interrupted(), has_states=held.summary.form == "machine")
        except Busy:
            return False
        return True

    def _run(self, held: Held) -> Run:
        observer: Callable[[Record | Output], None] | None = self.observer and partial(self.observer, held.summary.id)
        if any(name.startswith("OTEL_") for name in os.environ):
            observer = traced(self.store, held.summary, held.history, observer)
        return Run(
            held.journal,
            held.history,
            uid=held.summary.uid,
            epoch=held.journal.epoch,
            clock=self.clock,
            patience=self.patience,
            observer=observer,
        )

    def _equip(self, run: Run, summary: Summary, program: Program, settings: Settings) -> Site:
        site = self.site(program, Path(summary.cwd), settings, summary.id)
        run.mask = Secrets(program.secrets, site.config, self.env).mask
        if settings.donor is not None:
            run.donor = self.store.history(settings.donor)
        return site

    def _carry_on(
        self, run: Run, summary: Summary, program: Program, site: Site, within: Run | None
    ) -> Ending | BaseException:
        watch = Watch(site, run)

        def work() -> Ending:
            return program.drive(run, site._replace(watch=watch), decode(unsealed(summary.args, self.env)))

        result: Ending | BaseException = Interrupted()
        try:
            watch.take_up()
            result = supervise(run, work, within.cancelled.is_set if within else bool, self.leaving)
        except KeyboardInterrupt as interrupt:
            result = interrupt
        finally:
            watch.let_go(for_good=isinstance(result, Ending) and result.verdict in ("success", "declined"))
        return result

    def _dispatch(self, site: Site, attempt: Attempt, flow: str, args: Mapping[str, Any]) -> Any:
        return dispatch(self, site, attempt, flow, args)


def _read(journal: SqlJournal) -> History:
    """Reading makes many objects and no garbage, so the collector is kept from walking them again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return History(journal.read())
    finally:
        if collecting:
            gc.enable()
