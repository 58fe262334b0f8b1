"""A process's connection to Temporal. The SDK is slow to import, so load this only when there is a call to make."""

import asyncio
import os
import re
import threading
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import cache

from sluiceway.kernel.errors import Refusal
from sluiceway.steps.extras import how_to_install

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


CALL_SECONDS = 5.0

_clients: list[Client] = []


class Unreachable(Refusal):
    """Temporal cannot be reached, or will not have us."""


def begin(workflow: str, args: list[int], name: str, queue: str, *, wake: bool) -> None:
    """See that a workflow of this name is running. Unless we `wake` it, one that is already is left as it is."""
    call(
        lambda client: client.start_workflow(
            workflow, args=args, id=name, task_queue=queue, start_signal="wake" if wake else None,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING, task_timeout=timedelta(seconds=CALL_SECONDS),
        )
    )  # fmt: skip


def is_polled(queue: str) -> bool:
    """Whether a worker has been heard from in the last few minutes."""
    asked, kind = TaskQueue(name=queue), TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW

    async def describe(client: Client) -> bool:
        request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=asked, task_queue_type=kind)
        return bool((await client.workflow_service.describe_task_queue(request)).pollers)

    return call(describe)


async def connect() -> Client:
    """By Temporal's own settings for the namespace, TLS and an API key."""
    try:
        settings = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise Refusal.of("cluster_misconfigured", f"the TEMPORAL_ settings cannot be used: {error}") from None
    settings["target_host"] = os.environ["FLOW_TEMPORAL_ADDRESS"].strip()
    return await Client.connect(**settings)


async def promptly[T](work: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(work, CALL_SECONDS)
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        raise unreachable(error) from None


def unreachable(error: BaseException) -> Refusal:
    said = str(error.__cause__ or error)
    causes = re.findall(r'message: "([^"]+)"', said) or [said or "it does not answer"]
    advice = "Check FLOW_TEMPORAL_ADDRESS (host:port) and the TEMPORAL_ settings"
    message = f"cannot use Temporal at {os.environ['FLOW_TEMPORAL_ADDRESS']}: {causes[-1].rstrip('.')}. {advice}."
    return Unreachable.of("temporal_unreachable", message)


def call[T](work: Callable[[Client], Awaitable[T]]) -> T:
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
