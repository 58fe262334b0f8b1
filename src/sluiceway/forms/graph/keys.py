"""A task's key: its definition, fixed when the run starts, and its inputs, known when its turn comes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sluiceway.forms.graph.progress import say
from sluiceway.kernel.digest import digest
from sluiceway.kernel.history import History
lazy from sluiceway.forms.graph import files
lazy from sluiceway.forms.graph.wiring import Task
lazy from sluiceway.forms.python.fingerprint import Fingerprints

STEP_KEY_VERSION = "v2"


class Definitions:
    """Each task's definition. `opaque` has the reason for each task whose code or data could not be read."""

    def __init__(self, tasks: Iterable[Task], history: History, prefix: str = "") -> None:
        tasks = list(tasks)
        prints = Fingerprints(tasks)
        self.of: dict[str, str] = {}
        self.opaque: dict[str, str] = {}
        self.imports: dict[str, list[str]] = {}
        """The modules that each task imports only when it runs."""
        self.shared: set[str] = set()
        """The tasks that another one's result would fit, and that therefore take only their own."""
        for task in tasks:
            parts = (task.fn, task.when, task.validate, task.retry_until, task.version, task.outputs or None)
            try:
                self.of[task.name], self.imports[task.name] = prints.with_imports((*parts, prints.package(task.fn)))
            except Exception as error:  # Reading a user's object can run its code, which can raise anything.
                self.of[task.name] = digest("opaque", task.name)
                self.opaque[task.name] = f"what it uses cannot be compared with last time ({error})"
        twins = self._twins(tasks)
        for task in tasks:
            log = history.steps.get(prefix + task.name)
            last = log.result.key.partition(".")[0] if log and log.result else None
            self._tell_apart(task.name, task.name in twins, last)

    def _twins(self, tasks: Sequence[Task]) -> set[str]:
        """The tasks that have the same definition and dependencies as another."""
        alike = Counter(self.of.values())
        shapes = {
            task.name: (definition, frozenset([need.name for need in task.depends_on]))
            for task in tasks
            if alike[definition := self.of[task.name]] > 1
        }
        counts = Counter(shapes.values())
        return {name for name, shape in shapes.items() if counts[shape] > 1}

    def _tell_apart(self, name: str, twin: bool, last: str | None) -> None:
        """Twins get their names added. A task keeps the key that it has when it gains or loses a twin."""
        if last == self.of[name]:
            if twin:
                self.shared.add(name)
        elif twin or last:
            named = digest("twin", self.of[name], name)
            if twin or last == named:
                self.of[name] = named


def inputs_of(task: Task, needs: Sequence[object], journal_path: str | None = None) -> str:
    """A digest of what a task is given: something that stands for each dependency, and its input files as they are."""
    if not task.inputs:
        return digest("inputs", needs)

    for path in files.absent(task.inputs):
        say(f"warning  {task.name}: its input {path} does not exist. Check the path in inputs=.")
    return digest("inputs", needs, files.survey(task.inputs, journal_path))


def public(key: str) -> str:
    """A task's key as users see it. It comes after nothing but its inputs, so the last part is empty."""
    return f"{STEP_KEY_VERSION}:{key.replace('.', '')}"


def compute_step_key(task: Task, dep_keys: Iterable[str] | Mapping[str, str] = ()) -> str:
    """The key of a task as it is now, chained to the given keys. In a run, its dependencies' values count as well."""
    needs = sorted(dep_keys.items()) if isinstance(dep_keys, Mapping) else sorted(dep_keys)
    definitions = Definitions([task], History())
    if definitions.opaque:
        raise ValueError(f"task {task.name!r} has no key: {definitions.opaque[task.name]}")
    return public(definitions.of[task.name] + inputs_of(task, needs))
