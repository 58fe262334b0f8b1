import click

from sluiceway.cli.operating import counted, done, for_people
from sluiceway.cli.options import common
from sluiceway.control import orders
from sluiceway.control.driver import driver


@common
@click.command()
def command(as_json: bool) -> None:
    """Replace the timer process, as after an upgrade, and then do what `flow init` does. Runners work on."""
    store = for_people()
    driver(store).shutdown()
    resumed = orders.start_up(store)
    done(as_json, f"restarted, and resumed {counted(resumed)}" if resumed else "restarted", resumed=resumed)
