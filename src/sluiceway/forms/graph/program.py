"""A task graph script as a stored run.

The script runs once, as Python would run it, and each of its own calls of `run()` or `resume()` goes into the run. If
it makes none, the Flow at its top level is run for it.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any

from sluiceway.forms.graph import printing
from sluiceway.forms.graph.execution import KIND, Execution, Settled
from sluiceway.forms.graph.flow import Flow, Host, host, thread_hosts
from sluiceway.forms.graph.journaling import hold
from sluiceway.forms.graph.results import StepState, explain
from sluiceway.forms.graph.tasks import TaskDef
from sluiceway.forms.graph.wiring import Graph
from sluiceway.forms.program import Ending, Outline, Program, Source
from sluiceway.forms.python import module
from sluiceway.forms.python.tracebacks import user_traceback
from sluiceway.kernel.errors import Refusal, did_you_mean
from sluiceway.kernel.history import History
from sluiceway.kernel.journal import Journal
from sluiceway.kernel.records import Finished, Planned
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import Unstorable
from sluiceway.kernel.waiting import Parked
from sluiceway.store.jsonl import read_records
lazy from sluiceway.steps.site import Site

_NO_FLOW = "it has no flow. Add `flow = Flow(last_task)` at its top level, or write an `@flow async def`."


def load(source: Source) -> Program:
    if not re.search(r"\b(flowing|sluiceway|[Ff]low)\b", source.text):  # Any other script is not ours to run.
        raise Refusal.of("invalid_spec", _NO_FLOW, file=str(source.path))
    return GraphProgram(source)


class GraphProgram(Program):
    form = "graph"

    def __init__(self, source: Source) -> None:
        self.source = source
        self.name = source.entry or source.path.stem
        code = module.compiled(source)
        if "__doc__" in code.co_names[:2] and isinstance(docstring := code.co_consts[0], str):
            self.description = docstring.strip().partition("\n")[0]
        self._graph: Graph = {}

    def validate(self) -> None:
        """Run the script up to the point where it would start its first task."""

        def stop(flow: Flow, graph: Graph, kept: object) -> Any:
            self._graph = self._graph or graph
            raise SystemExit(1)  # This ends even a thread of the script quietly.

        try:
            with redirect_stdout(sys.stderr):
                self._execute(stop, {})
        except (Exception, SystemExit) as error:
            if not self._graph:
                raise module.refusal(self.source, error) from error

    def outline(self) -> Outline:
        if not self._graph:
            self.validate()
        edges = [(need.name, name, "") for name, task in self._graph.items() for need in task.depends_on]
        return Outline(dict.fromkeys(self._graph, KIND), edges)

    def drive(self, run: Run, site: Site, args: Mapping[str, Any]) -> Ending:
        stored = _StoredRun(run)
        printing.tap_streams()
        try:
            self._execute(stored.host, stored.prefixes)
        except (Exception, SystemExit) as error:
            if not stored.prefixes:
                raise module.refusal(self.source, error) from error
            if isinstance(error, SystemExit):
                return stored.ending(f"the script exited with {error.code!r}")
            return stored.ending(f"the script raised an error:\n{user_traceback(error).rstrip()}")
        return stored.ending()

    def _execute(self, hosting: Host, begun: Mapping[Flow, object]) -> None:
        """Run the script, and then the flow that it leaves unrun. `begun` grows as flows start."""
        source = self.source
        main, argv = sys.modules["__main__"], sys.argv
        code, script = module.prepare(source, module.importable_name(source) if source.entry else "__main__")
        sys.argv, outer = [str(source.path)], host.set(hosting)
        thread_hosts.append(hosting)
        try:
            try:
                exec(code, vars(script))
            except SystemExit as stop:
                if stop.code:
                    raise
            if (source.entry or not begun) and (flow := self._choose(vars(script))) not in begun:
                flow.run()
        finally:
            thread_hosts.remove(hosting)
            host.reset(outer)
            sys.modules["__main__"], sys.argv = main, argv

    def _choose(self, names: Mapping[str, Any]) -> Flow:
        flows = {name: it for name, it in names.items() if isinstance(it, Flow)}
        if entry := self.source.entry:
            choices = flows | {name: Flow(it) for name, it in names.items() if isinstance(it, TaskDef)}
            if entry in choices:
                return choices[entry]
            problem = f"it has no flow or task named `{entry}`.{did_you_mean(entry, choices)}"
        elif len(set(flows.values())) == 1:
            return next(iter(flows.values()))
        elif flows:
            example = f"{self.source.path.name}:{next(iter(flows))}"
            problem = f"it has several flows ({', '.join(flows)}) and runs none. Pick one: flow run {example}"
        else:
            problem = _NO_FLOW
        raise Refusal.of("invalid_spec", problem, file=str(self.source.path))


class _StoredRun:
    """The first `run()` names its steps after its tasks. Those of later ones are `2/name`, `3/name` and so on."""

    def __init__(self, run: Run) -> None:
        self.prefixes: dict[Flow, str] = {}
        self._run = run
        self._count = 0

    @contextmanager
    def host(self, flow: Flow, graph: Graph, kept: Mapping[str, Settled] | None) -> Iterator[Execution]:
        run = self._run
        with ExitStack() as stack:
            path = flow.journal_path
            journal = stack.enter_context(hold(path)) if path and not run.dry else None
            if kept is None or flow not in self.prefixes:
                self._count += 1
                self.prefixes[flow] = f"{self._count}/" if self._count > 1 else ""
            prefix, kept, share = self.prefixes[flow], kept or {}, None
            todo = [task for name, task in graph.items() if name not in kept]
            run.record(Planned([(prefix + t.name, KIND, [prefix + n.name for n in t.depends_on]) for t in todo]))
            if path:  # The script's own journal is read and written as it is under `python`.
                known = History(journal.read() if journal else read_records(path)).by_key
                run.history.by_key |= known
                share = partial(_share, journal, known, prefix) if journal else None
            execution = Execution(
                graph, run, kept, keyed=True, journal_path=path, prefix=prefix, watch=printing.logged, on_result=share
            )
            if run.dry:
                execution.forecast()
                raise Parked  # What the script does after its `run()` must not be done in a dry run.
            yield execution

    def ending(self, trouble: str = "") -> Ending:
        for flow, prefix in self.prefixes.items():
            if not flow.ok:
                failed = [it for it in flow.results.values() if it.state is StepState.FAILED]
                detail = "; ".join(f"task {prefix}{it.name} failed: {explain(it)}" for it in failed[:3])
                return Ending("step_failed", detail=detail or "the script cut its flow short")
        if trouble:
            return Ending("step_failed", detail=trouble, kind="script_failed")
        last = next(reversed(self.prefixes))
        values = {task.name: last.results[task.name].value for task in last.terminals}
        value = values if len(values) > 1 else next(iter(values.values()))
        try:
            self._run.dump(value)
        except Unstorable:
            value = None
        return Ending("success", value)


def _share(journal: Journal, known: Mapping[str, Finished], prefix: str, result: Finished) -> None:
    if result.status == "succeeded" and result.key and getattr(known.get(result.key), "stamp", "") != result.stamp:
        journal.append([result._replace(step=result.step.removeprefix(prefix))], sync=True)
