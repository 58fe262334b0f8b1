"""From terminals to a checked graph. Every mistake is a ValueError that shows the right call."""

from collections.abc import Callable, Sequence
from typing import Any

from sluiceway.forms.graph.tasks import TaskDef, registry
from sluiceway.forms.python.signatures import Signature, layers, signature
from sluiceway.kernel.errors import did_you_mean
lazy from sluiceway.kernel.cycles import find_cycle

type Task = TaskDef[Any]
type Graph = dict[str, Task]
"""Tasks by name, each after its dependencies."""

_NUMBER = (int, float)


def wire(terminals: Sequence[Task]) -> Graph:
    tasks = _ancestry(terminals)
    for candidate in _candidates():
        if candidate.depends_on and all(isinstance(need, TaskDef) and need in tasks for need in candidate.depends_on):
            tasks.setdefault(candidate)
    graph: Graph = {}
    for task in tasks:
        if graph.setdefault(task.name, task) is not task:
            raise ValueError(
                f'two different tasks are named {task.name!r}. Give each its own: task(..., name="{task.name}_2"). '
                "If you declared it again, as in a notebook, declare the tasks that depend on it again too."
            )
    for task in tasks:
        for need in task.depends_on:
            if need.detached and not task.detached:
                raise ValueError(
                    f"task {task.name!r} depends on {need.name!r}, which is detached and so runs after it. "
                    f"Remove detached=True from {need.name!r}, or add it to {task.name!r}."
                )
        _check_options(task)
        _check_parameters(task)
    return graph


def not_a_task(thing: object) -> str:
    """What was given in place of a task, and what to do about it."""
    if isinstance(thing, str):
        return f"the text {thing!r}. Give the task itself, with no quotes"
    if callable(thing):
        return f"the plain function {getattr(thing, '__name__', thing)}. Put @task above it, as the topmost decorator"
    if isinstance(thing, list | tuple | set):
        return f"a {type(thing).__name__}. Unpack it with *"
    return f"a {type(thing).__name__}. Give the task itself, without calling it"


def _ancestry(terminals: Sequence[Task]) -> dict[Task, None]:
    """The terminals and all that they depend on, dependencies first. A loop, since a chain can be very long."""
    done: dict[Task, None] = {}
    entered: set[Task] = set()
    stack = list(reversed(terminals))
    while stack:
        if (task := stack[-1]) in entered:
            done[stack.pop()] = None
            continue
        entered.add(task)
        for need in task.depends_on[::-1]:
            if not isinstance(need, TaskDef):
                raise ValueError(f"task {task.name!r}: depends_on takes tasks, and was given {not_a_task(need)}.")
            if need not in entered:
                stack.append(need)
            elif need not in done:
                cycle = " -> ".join(find_cycle({t.name: [it.name for it in t.depends_on] for t in entered}) or ())
                raise ValueError(f"Cycle detected: {cycle}. Remove one of these from depends_on to break the cycle.")
    return done


def _candidates() -> list[Task]:
    """The registry, less each task that a later `def` has replaced, as when a notebook cell is run again."""
    latest = {task.name: layers(task.fn)[-1] for task in registry}

    def replaced(old: Any, new: Any) -> bool:
        scope = getattr(old, "__globals__", {})
        same_place = scope is getattr(new, "__globals__", None)
        return same_place and old.__code__ is not new.__code__ and old.__qualname__ == new.__qualname__ in scope

    return [task for task in registry if not replaced(layers(task.fn)[-1], latest[task.name])]


def _check_options(task: Task) -> None:
    if type(task.name) is not str:
        raise ValueError(f"a task's name must be text. Write name={str(task.name)!r}.")
    for option in ("retry", "retry_backoff_base_ms", "retry_max_backoff_ms"):
        if not isinstance(value := getattr(task, option), _NUMBER) or not value >= 0:
            raise ValueError(f"task {task.name!r}: {option} must be a number, 0 or more, not {value!r}.")
    if (seconds := task.timeout_s) is not None and not (isinstance(seconds, _NUMBER) and seconds > 0):
        raise ValueError(f"task {task.name!r}: timeout_s must be seconds above 0, or None, not {seconds!r}.")


def _check_parameters(task: Task) -> None:
    takes = signature(task.fn)
    if takes.keywords is not None:
        for need in task.depends_on:
            if need.name not in takes.keywords:
                fed = _fed(task)
                fix = f"def {task.name}({', '.join(fed)})" if all(map(str.isidentifier, fed)) else "**kwargs"
                raise ValueError(
                    f"task {task.name!r} depends on {need.name!r}, but its function has no parameter of that name. "
                    f"Each value arrives as a keyword argument named after its task, so write {fix}."
                )
    _check_fed(task, "function", takes)
    if task.when is not None:
        _check_fed(task, "when=", _gate(task, "when", task.when))
    if task.validate is not None:
        _check_fed(task, "validate=", _gate(task, "validate", task.validate))
    if task.retry_until is not None:
        takes = _gate(task, "retry_until", task.retry_until)
        if len(takes.required) > 1 or not takes.positional:
            raise ValueError(
                f"task {task.name!r}: retry_until gets one argument, the task's value. "
                "Write retry_until=lambda value: ..."
            )


def _gate(task: Task, option: str, gate: Callable[..., object]) -> Signature:
    if not callable(gate):
        raise ValueError(f"task {task.name!r}: {option} takes a function, not {gate!r}. Write {option}=lambda ...: ...")
    return signature(gate)


def _fed(task: Task) -> list[str]:
    return [need.name for need in task.depends_on]


def _check_fed(task: Task, part: str, takes: Signature) -> None:
    fed = _fed(task) if takes.required else []
    for name in takes.required:
        if name not in fed:
            raise ValueError(
                f"task {task.name!r}: nothing feeds the parameter {name!r} of its {part}.{did_you_mean(name, fed)} "
                f"Write depends_on=[{', '.join([*fed, name])}], or give {name!r} a default."
            )
