import click

from sluiceway.cli.operating import counted, done, for_people
from sluiceway.cli.options import common
from sluiceway.control import orders


@common
@click.command()
def command(as_json: bool) -> None:
    """Bring background runs back after `flow shutdown` or a reboot."""
    store = for_people()
    resumed = orders.start_up(store)
    done(as_json, f"resumed {counted(resumed)}" if resumed else f"the store {store.home} is ready", resumed=resumed)
