from contextlib import suppress

import click

from sluiceway.cli import console
from sluiceway.cli.operating import for_people
from sluiceway.cli.options import common
lazy from sluiceway.views.markup import require_extra
lazy from sluiceway.web.server import serve


@common
@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="The default is any free one.")
def command(port: int, as_json: bool) -> None:
    """Serve a live page of all runs on this machine, and print its address.

    Whoever has the address can approve, resume and stop runs, so keep it to yourself.
    """
    store = for_people()
    require_extra("`flow ui`", "starlette", "uvicorn")

    def announce(address: str) -> None:
        if as_json:
            console.emit({"ok": True, "url": address})
        else:
            console.say(address)
            console.tell("Open that in a browser. Ctrl-C stops the page, and no run.")

    with suppress(KeyboardInterrupt):
        serve(store, port, announce)
