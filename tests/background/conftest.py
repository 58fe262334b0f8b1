from contextlib import suppress

import psutil
import pytest

from sluiceway.store.runs import open_store
from support.model_server import ModelServer
from support.project import eventually


class Runs:
    """A quick look at a project's store, and at the processes behind its background runs."""

    def __init__(self, project):
        self.project, self.store = project, open_store(project.home)

    def __getitem__(self, run):
        return self.store.summary(run)

    def reach(self, run, phase):
        eventually(lambda: (found := self.store.get(run)) and found.phase == phase and not self.store.owned(run))

    def processes(self, *modules):
        """Those of this project that run `timers`, `attend` or `delegation`."""
        wanted = {f"sluiceway.control.{module}" for module in modules}
        found = []
        for process in self.project.processes():
            with suppress(psutil.NoSuchProcess):
                found += [process] if wanted & set(process.cmdline()) else []
        return found

    def kill(self, *modules):
        for process in self.processes(*modules):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def runs(project):
    runs = Runs(project)
    yield runs
    runs.store.close()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
