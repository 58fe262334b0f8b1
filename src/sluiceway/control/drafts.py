"""From a run that has been asked for to what the store keeps of it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sluiceway.control.kept import Secrets
from sluiceway.forms.program import Program
from sluiceway.forms.project import read_config
from sluiceway.kernel.errors import Refusal
from sluiceway.kernel.records import Began
from sluiceway.kernel.values import Json, Unstorable, encode
from sluiceway.steps.site import Settings
from sluiceway.store.runs import Store
lazy from sluiceway.control.cluster.submitting import pack
lazy from sluiceway.control.workspace import branch_off

MAX_NESTING = 16


class Launch(NamedTuple):
    """A run that has been asked for. `args` are as `Program.bind` gave them."""

    program: Program
    args: Mapping[str, Any]
    cwd: Path
    settings: Settings = Settings()
    parent: int | None = None


class Draft(NamedTuple):
    """What `Store.create` takes. It is all JSON, and holds no secret."""

    flow: str
    form: str
    path: str
    cwd: str
    args: Json
    began: Began


def draw_up(
    store: Store, launch: Launch, env: Mapping[str, str], now: float, tell: Callable[[str], None], *, background: bool
) -> Draft:
    program, args, cwd, settings, parent = launch
    name = program.title(args)
    if parent is not None and len([*store.ancestors(store.summary(parent))]) >= MAX_NESTING:
        raise Refusal.of("nesting_too_deep", f"{name} would be more than {MAX_NESTING} runs deep. Does it call itself?")
    if settings.donor is not None:
        if (donor := store.get(settings.donor)) is None:
            raise Refusal.of("reuse_run_not_found", f"there is no run {settings.donor} to reuse. See `flow list`.")
        if (donor.flow, donor.form) != (name, program.form):
            raise Refusal.of("reuse_spec_mismatch", f"run {donor.id} is of the flow {donor.flow}, not of {name}.")
    secrets = Secrets(program.secrets, read_config(program.source), env)
    try:
        stored = encode(dict(args), secrets.seal)
    except Unstorable as error:
        raise Refusal.of("input_invalid", str(error).replace("result", "input", 1)) from None
    began = secrets.keep(program.source, settings._replace(worktree=False), now)
    if background and store.shared:
        began = pack(store, launch, began, secrets, env)
    elif settings.worktree:
        cwd, branch = branch_off(store, cwd, name)
        tell(f"working in {cwd}, on branch {branch}")
    return Draft(secrets.mask(name), program.form, str(program.source.path), str(cwd), stored, began)
