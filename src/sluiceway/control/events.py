"""Starts the catalog's flows whose `triggers` match an event, once for each dedupe key."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sluiceway.control import catalog, unattended
from sluiceway.control.driver import driver
from sluiceway.control.kept import Secrets, kept_settings
from sluiceway.control.runner import Launch, Runner
from sluiceway.forms.load import load, read_source, read_text
from sluiceway.forms.project import read_config
from sluiceway.forms.stepfile.plan import EVENT_FIELD
from sluiceway.forms.stepfile.program import StepFileProgram
from sluiceway.forms.stepfile.spec import Trigger
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.values import Unstorable, encode, plain
from sluiceway.steps.flow_path import flow_folders
from sluiceway.steps.results import as_text
from sluiceway.steps.site import Settings


class Event(NamedTuple):
    type: str
    payload: Mapping[str, Any]


class Match(NamedTuple):
    """A flow that an event is for. Its run is not `new` if an earlier event had the same dedupe key."""

    flow: str
    trigger: str
    id: int
    new: bool


class Emitted(NamedTuple):
    matches: list[Match]
    diagnostics: list[Diagnostic]


def emit(runner: Runner, event: Event, cwd: Path, parent: int | None = None) -> Emitted:
    """A flow that is refused holds up no other, and does not use up its dedupe key."""
    found, emitted = catalog.read(flow_folders(runner.env, cwd)), Emitted([], [])
    for listing in filter(_may_have_triggers, found.broken):
        message = f"this file gets no events: {listing.error}"
        emitted.diagnostics.append(Diagnostic("trigger_unusable", message, "warning", file=listing.path))
    for listing in filter(_may_have_triggers, (it for it in found.flows if it.form == "stepfile")):
        try:
            program = load(read_source(Path(listing.path)))
            if isinstance(program, StepFileProgram) and (trigger := next(_matching(program, event), None)):
                delivery = _Delivery(runner, event, Path(listing.path), program, trigger, emitted.diagnostics)
                emitted.matches.append(delivery.start(cwd, parent))
        except Refusal as refusal:
            emitted.diagnostics.extend(it._replace(file=it.file or listing.path) for it in refusal.diagnostics)
    return emitted


def _may_have_triggers(listing: catalog.Listing) -> bool:
    with suppress(Refusal):
        return not listing.path.endswith(".py") and "triggers" in read_text(Path(listing.path))
    return False


def _matching(program: StepFileProgram, event: Event) -> Iterator[Trigger]:
    for trigger in program.triggers:
        if trigger.event_type in (None, event.type) and holds(event.payload, trigger.pattern or {}):
            yield trigger


def holds(value: Any, pattern: Any, *, exact: bool = False) -> bool:
    """An object may have more keys than its pattern, unless it is in an array. As in JSON, true is not 1."""
    if isinstance(pattern, dict):
        fits = isinstance(value, dict) and (
            value.keys() == pattern.keys() or (not exact and value.keys() > pattern.keys())
        )
        return fits and all(holds(value[key], item, exact=exact) for key, item in pattern.items())
    if isinstance(pattern, list):
        fits = isinstance(value, list) and len(value) == len(pattern)
        return fits and all(holds(*pair, exact=True) for pair in zip(value, pattern, strict=True))
    return bool(value == pattern) and isinstance(value, bool) == isinstance(pattern, bool)


class _Delivery(NamedTuple):
    runner: Runner
    event: Event
    file: Path
    program: StepFileProgram
    trigger: Trigger
    warnings: list[Diagnostic]

    def start(self, cwd: Path, parent: int | None) -> Match:
        store, origin, new = self.runner.store, self._origin(), True
        for (run,) in store.db.query("SELECT run FROM events WHERE origin = ?", (origin,)):
            return Match(self.program.name, self.trigger.id, run, new=False)
        run = self.runner.create(self._launch(cwd, parent), origin=origin, background=True)
        driver(store).start(run, self.runner.env)
        if origin:  # Until now the run's own origin has kept the key, but a run can be deleted.
            sql = "INSERT INTO events (origin, run) VALUES (?, ?) ON CONFLICT DO NOTHING"
            new = store.db.execute(sql, (origin, run), sync=True) > 0
        return Match(self.program.name, self.trigger.id, run, new)

    def _origin(self) -> str | None:
        if self.trigger.dedupe_key_template is None:
            return None
        parts = []
        for name in (found[1] for found in EVENT_FIELD.finditer(self.trigger.dedupe_key_template)):
            value = self.event.type if name == "event.type" else _at(self.event.payload, name.split(".")[1:])
            if value is None:  # Or all such events would count as one.
                message = f"the event has no `{name}`, which trigger `{self.trigger.id}` needs for its dedupe key."
                raise Refusal.of("input_missing", message)
            parts.append(as_text(value))
        return "event/" + digest("event", str(self.program.source.path), self.trigger.id, parts)

    def _launch(self, cwd: Path, parent: int | None) -> Launch:
        runner, program, source = self.runner, self.program, self.program.source
        secrets = Secrets(program.secrets, read_config(source), runner.env)
        try:
            event = plain(encode({**self.event._asdict(), "trigger": self.trigger.id}, secrets.mask))
        except Unstorable as error:
            raise Refusal.of("input_invalid", str(error).replace("result", "event", 1)) from None
        offered = {"payload": self.event.payload, "event_type": self.event.type, **dict(_fields(self.event.payload))}
        given = {param.name: offered[param.name] for param in program.params if param.name in offered}
        for name in (param.name for param in program.params if param.required and param.name not in given):
            raise Refusal.of(
                "input_missing", f"{program.name} has an argument `{name}`, and the payload has no such field."
            )
        settings = Settings(event=event, approval=unattended.objection(runner, self.file, source, cwd))
        if parent is not None and (began := runner.store.recent(parent).began):
            settings = settings._replace(ceiling=kept_settings(began).ceiling)
        if settings.approval:
            message = f"its run will wait for a person to approve it, because {settings.approval}."
            self.warnings.append(Diagnostic("approval_needed", message, "warning", file=str(self.file)))
        else:  # Checking can start programs that the file names.
            self.warnings.extend(runner.approve(program, cwd, settings))
        return Launch(program, program.bind(given, None), cwd, settings, parent)


def _at(value: Any, path: list[str]) -> Any:
    for key in path:
        items = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
        value = items.get(key) if isinstance(items, dict) else None
    return value


def _fields(payload: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value by its path, as in `issue_number`. Of two with one name, the less nested comes last."""
    for key, value in payload.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{key}_")
    yield from ((f"{prefix}{key}", value) for key, value in payload.items() if value is not None)
