"""What a step of any kind is given: its place in the flow, its gates and its limits."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.step import Lineage, Retry, Step, Verdict
from sluiceway.kernel.tuples import NamedTuple
from sluiceway.kernel.values import Json, plain
from sluiceway.steps.gates import Case, Check, Gate
from sluiceway.steps.results import Result
from sluiceway.steps.site import Site
lazy from sluiceway.steps.services.step import Recaller


class Frame(NamedTuple):
    """`attempts` is `maxIterations`, `transport` is `transportRetries`, and `bound` is the step's `input`.

    `memory` gives the notes that the step is to be shown, the same on every attempt.
    """

    id: str
    after: Lineage = Lineage()
    needs: Sequence[str] = ()
    gates: Sequence[Gate | Check] = ()
    attempts: int = 1
    transport: int = 1
    timeout: float | None = None
    once: bool = False
    secrets: Sequence[str] = ()
    bound: Mapping[str, Json] | None = None
    memory: Recaller | None = None
    replays_failure: bool = False

    def step(
        self,
        site: Site,
        kind: str,
        action: Callable[[Attempt], Any],
        definition: Json,
        inputs: Json = None,
        *,
        cwd: Path | None = None,
        **traits: Any,
    ) -> Step:
        """Make the kernel's step. `definition` and `inputs` are all that decides what `action` does.

        Gates run their commands in `cwd`. `traits` are further fields of `Step`.
        """
        if self.memory:
            inputs = [inputs, self.memory.identity]
        gates: Sequence[partial[Verdict | None]] = ()
        if type(definition) is str and not self.gates:
            defined = _ungated(kind, definition)
        else:
            defined = digest(kind, definition, [gate.identity for gate in self.gates])
            gates = [partial(self._judge, site, cwd or site.cwd, gate) for gate in self.gates]
        step = Step(
            self.id,
            kind,
            action,
            defined,
            "" if inputs is None and self.bound is None else digest("inputs", inputs, self.bound),
            self.after,
            self.needs,
            gates=gates,
            retry=_retry(self.attempts, self.transport),
            timeout=self.timeout,
            once=self.once,
            replays_failure=self.replays_failure,
            **traits,
        )
        return site.watch.step(step) if site.watch else step

    def _judge(self, site: Site, cwd: Path, gate: Gate | Check, attempt: Attempt, value: Any) -> Verdict | None:
        if isinstance(gate, Check):
            return Verdict(gate.type, *found) if (found := gate.judge(attempt, value)) else None
        # Gates see what is stored, so their evidence cannot hold part of a secret.
        result = Result(attempt.step.kind, plain(attempt.run.dump(value)))
        return Verdict(gate.type, *gate.verdict(Case(site, attempt, result, cwd, self.bound or {})))


@lru_cache(maxsize=256)
def _ungated(kind: str, definition: str) -> str:
    """A loop makes the same step thousands of times."""
    return digest(kind, definition, [])


@cache
def _retry(attempts: int, transport: int) -> Retry:
    return Retry(attempts, transport, jitter=0.2)
