"""The `flow` command: finds the subcommand, and turns whatever goes wrong into a message and an exit code."""

import gc
import io
import os
import sys
from importlib import import_module

import click

from sluiceway.cli import console
from sluiceway.kernel.errors import Diagnostic, Refusal, StoreError, did_you_mean
lazy from sluiceway.cli.completion import equip
lazy from sluiceway.cli.operating import relay, relays
lazy from sluiceway.steps.bridge import READING

_ALIASES = {"status": "show", "view": "logs"}
_SECTIONS = {
    "Run": "run resume answer",
    "Write": "new validate check catalog schema skill mcp",
    "Look": "list show logs top ui graph diff export",
    "In the background": "start wait schedule emit pause interrupt wake move stop",
    "Look after": "doctor restore delete prune shutdown init restart worker completion",
}
"""Each command is a module of `commands`."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return " ".join(_SECTIONS.values()).split()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names.split()))
            with formatter.section(title):
                formatter.write_dl([(f"{it.name:10}", it.get_short_help_str(200)) for it in commands])

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if (name := _ALIASES.get(name, name)) not in (known := self.list_commands(ctx)):
            if ctx.resilient_parsing:
                return None
            hint = f" To run it: flow run {name}" if os.path.isfile(name) else did_you_mean(name, known)
            raise click.UsageError(f"there is no command `{name}`.{hint}", ctx)
        command: click.Command = import_module(f"sluiceway.cli.commands.{name}").command
        command.name = name
        if ctx.resilient_parsing:
            equip(command)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="sluiceway", prog_name="sluiceway")
def flow() -> None:
    """Run flows that hold coding agents to order, proof, approval and budget.

    Exit codes: 0 success or declined, 1 failed, 2 refused with nothing run, 3 parked.
    """


def main() -> None:
    gc.set_threshold(100_000)  # Imports and parsing make many objects, and no garbage.
    for stream in ("stdin", "stdout", "stderr"):
        if getattr(sys, stream) is None:  # Closed, so the next file to be opened would take its place.
            setattr(sys, stream, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = sys.argv[1:]
    if (first := next((arg for arg in args if arg != "--json"), "")).endswith(".flow") and first[0] != "-":
        args = ["run", *args]
    code = invoke(args)
    gc.freeze()  # Spares the interpreter a last sweep of them all.
    sys.exit(code)


def invoke(args: list[str]) -> int:
    try:
        if "FLOW_BRIDGE_RELAYS" in os.environ and relays() and args and args[0] in READING:
            return relay(*args)
        return int(flow.main(args, "flow", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        console.say(error.format_message())
        return 2
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        return _fail(args, 2, Diagnostic("invalid_invocation", error.format_message() + hint))
    except Refusal as refusal:
        return _fail(args, 2, *refusal.diagnostics)
    except StoreError as error:
        return _fail(args, 1, Diagnostic("store_error", str(error), "failure"))
    except OSError as error:
        return _fail(args, 1, Diagnostic("system_error", str(error), "failure"))
    except click.Abort, KeyboardInterrupt:
        return 130


def _fail(args: list[str], code: int, *diagnostics: Diagnostic) -> int:
    console.warn(*diagnostics)
    if "--json" in args:
        status = "refused" if code == 2 else "failed"
        found = [diagnostic.as_json() for diagnostic in diagnostics]
        console.emit({"ok": False, "runId": None, "status": status, "diagnostics": found})
    return code
