"""A tool that may load a flow runs the `flow` command, so that the flow's Python is always read afresh and can neither
disturb the protocol nor bring the server down. There is no tool that answers a question or loosens a limit.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from sluiceway.control import catalog as flows
from sluiceway.control import report
from sluiceway.kernel.errors import Refusal, StoreError
from sluiceway.steps.flow_path import flow_folders
from sluiceway.steps.results import as_text, readable, tail
from sluiceway.store.runs import open_store

Document = dict[str, Any]
Flow = Annotated[str, Field(min_length=1, description="A flow file's path, or a name from the catalog.")]
RunId = Annotated[int, Field(ge=1, lt=2**31, description="The id that `start` gave.")]

_LONGEST_OUTPUT = 4000
_LONGEST_VALUE = 20_000
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_INSTRUCTIONS = """\
Sluiceway runs flows: procedures whose order, proof, approval and budget the runner enforces. Look in `catalog` for \
one that fits before you write one (`flow skill` prints how), then `validate`, `start` and `wait`. A run's questions \
are for a person: pass on the question and its `flow answer` command, and do not answer it yourself."""

server = MCPServer("sluiceway", instructions=_INSTRUCTIONS, version=version("sluiceway"), log_level="WARNING")


@server.tool(annotations=_READS)
def catalog() -> Document:
    """List the flows that can be started by name, with their arguments, and the files that are broken."""
    with _refusing():
        return _legible(flows.read(flow_folders(os.environ, Path.cwd())).document(broken=True))


@server.tool()
async def validate(
    flow: Flow,
    ready: Annotated[bool, Field(description="Also check that this machine has the CLIs and secrets.")] = False,
) -> Document:
    """Check a flow, and give each fault with its line and fix. It spends nothing, but it imports a Python flow."""
    return await _flow("check" if ready else "validate", "--", flow)


@server.tool()
async def start(
    flow: Flow,
    args: Annotated[dict[str, Any] | None, Field(description="The flow's arguments, by name.")] = None,
    state: Annotated[str | None, Field(description="Only for a state machine with several start states.")] = None,
) -> Document:
    """Start a flow in the background, and give its run's id. The run outlives this server."""
    words = [flow, "--", state] if state else [flow]
    return await _flow("start", "--input", "-", "--", *words, stdin=json.dumps(args or {}))


@server.tool(annotations=_READS)
def show(
    id: RunId, last: Annotated[int, Field(ge=1, description="How many of the latest steps to give.")] = 50
) -> Document:
    """Show a run as it stands: its phase, verdict, value, steps, gates, open questions and cost."""
    with _refusing(), closing(open_store()) as store:
        shown = report.show(store, id)
    shown["steps"] = shown["steps"][-last:]
    for step in shown["steps"]:
        _cut(step, id, _LONGEST_OUTPUT, "output", "detail")
    return _legible(_cut(shown, id, _LONGEST_VALUE, "value", "args", "detail"))


@server.tool(annotations=_READS)
async def wait(
    id: RunId, seconds: Annotated[float, Field(ge=0, le=86400, description="Most clients give up after 60.")] = 50
) -> Document:
    """Wait until a run ends or needs a person. If a diagnostic says `wait_timeout`, it is still going: wait again."""
    return _cut(await _flow("wait", "--timeout", f"{seconds:.3f}s", str(id)), id, _LONGEST_VALUE, "value")


def _cut(document: Document, run: int, length: int, *keys: str) -> Document:
    """An agent's context has no room for all that a step can print."""
    for key in keys:
        if len(text := as_text(document[key])) > length:
            document[key] = f"(only the end: `flow show {run} --json` has it all)\n{tail(text, length=length)}"
    return document


def _legible(document: Document) -> Document:
    """The protocol cannot carry bytes that are not UTF-8."""
    return dict(json.loads(readable(as_text(document))))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (Refusal, StoreError, OSError) as error:
        raise ToolError(readable(str(error))) from None


async def _flow(command: str, *words: str, stdin: str = "{}") -> Document:
    """A run that failed and a file that is invalid are results. A request that is refused is an error."""
    if any("\0" in word for word in words):
        raise ToolError("a name cannot hold a NUL character.")
    argv = [sys.executable, "-P", "-m", "sluiceway", command, "--json", *words]
    done = await anyio.run_process(argv, input=stdin.encode(), check=False)
    try:
        document: Document = json.loads(done.stdout)
    except ValueError:
        document = {"runId": None}
    if document.get("runId", 0) is None:
        raise ToolError(tail(done.stderr.decode(errors="replace")) or f"`flow {command}` exited {done.returncode}.")
    return _legible(document)
