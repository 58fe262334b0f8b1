"""Drives background runs on a cluster's workers, by way of Temporal.

As on one machine, all that is ever said is "look again". What is written to the store first is what counts, so a wake
that is repeated does no harm, and one that is lost is made up for by the workers' rounds.
"""

from __future__ import annotations

import asyncio
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TypeVar

from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.steps.extras import how_to_install
from sluiceway.store.runs import Store, Summary
from sluiceway.store.shared import LOAN, SharedStore

try:
    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
    from temporalio.client import Client
    from temporalio.common import WorkflowIDConflictPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError
except ImportError:
    raise Refusal.of("cluster_misconfigured", f"a cluster needs more packages. {how_to_install('cluster')}") from None

T = TypeVar("T")

CALL_SECONDS = 5.0
ROUNDS = "@rounds"
"""Every worker takes from this queue too, with a slot that no run can take up."""


class Unreachable(Refusal):
    """Temporal cannot be reached, or will not have us."""


class Temporal:
    def __init__(self, store: Store) -> None:
        assert isinstance(store, SharedStore)
        self.store = store

    def start(self, run: int, env: Mapping[str, str]) -> None:
        """The run gets its worker's environment, and nothing of `env`."""
        self.wake(run)

    def wake(self, run: int) -> None:
        if (summary := self.store.get(run)) and summary.background:
            self._tell(lambda: self.summon(summary))

    def schedule(self, schedule: int, env: Mapping[str, str]) -> None:
        self._tell(lambda: self.begin_rounds(wake=True))

    def revive(self) -> None:
        """Whoever waits for a run calls this again and again. On a worker, it frees a slot for that run."""
        if loan := os.environ.get(LOAN):
            with suppress(OSError):
                Path(loan).touch()

    def shutdown(self) -> None:
        """Workers are stopped by whoever started them."""

    def task_queue(self, queue: str) -> str:
        """Several stores can share a namespace."""
        return f"sluiceway/{self.store.db.uid}/{queue}"

    def summon(self, run: Summary, *, wake: bool = True) -> None:
        """See that a run has a workflow. Unless we `wake` it, one that it has already is left as it is."""
        queue = self.store.luggage(run.id, "queue").decode()
        self._begin("run", [run.id], f"sluiceway/{self.store.db.uid}/{run.id}", self.task_queue(queue), wake)

    def begin_rounds(self, *, wake: bool = False) -> None:
        name = self.task_queue(ROUNDS)
        self._begin("rounds", [], name, name, wake)

    def has_workers(self, queue: str) -> bool:
        """Whether one has been heard from in the last few minutes."""
        asked, kind = TaskQueue(name=self.task_queue(queue)), TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW

        async def describe(client: Client) -> bool:
            request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=asked, task_queue_type=kind)
            return bool((await client.workflow_service.describe_task_queue(request)).pollers)

        return call(describe)

    def _begin(self, workflow: str, args: list[int], name: str, queue: str, wake: bool) -> None:
        call(
            lambda client: client.start_workflow(
                workflow, args=args, id=name, task_queue=queue, start_signal="wake" if wake else None,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=CALL_SECONDS),
            )
        )  # fmt: skip

    def _tell(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Unreachable as error:
            message = f"{error.diagnostics[0].message} This is recorded, and takes effect when Temporal is back."
            with suppress(OSError):
                print(Diagnostic("temporal_unreachable", message, "warning"), file=sys.stderr)


def queue_of(env: Mapping[str, str]) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", queue := env.get("FLOW_QUEUE") or "default", re.ASCII):
        message = f"`{queue}` cannot name a queue. Use up to 100 letters, digits, dots, dashes and underscores."
        raise Refusal.of("cluster_misconfigured", message)
    return queue


async def connect() -> Client:
    """By Temporal's own settings for the namespace, TLS and an API key."""
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise Refusal.of("cluster_misconfigured", f"the TEMPORAL_ settings cannot be used: {error}") from None
    settings["target_host"] = os.environ["FLOW_TEMPORAL_ADDRESS"].strip()
    return await Client.connect(**settings)


async def promptly(work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, CALL_SECONDS)
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        causes = re.findall(r'message: "([^"]+)"', str(error)) or [str(error) or "it does not answer"]
        advice = "Check FLOW_TEMPORAL_ADDRESS (host:port) and the TEMPORAL_ settings"
        message = f"cannot use Temporal at {os.environ['FLOW_TEMPORAL_ADDRESS']}: {causes[-1].rstrip('.')}. {advice}."
        raise Unreachable.of("temporal_unreachable", message) from None


_clients: list[Client] = []


def call(work: Callable[[Client], Awaitable[T]]) -> T:
    """Make a call from any thread. A process has one connection."""

    async def connected() -> T:
        if not _clients:
            _clients.append(await connect())
        return await work(_clients[0])

    return asyncio.run_coroutine_threadsafe(promptly(connected()), _loop()).result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
