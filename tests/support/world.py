"""Work for the steps of code flows that run in the test's process: it can be counted, broken and put in order."""

import threading
from contextlib import closing

from sluiceway.store.runs import open_store
from support.project import eventually


class World:
    """Work that is in `order` waits until the step named as the one before it has a result in the journal."""

    def __init__(self):
        self.log, self.broken, self.order = [], set(), []

    def ran(self):
        """The work done since this was last asked, sorted."""
        log, self.log = self.log, []
        return sorted(log)


def work(label, *inputs):
    world = threading.main_thread().world  # Where no fingerprint looks, so that changing it edits no step.
    if label in world.order[1:]:
        eventually(lambda: finished(world.order[world.order.index(label) - 1]))
    world.log.append(label)
    if label in world.broken:
        raise ValueError(f"{label} broke")
    return label.upper()


def step(f, label, *inputs, **options):
    return f.step(work, label, *inputs, name=label, **options)


def history(run=1):
    with closing(open_store()) as store:
        return store.history(run)


def finished(label):
    logs = (log for log in history().steps.values() if log.id.rpartition("/")[2] == label)
    return any(log.result and not log.directive for log in logs)
