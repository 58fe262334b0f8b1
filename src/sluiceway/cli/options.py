"""Options and arguments that many commands share."""

import os
from typing import Any

import click


class _RunId(click.ParamType):  # type: ignore[type-arg]
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not ((digits := str(value).removeprefix("#")).isascii() and digits.isdigit() and len(digits) < 19):
            self.fail(f"`{value}` is not a run id. Those are the numbers that `flow list` shows.", param, ctx)
        return int(digits)


RUN_ID = _RunId()


def _use_store(context: click.Context, parameter: click.Parameter, folder: str | None) -> None:
    if folder:
        os.environ["FLOW_HOME"] = os.path.abspath(folder)
        for setting in (
            "FLOW_DATABASE_URL",
            "FLOW_TEMPORAL_ADDRESS",
        ):  # The folder is the store, even beside a cluster.
            os.environ.pop(setting, None)


JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document.")
DATA_DIR = click.Option(
    ["--data-dir"], metavar="DIR", expose_value=False, callback=_use_store, help="The store, in place of FLOW_HOME."
)


def common(command: click.Command) -> click.Command:
    """Above `@click.command`: adds `--json`, as `as_json`, and `--data-dir`."""
    command.params += [JSON, DATA_DIR]
    return command
