"""Who sees to it that background runs are driven."""

from collections.abc import Mapping
from typing import Protocol

from sluiceway.store.runs import Store
lazy from sluiceway.control.cluster.temporal import Temporal
lazy from sluiceway.control.local import Local


class Driver(Protocol):
    def start(self, run: int, env: Mapping[str, str]) -> None:
        """Take charge of a background run that has just been created or resumed.

        It is driven with `env`, unless it still has the environment that it began with.
        """

    def wake(self, run: int) -> None:
        """The run may have something to do, or be over. A run that is suspended, or waits for a person, stays so."""

    def schedule(self, schedule: int, env: Mapping[str, str]) -> None:
        """A schedule has been added, paused, resumed or removed. See that `firing.fire` is called when it is due."""

    def revive(self) -> None:
        """Bring back whatever fires timers and replaces dead runners, if any run needs that."""

    def shutdown(self) -> None:
        """Stop that, until the next `start`, `wake` or `revive`."""


def driver(store: Store) -> Driver:
    if store.shared:
        return Temporal(store)

    return Local(store)
