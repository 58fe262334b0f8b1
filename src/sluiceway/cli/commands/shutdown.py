import click

from sluiceway.cli import console
from sluiceway.cli.operating import counted, done, for_people
from sluiceway.cli.options import common
from sluiceway.control import orders


@common
@click.command()
@click.argument("words", nargs=-1, metavar="[FLOW] [now]")
def command(words: tuple[str, ...], as_json: bool) -> None:
    """Suspend background runs, or only those of FLOW, until `flow init`.

    Their present steps finish first, unless you say `now`.
    """
    now = words[-1:] == ("now",)
    if len(flows := words[:-1] if now else words) > 1:
        raise click.UsageError("name at most one flow.")

    def on_wait() -> None:
        console.tell("waiting for the present steps to finish. To cut them short: flow shutdown now")

    runs = orders.shutdown(for_people(), *flows, now=now, on_wait=on_wait)
    done(as_json, f"suspended {counted(runs)}" + (". To go on: flow init" if runs else ""), suspended=runs)
