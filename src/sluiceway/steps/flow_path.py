"""The folders in which flows are looked up by name."""

import os
from collections.abc import Mapping
from pathlib import Path

_DEFAULTS = ("~/flows", "~/.flow/flows", "flows")


def flow_folders(env: Mapping[str, str], cwd: Path) -> list[Path]:
    """Those of `FLOW_PATH`, or else the defaults, in the order of search. They need not exist."""
    home = Path(env.get("HOME") or Path.home())
    written = list(filter(None, env.get("FLOW_PATH", "").split(os.pathsep))) or _DEFAULTS
    folders = (home / name[2:] if name.partition("/")[0] == "~" else cwd / name for name in written)
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
