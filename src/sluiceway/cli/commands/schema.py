from __future__ import annotations

import json

import click

from sluiceway.cli import console


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def command() -> None:
    """Print the JSON Schema of step files, for editors."""
    from sluiceway.forms.stepfile.schema import json_schema

    console.say(json.dumps(json_schema(), indent=2))
