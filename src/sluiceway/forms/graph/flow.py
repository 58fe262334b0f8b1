"""A graph, and the results of its latest run."""

import os
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, overload

from sluiceway.forms.graph import progress
from sluiceway.forms.graph.execution import Execution, Settled
from sluiceway.forms.graph.results import StepResult, StepState, explain, table
from sluiceway.forms.graph.tasks import TaskDef
from sluiceway.forms.graph.wiring import Graph, Task, not_a_task, wire
from sluiceway.kernel.errors import StoreError
from sluiceway.kernel.history import History
from sluiceway.kernel.run import Run
lazy from sluiceway.forms.graph.journaling import hold
lazy from sluiceway.store.jsonl import read_records

type Host = Callable[[Flow, Graph, Mapping[str, Settled] | None], AbstractContextManager[Execution]]
"""Gives a flow somewhere to run, given the results that it keeps, or None if it starts afresh."""


@contextmanager
def standalone(flow: Flow, graph: Graph, kept: Mapping[str, Settled] | None) -> Iterator[Execution]:
    kept = kept or {}
    if flow.journal_path is None:
        yield Execution(graph, Run(observer=progress.report), kept, keyed=False)
        return

    with hold(flow.journal_path) as journal:
        execution = Execution(
            graph, Run(journal, observer=progress.report), kept, keyed=True, journal_path=flow.journal_path
        )
        yield execution
    progress.report_replayed(settled.result for name, settled in execution.settled.items() if name not in kept)


host: ContextVar[Host | None] = ContextVar("where flows run", default=None)
"""`flow run` sets this, so that a script's own call of `run()` goes into a stored run."""
thread_hosts: list[Host] = [standalone]
"""The last of these serves the threads that a script starts, which do not inherit `host`."""


class Flow:
    """The given tasks, all that they depend on, and the detached tasks that hang from those.

    With `fail_fast`, no more main tasks start after a failure. With `journal_path`, a task that has finished in any
    process is replayed for as long as it is unchanged.
    """

    def __init__(
        self,
        *terminals: Task,
        max_workers: int = 5,
        fail_fast: bool = True,
        journal_path: str | os.PathLike[str] | None = None,
    ) -> None:
        if not terminals:
            raise ValueError("a Flow needs at least one terminal task. Write Flow(last_task).")
        for terminal in terminals:
            if not isinstance(terminal, TaskDef):
                raise ValueError(f"Flow() takes tasks, and was given {not_a_task(terminal)}.")
        if not isinstance(max_workers, int) or max_workers < 1:
            raise ValueError(f"max_workers must be a whole number, 1 or more, not {max_workers!r}.")
        self.terminals = list(terminals)
        self.max_workers = max_workers
        self.fail_fast = fail_fast
        self.journal_path = os.path.expanduser(journal_path) if journal_path else None
        self.results: dict[str, StepResult] = {}
        self._graph: Graph = {}
        self._settled: dict[str, Settled] = {}
        self._complete = False

    def run(self) -> dict[str, StepResult]:
        """Run from the start, and return `results`. A task's failure is in its result, and is not raised."""
        return self._drive(wire(self.terminals), None, [])

    def resume(self) -> dict[str, StepResult]:
        """Keep what succeeded and run the rest, along with whatever comes after an `override`."""
        graph = wire(self.terminals)
        relied_on: set[str] = set()  # A branch that was skipped stays so once the task that rejoins it has succeeded.
        for name, task in reversed(graph.items()):
            if name in relied_on or (task.allow_skipped and self._succeeded(name)):
                relied_on.update(need.name for need in task.depends_on)
        kept: dict[str, Settled] = {}
        planted: list[StepResult] = []
        for name, task in graph.items():
            settled = self._settled.get(name)
            if settled is None or settled.result is not self.results.get(name):
                if self._succeeded(name):
                    planted.append(self.results[name])
            elif settled.planted or (
                (self._succeeded(name) or (name in relied_on and not settled.blocked))
                and all(need.name in kept for need in task.depends_on)
            ):
                kept[name] = settled
        return self._drive(graph, kept, planted)

    def override[T](self, task: TaskDef[T], value: T) -> None:
        """Plant a task's result, for `resume()` to go on from."""
        if (name := _name(task)) not in self._graph and name not in wire(self.terminals):
            raise ValueError(f"task {name!r} is not part of this flow, so it has no result to override.")
        self.results[name] = StepResult(name, StepState.SUCCEEDED, value)

    def plan(self) -> dict[str, str]:
        """The tasks that `run()` would not replay, each with the reason. It runs nothing and writes nothing."""
        graph = wire(self.terminals)
        if self.journal_path is None:
            return dict.fromkeys(graph, "there is no journal")

        try:
            history = History(read_records(self.journal_path))
        except StoreError as error:
            raise OSError(str(error)) from error.__cause__
        return Execution(
            graph, Run(history=history, dry=True), {}, keyed=True, journal_path=self.journal_path
        ).forecast()

    @overload
    def value[T](self, task: TaskDef[Coroutine[Any, Any, T]]) -> T: ...
    @overload
    def value[T](self, task: TaskDef[T]) -> T: ...
    def value(self, task: Task) -> Any:
        """What a task returned. Raises KeyError if it has no result, and RuntimeError if it did not succeed."""
        if (result := self.results.get(name := _name(task))) is None:
            raise KeyError(f"task {name!r} has no result: {'it is not in this flow' if self.results else 'call run()'}")
        if result.state is not StepState.SUCCEEDED:
            raise RuntimeError(
                f"task {name!r} did not succeed ({result.state.value}): {explain(result)}"
            ) from result.error
        return result.value

    @property
    def ok(self) -> bool:
        """Whether the latest run came to its end with no main task failing. To be skipped is not to fail."""
        return self._complete and all(self._graph[name].detached for name in self._failures())

    @property
    def detached_failures(self) -> list[StepResult]:
        return [self.results[name] for name in self._failures() if self._graph[name].detached]

    def summary(self) -> str:
        """The results as a text table."""
        return table(self.results.values(), {name for name, task in self._graph.items() if task.detached})

    def _failures(self) -> list[str]:
        return [name for name in self._graph if name in self.results and self.results[name].state is StepState.FAILED]

    def _succeeded(self, name: str) -> bool:
        return name in self.results and self.results[name].state is StepState.SUCCEEDED

    def _drive(self, graph: Graph, kept: dict[str, Settled] | None, planted: list[StepResult]) -> dict[str, StepResult]:
        with (host.get() or thread_hosts[-1])(self, graph, kept) as execution:
            self._graph, self._settled, self._complete = graph, execution.settled, False
            outer = host.set(standalone)  # A flow inside a task is that task's own business.
            try:
                for result in planted:
                    execution.plant(result)
                execution.drive(self.max_workers, self.fail_fast)
                self._complete = True
            finally:
                host.reset(outer)
                self.results = {name: self._result(name) for name in graph}
        return self.results

    def _result(self, name: str) -> StepResult:
        settled = self._settled.get(name)
        return settled.result if settled else StepResult(name, StepState.SKIPPED, reason="the run stopped before it")

    def _fingerprinted(self) -> object:
        """What counts when a task's code reaches this flow."""
        return self.terminals


def _name(task: Task) -> str:
    if not isinstance(task, TaskDef):
        raise ValueError(f"expected a task, and was given {not_a_task(task)}.")
    return task.name
