import json

import click

from sluiceway.cli import console
lazy from sluiceway.forms.stepfile.schema import json_schema


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def command() -> None:
    """Print the JSON Schema of step files, for editors."""
    console.say(json.dumps(json_schema(), indent=2))
