"""The user's own functions, as steps and as gates."""

import dis
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, GeneratorType
from typing import Any

from sluiceway.forms.code.captures import Captures
from sluiceway.forms.code.failures import describe
from sluiceway.forms.python import syntax
from sluiceway.forms.python.fingerprint import Fingerprints
from sluiceway.forms.python.project import Project
from sluiceway.forms.python.signatures import layers
from sluiceway.forms.python.tracebacks import user_traceback
from sluiceway.kernel.attempt import Attempt
from sluiceway.kernel.digest import digest
from sluiceway.kernel.errors import StepTimeout
from sluiceway.kernel.records import Output
from sluiceway.kernel.step import Step
from sluiceway.kernel.values import Json, Unstorable, decode, encode
from sluiceway.steps.frame import Frame
from sluiceway.steps.gates import Check, Judgement
lazy from sluiceway.forms.code.execution import Execution

_UNSTORED = "fingerprint"


class Prints:
    """Fingerprints, each taken when its object is first seen: a replay skips the steps that would change the object."""

    def __init__(self, body: Callable[..., object]) -> None:
        self._body = layers(body)[-1]
        self._prints = Fingerprints([body])
        self._project = Project([self._body.__module__.partition(".")[0]])
        self.captures = Captures(self._project, self._afresh)
        self._known: dict[int, tuple[str, object]] = {}
        self._captures: dict[FunctionType, Mapping[str, object]] = {}

    def of(self, thing: object) -> str:
        if (known := self._known.get(id(thing))) is None:
            known = self._known[id(thing)] = self._take(thing), thing  # Held, to keep its id.
        if type(thing) is FunctionType and thing.__closure__ and (rebound := self._rebound(thing)):
            return digest("rebound", known[0], rebound)
        return known[0]

    def is_ours(self, file: str) -> bool:
        return file == self._body.__code__.co_filename or self._project.owns(None, file)

    def _afresh(self, things: Sequence[object]) -> str:
        try:
            return Fingerprints([self._body]).of(things)
        except Exception:
            return "unreadable"

    def _rebound(self, fn: FunctionType) -> list[Json]:
        """The variables of a function, and of those that it captures, that have been given other values since."""
        functions, found = [fn], []
        for each in functions:
            captured = _captured(each)
            before = self._captures.setdefault(each, captured)
            for name, value in captured.items():
                if type(value) is FunctionType and value not in functions:
                    functions.append(value)
                if value is not (old := before.get(name)) and (new := self._take(value)) != self._take(old):
                    found.append([name, new])
        return found

    def _take(self, thing: object) -> str:
        try:
            return self._prints.of([thing])
        except Exception:
            # It holds something that cannot be looked into, such as a generator. What is left is its own text.
            code = getattr(layers(thing)[-1], "__code__", None)
            return syntax.read(code).text if code else type(thing).__qualname__

    def of_argument(self, value: object, unstored: list[object]) -> Json:
        """A value that cannot be stored is added to `unstored`."""
        try:
            return encode(value)
        except Unstorable:
            if type(value) is GeneratorType:
                problem = "a resume could not tell whether a generator gives the same items"
                raise TypeError(f"{problem}. Give the step a list.") from None
            unstored.append(value)
            return {"$": _UNSTORED, "v": self.of(value)}


def _captured(fn: FunctionType) -> dict[str, object]:
    """The variables around a function that it does not set itself."""
    found, own = {}, _assigned(fn.__code__)
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            if name not in own:
                found[name] = cell.cell_contents
    return found


@lru_cache(maxsize=1024)
def _assigned(code: CodeType) -> frozenset[str]:
    return frozenset(it.argval for it in dis.get_instructions(code) if it.opname == "STORE_DEREF")


def label_of(fn: object, anonymous: str = "step") -> str:
    inner = fn if type(fn) is FunctionType and not fn.__dict__ else layers(fn)[-1]
    name = getattr(inner, "__name__", None) or type(fn).__name__
    return anonymous if name == "<lambda>" else str(name)


def function_step(
    execution: Execution, fn: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object], frame: Frame
) -> Step:
    """The function gets copies of what can be stored. A change to the flow's own would be missed by a replay."""
    prints = execution.prints
    unstored: list[object] = []
    placed, named = [], {}
    for value in args:
        placed.append(prints.of_argument(value, unstored))
    for name in sorted(kwargs) if kwargs else ():
        named[name] = prints.of_argument(kwargs[name], unstored)
    act = partial(_call, execution, fn, args, placed, kwargs, named)
    step = frame.step(execution.site, "python", act, prints.of(fn), [placed, named, "keywords"] if named else placed)
    held = prints.captures.held_by(fn, unstored)
    return prints.captures.guard(step, [fn, *unstored], held) if held else step


def _call(
    execution: Execution, fn: Callable[..., object], args: Sequence[object], placed: Sequence[Json],
    kwargs: Mapping[str, object], named: Mapping[str, Json], attempt: Attempt,
) -> object:  # fmt: skip
    call = partial(
        fn, *map(_copy, args, placed, strict=True), **{name: _copy(it, named[name]) for name, it in kwargs.items()}
    )
    try:
        return _finish(execution, attempt.call(call), attempt.step.timeout)
    except StepTimeout:
        raise
    except Exception as error:
        attempt.facts["raised"] = describe(error)
        attempt.run.output(Output(attempt.step.id, attempt.number, "stderr", attempt.run.mask(user_traceback(error))))
        raise


def _copy(value: object, data: Json) -> object:
    return value if type(data) is dict and data.get("$") == _UNSTORED else decode(data)


def callable_gate(execution: Execution, fn: Callable[[Any], object], why: str, convert: Callable[[Any], Any]) -> Check:
    name = label_of(fn, "")

    def judge(attempt: Attempt, value: Any) -> Judgement:
        try:
            said = _finish(execution, fn(convert(value)), None)
        except Exception as error:
            return False, _sentence(why or name, f"{type(error).__name__}: {error}".removesuffix(": "))
        if isinstance(said, tuple) and len(said) == 2 and isinstance(said[1], str):
            return bool(said[0]), _sentence(why or name, said[1])
        return bool(said), why or f"{name or 'it'} returned {said!r:.200}"

    return Check("predicate", execution.prints.of(fn), judge)


def _sentence(why: str, evidence: str) -> str:
    return f"{why}: {evidence}" if why and evidence else why or evidence


def _finish(execution: Execution, value: object, timeout: float | None) -> object:
    return execution.loop.finish(value, timeout) if isinstance(value, Awaitable) else value
