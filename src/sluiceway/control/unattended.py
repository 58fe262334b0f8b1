"""Whether a flow may start by itself, on an event or a schedule, with nobody there to have read it.

Otherwise an agent could leave its sandbox by writing a flow file, and waiting for the next event or slot.
"""

from pathlib import Path

from sluiceway.control import approval, trust
from sluiceway.control.kept import Secrets, kept_settings, unseal
from sluiceway.control.runner import Runner
from sluiceway.forms.program import Source
from sluiceway.forms.project import read_config
from sluiceway.kernel.records import Began
from sluiceway.steps.site import Settings

_RUNS_SEARCHED = 20


def objection(runner: Runner, file: Path, source: Source, cwd: Path) -> str | None:
    """Why a person must approve the run, if one must. `file` is as it was named, which may be a link."""
    files = filter(None, dict.fromkeys([file, source.path, source.config_path]))
    suspect = next((it for it in files if trust.agent_could_write(runner.store, it, runner.env, cwd)), None)
    return f"an agent could have written {suspect}" if suspect and not _has_run(runner, source) else None


def _has_run(runner: Runner, source: Source) -> bool:
    """Whether this very text has been run with the user's full rights: a person started it, or approved it."""
    store, env = runner.store, runner.env
    now = Secrets((), read_config(source), env).keep(source, Settings(), 0)

    def texts(began: Began) -> list[str]:
        return [unseal(text or "", env) for text in (began.source, began.settings["config"])]

    for run in store.select("path = ?", (str(source.path),), limit=_RUNS_SEARCHED):
        history = store.recent(run.id)
        assert history.began
        if texts(history.began) == texts(now) and not (
            kept_settings(history.began).ceiling or approval.objection(history)
        ):
            return True
    return False
