import os
lazy import asyncio

import click

from sluiceway.cli import console
from sluiceway.cli.operating import for_people
from sluiceway.kernel.errors import Refusal
lazy from sluiceway.control.cluster.worker import serve
lazy from sluiceway.store.shared import SETTINGS, SharedStore


@click.command
@click.option("--queue", metavar="Q", help="Take the runs that were started with this FLOW_QUEUE (default).")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=8, metavar="N", help="Runs at once (8).")
def command(queue: str | None, concurrency: int) -> None:
    """Drive a cluster's runs on this machine, with this environment.

    On SIGTERM or Ctrl-C the running steps finish, and their runs go on at other workers.
    """
    if not isinstance(store := for_people(), SharedStore):
        raise Refusal.of("cluster_misconfigured", f"a worker needs {' and '.join(SETTINGS)}. Set both.")
    if queue:
        os.environ["FLOW_QUEUE"] = queue  # So its runs' children are on it too.

    from sluiceway.control.cluster import client  # noqa: F401  It explains a missing package.

    asyncio.run(serve(store, concurrency, console.tell))
