"""The command line of `run` and `start`: a flow, its own arguments as flags, and the options of a new run."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sluiceway.cli import console
from sluiceway.cli.options import DATA_DIR, JSON, RUN_ID
from sluiceway.kernel.errors import Refusal
lazy from sluiceway.control.locate import locate
lazy from sluiceway.control.runner import Launch, Runner
lazy from sluiceway.forms.load import load, read_text
lazy from sluiceway.forms.program import Param, Program
lazy from sluiceway.steps.site import Settings
lazy from sluiceway.store.runs import Store, open_store

MAX_INPUT = 16 * 2**20
_JSON_RULES = "JSON has double quotes, and no comments, trailing commas or Markdown fence."

BUDGET = click.Option(["--budget"], metavar="B", help="Such as '$5/run', in place of the flow's own.")
NO_SANDBOX = click.Option(["--no-sandbox"], is_flag=True, help="Let agents run unconfined.")
CAPACITY = click.Option(["--agent-capacity"], type=click.IntRange(1), metavar="N", help="Model steps at once (4).")
LOCAL_AGENT = click.Option(["--local-agent"], is_flag=True, hidden=True, expose_value=False)
_OPTIONS = (
    click.Option(["--input"], metavar="JSON|FILE", help="The flow's arguments, as a JSON object."),
    click.Option(["--reuse-from"], type=RUN_ID, help="Take unchanged steps' results from that run."),
    click.Option(["--worktree"], is_flag=True, help="Work in a git worktree of the run's own."),
    BUDGET,
    NO_SANDBOX,
    CAPACITY,
    LOCAL_AGENT,
    JSON,
    DATA_DIR,
)


def launch_command(
    help: str, then: Callable[[Runner, Launch, Mapping[str, Any]], int | None], *extra: click.Option
) -> click.Command:
    """A command that hands `then` the run that was asked for, and the values of the options."""
    options = [*extra, *_OPTIONS]

    def callback(flow: str, words: Sequence[str], **chosen: Any) -> int | None:
        with console.reserved(chosen["as_json"] or "--json" in words):
            program = load(locate(flow, os.environ, Path.cwd()))
        state, flags = _parse(program, flow, words, options, chosen)
        args = program.bind(read_object(chosen["input"], "--input") | flags, state)
        settings = Settings(state, donor=chosen["reuse_from"], worktree=chosen["worktree"], **changed_settings(chosen))
        store = open_store()
        launch = Launch(program, args, program.workdir(Path.cwd(), args), settings, calling_run(store))
        return then(Runner(store, dict(os.environ), tell=console.tell, submits=store.shared), launch, chosen)

    words = click.Argument(["words"], nargs=-1, type=click.UNPROCESSED, metavar="[STATE] [--ARG VALUE]...")
    return click.Command(
        None,
        {"allow_interspersed_args": False},
        callback,
        [click.Argument(["flow"]), words, *options],
        f"{help}\n\nFLOW is a file or a name in the catalog. Add --help after it to see the flow's own arguments.",
    )


def calling_run(store: Store) -> int | None:
    """The run whose step has called this command, if that run is in this store."""
    named = os.environ.get("FLOW_RUN_ID", "")
    run = store.get(int(named)) if named.isdecimal() else None
    return run.id if run and f"FLOW_OWNER_{run.uid}" in os.environ else None


def changed_settings(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that `run`, `start` and `resume` all take, where they were given."""
    sandbox = False if chosen["no_sandbox"] else None
    given = {"budget": chosen["budget"], "agent_capacity": chosen["agent_capacity"], "sandbox": sandbox}
    return {name: value for name, value in given.items() if value is not None}


def _parse(
    program: Program, flow: str, words: Sequence[str], options: Sequence[click.Option], chosen: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """Read what follows the flow into `chosen`, and give its start state and flags. Its own flags win over ours."""
    names = {f"argument{number}": param for number, param in enumerate(program.params)}
    theirs = [_flag(name, param) for name, param in names.items()]
    taken = {spelling for option in theirs for spelling in option.opts}
    ours = [option for option in options if not taken.intersection(option.opts)]
    state = click.Argument(["state"], required=False, metavar="[STATE]" if program.form == "machine" else "")
    command = click.Command(flow, params=[state, *theirs, *ours], help=console.clean(program.description))
    outer = click.get_current_context()
    context = command.make_context(f"{outer.command_path} {flow}", list(words), help_option_names=["--help"])
    values = context.params.items()
    given = {name: it for name, it in values if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    chosen.update(given)
    return given.get("state"), {param.name: given[name] for name, param in names.items() if name in given}


def _flag(name: str, param: Param) -> click.Option:
    note = "[required]" if param.required else "" if param.default in (None, "") else f"[default: {param.default}]"
    help = console.clean(f"{param.help}  {note}".strip())
    spellings = list(dict.fromkeys([param.flag, f"--{param.name}"]))
    if param.switch:
        return click.Option([f"{param.flag}/--no-{param.flag[2:]}", name], help=help)
    return click.Option([*spellings, name], metavar="VALUE", help=help)


def read_object(given: str | None, option: str) -> dict[str, Any]:
    """The JSON object that an option spells out, or names a file of."""
    if given is None:
        return {}
    inline = given.lstrip().startswith(("{", "[", '"')) or not given
    if not inline and os.path.isfile(given) and os.path.getsize(given) > MAX_INPUT:
        raise Refusal.of("input_too_large", f"it is larger than the limit of {MAX_INPUT >> 20} MiB.", file=given)
    text = given if inline else read_text(Path("/dev/stdin" if given == "-" else given), "input_unreadable", MAX_INPUT)
    value = read_json(text, option if inline else f"{option} {given}")
    if not isinstance(value, dict):
        raise Refusal.of("input_invalid", f'{option} must be a JSON object, such as {{"ticket": "T-1"}}.')
    return value


def read_json(text: str, option: str) -> Any:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ValueError(f"the key `{next(key for key in found if keys.count(key) > 1)}` is repeated")
        return found

    try:
        return json.loads(text, object_pairs_hook=no_repeats)
    except RecursionError:
        raise Refusal.of("input_invalid", f"{option} is nested too deep. Give it fewer levels.") from None
    except ValueError as error:
        raise Refusal.of("input_invalid", f"{option} is not valid JSON: {error}. {_JSON_RULES}") from None
