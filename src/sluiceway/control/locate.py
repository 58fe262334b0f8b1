"""From what a user calls a flow to its source."""

from collections.abc import Mapping
from pathlib import Path

from sluiceway.forms.load import SUFFIXES, read_source
from sluiceway.forms.program import Source
from sluiceway.kernel.errors import Refusal
lazy from sluiceway.control import catalog


def locate(flow: str, env: Mapping[str, str], cwd: Path) -> Source:
    """`flow` is a file, `file.py:entry`, or a name in the catalog."""
    file, colon, entry = flow.rpartition(".py:")
    path = cwd / Path(f"{file}.py" if colon else flow).expanduser()
    if path.is_file():
        return read_source(path, entry if colon else None)

    if found := catalog.find(flow, env, cwd):
        return read_source(*found)
    if path.suffix in SUFFIXES or "/" in flow:
        raise Refusal.of("flow_not_found", f"there is no such file in {cwd}.", file=flow)
    raise Refusal.of("flow_not_found", f"`{flow}` is neither a file nor a flow in the catalog. See `flow catalog`.")
