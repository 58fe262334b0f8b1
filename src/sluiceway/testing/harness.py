"""Runs flows in this process, in a folder, a store and an environment of the test's own."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from sluiceway.control import questions, report, resuming
from sluiceway.control.locate import locate
from sluiceway.control.outcome import outcome
from sluiceway.control.runner import Held, Launch, Runner
from sluiceway.forms.code.definition import Definition
from sluiceway.forms.load import load, read_source
from sluiceway.forms.program import Program
from sluiceway.kernel.errors import Interrupted, Refusal
from sluiceway.kernel.records import Marked, RunVerdict
from sluiceway.kernel.values import decode
from sluiceway.steps.site import Settings
from sluiceway.store.runs import Store
from sluiceway.testing import stand_ins
from sluiceway.testing.script import NO_ANSWER, Answer, Call, Files, Says, Script, ScriptError, spellings
lazy from sluiceway.control import orders
lazy from sluiceway.forms.code.program import CodeProgram

_PASSED_ON = ("LANG", "LC_ALL", "PYTHONPATH", "TMPDIR", "TZ", "VIRTUAL_ENV")
_GIT_CONFIG = "[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


class Step(NamedTuple):
    """A step as `flow show --json` has it."""

    id: str
    kind: str
    status: str
    reason: str | None
    attempts: int
    reused: bool
    output: Any
    gates: list[dict[str, Any]]
    detail: str
    artifacts: list[str]


class Result(NamedTuple):
    """`message` is what `flow run` would have said of anything but a success. `states` are those a machine entered."""

    id: int
    verdict: RunVerdict | None
    message: str
    value: Any
    exit_code: int
    steps: list[Step]
    states: list[str]
    questions: list[str]
    dollars: float
    waited: float
    """The seconds that the clock skipped."""

    @property
    def ok(self) -> bool:
        return self.verdict == "success"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<run {self.id}: {self.verdict}{self.message and chr(10)}{self.message}>"

    def step(self, name: str) -> Step:
        """The last step with this id or label."""
        for step in self.steps[::-1]:
            if name in spellings(step.id):
                return step
        raise KeyError(f"run {self.id} has no step `{name}`. It has: {', '.join(step.id for step in self.steps)}")


class Harness:
    """`folder` is an empty one for it to keep. Flows are looked for in `dir`, where they work, and then in `sources`.

    A run's environment is `env` alone, which has none of the user's keys.
    """

    def __init__(self, folder: str | os.PathLike[str], *sources: str | os.PathLike[str]) -> None:
        self._root = root = Path(folder).resolve()
        self.dir = root / "work"
        self.dir.mkdir(parents=True)
        stand_ins.write_files(root, {"home/.gitconfig": _GIT_CONFIG})
        self._folders = [self.dir, *(Path(source).resolve() for source in sources or ["."])]
        self.env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            "PATH": os.pathsep.join([str(root / "bin"), *os.get_exec_path()]),
            "HOME": str(root / "home"),
            "FLOW_HOME": str(root / "store"),
            "FLOW_PATH": os.pathsep.join(str(folder / "flows") for folder in self._folders),
        }
        self.store = Store(stand_ins.Unsynced(root / "store"), root / "store")
        self._script = Script()
        self.clock = stand_ins.TestClock(self._script, self._answer)
        self._programs: dict[str, stand_ins.Program] = {}
        self._definitions: dict[int, Program | None] = {}
        self._driving = 0
        self._put: set[tuple[int, str]] = set()
        self._asking = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Runs that steps began with `flow start` have processes of their own, which must not outlive the test."""
        if started := self.store.select("background = 1"):
            with self._surroundings():
                for run in started:
                    with suppress(Refusal):
                        orders.stop(self.store, run.id)
                orders.shutdown(self.store, now=True)
        self.store.close()
        # The next test may write modules with the same names.
        own = os.path.join(self.dir, "")
        sys.path[:] = [folder for folder in sys.path if not os.path.join(folder, "").startswith(own)]
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(own):
                del sys.modules[name]

    def agent(self, step: str, *replies: Any) -> None:
        """Script the turns of an agent step, or of a machine's state: each an answer, or a `Says` with files."""
        self._script.add("agent", step, replies or [Says()])

    def llm(self, step: str, *replies: Any) -> None:
        self._script.add("llm", step, replies)

    def human(self, step: str, *replies: Any) -> None:
        """Script answers: a bool, a choice, an `Answer` with a note, or `NO_ANSWER`."""
        self._script.add("human", step, replies)

    def service(self, verb: str, *replies: Any) -> None:
        """Script `slack.post`, `github.create_issue` or `mcp.SERVER.TOOL`. With no replies, any call succeeds."""
        self._script.add("service", stand_ins.verb_name(verb), replies or [self._receipt])

    def program(self, name: str, *replies: str | tuple[int, str]) -> None:
        """Put a program such as `gh` first on PATH. Each reply is what it prints, or an exit code and that."""
        if name not in self._programs:
            self._programs[name] = stand_ins.Program(self._root / "bin" / name)
        self._programs[name].add(replies)

    def calls(self, name: str = "*") -> list[Call]:
        """What was asked of a step, a service's verb or a program, in order."""
        names = {name, stand_ins.verb_name(name)}
        return [call for call in self._script.calls if names.intersection(spellings(call.name))]

    def write(self, files: Files) -> None:
        stand_ins.write_files(self.dir, files)

    def commit(self, files: Files | None = None) -> None:
        """Write any files, and commit all of `dir`, which becomes a git repository on the branch `main`."""
        self.write(files or {})
        script = "git init -q && git add -A && git commit -q --allow-empty -m test"
        subprocess.run(["sh", "-c", script], cwd=self.dir, env=self.env, check=True)

    def run(
        self,
        flow: str | os.PathLike[str] | Definition,
        input: Mapping[str, Any] | None = None,
        /,
        *,
        state: str | None = None,
        budget: str | None = None,
        **args: Any,
    ) -> Result:
        """Run a file, a name in the catalog or an `@flow`, until it ends or parks. Raises a Refusal as `check` would.

        An argument that is itself called `state` or `budget` goes in `input`.
        """
        __tracebackhide__ = True
        with self._surroundings() as runner:
            program = self._load(flow)
            bound = program.bind({**(input or {}), **args}, state)
            launch = Launch(program, bound, program.workdir(self.dir, bound), Settings(state, budget))
            runner.approve(program, launch.cwd, launch.settings)
            with runner.hold(runner.create(launch)) as held:
                self._definitions[held.summary.id] = program if isinstance(flow, Definition) else None
                return self._drive(runner, held, program)

    def resume(self, run: Result, *, redo: Sequence[str] = (), budget: str | None = None) -> Result:
        """As `flow resume`. Questions that got `NO_ANSWER` are put again."""
        __tracebackhide__ = True
        changes = resuming.Changes(
            [redo] if isinstance(redo, str) else redo, settings={"budget": budget} if budget else {}
        )
        with self._surroundings() as runner, runner.hold(run.id) as held:
            program, _ = resuming.prepare(runner, held, changes, self._definitions[run.id])
            return self._drive(runner, held, program)

    @contextmanager
    def _surroundings(self) -> Iterator[Runner]:
        """A flow's own Python sees the run's environment too, as it does under `flow run`."""
        outside = dict(os.environ)
        os.environ.clear()
        try:
            os.environ.update(self.env)
            yield Runner(self.store, dict(self.env), self.clock, stand_ins=stand_ins.StandIns(self._script))
        finally:
            os.environ.clear()
            os.environ.update(outside)

    def _load(self, flow: str | os.PathLike[str] | Definition) -> Program:
        if isinstance(flow, Definition):
            return CodeProgram(flow, read_source(flow.path)._replace(text=flow.text, entry=flow.entry))
        name = os.fspath(flow)
        file = f"{name.rpartition('.py:')[0]}.py" if ".py:" in name else name
        folder = next((folder for folder in self._folders if (folder / file).is_file()), self._folders[-1])
        with chdir(self.dir):
            return load(locate(name, self.env, folder))

    def _drive(self, runner: Runner, held: Held, program: Program) -> Result:
        __tracebackhide__ = True
        script, began = self._script, self.clock.now()
        self._driving, self.clock.waits, script.fault = held.summary.id, 0, None
        self._put.clear()
        with chdir(held.summary.cwd), suppress(Interrupted):
            while (ended := runner.drive(held, program)).verdict == "needs_human" and not script.fault:
                if not self._answer():
                    if ended.ready_at is None:
                        break
                    self.clock.wait(threading.Event(), ended.ready_at)
        for scripted in self._programs.values():
            scripted.collect(script)
        if script.fault:
            raise script.fault
        return self._result(held, self.clock.now() - began)

    def _answer(self) -> bool:
        """Put each new question to the script. Whether any was answered."""
        answered, run = False, self._driving
        with self._asking:
            for asked in questions.open_questions(self.store, self.store.summary(run), self.store.recent(run)):
                if (ticket := (asked.run, asked.question.ticket)) in self._put:
                    continue
                self._put.add(ticket)
                reply = self._script.reply(Call("human", asked.question.id, asked.question.text))
                if reply is not NO_ANSWER:
                    value, note, by = reply if isinstance(reply, Answer) else Answer(reply)
                    text = questions.spell(value) if isinstance(value, bool) else str(value)
                    try:
                        questions.answer(self.store, asked._replace(until=None), text, by=by, note=note)
                    except Refusal as refusal:
                        self._script.abort(
                            ScriptError(f"human `{asked.question.id}`: {refusal.diagnostics[0].message}")
                        )
                    answered = True
        return answered

    def _receipt(self, call: Call) -> Any:
        number = len(self._script.calls)
        if call.name.startswith(("github.list_", "memory.recall", "memory.why")):
            return []
        if call.name.startswith("slack."):
            return {"channel": call.args.get("channel", "D0TEST"), "ts": f"1700000000.{number:06d}"}
        if call.name.startswith("github."):
            return {"id": number, "number": number, "html_url": f"https://github.example/{number}", **call.args}
        return {}

    def _result(self, held: Held, waited: float) -> Result:
        run, ended = held.summary.id, held.history.ended
        assert ended
        found, shown = outcome(self.store, run, held.history), report.show(self.store, run)
        steps = [Step(*(step[name] for name in Step._fields)) for step in shown["steps"]]
        marks = (it for it in self.store.records(run) if isinstance(it, Marked)) if shown["state"] else ()
        entered = {it.value["visit"]: it.value["state"] for it in marks if it.name == "position"}
        return Result(
            run, ended.verdict, "\n".join(map(str, found.diagnostics)), decode(ended.value), found.exit_code, steps,
            list(entered.values()), [it.question.text for it in found.questions], self.store.family_spend(run).dollars,
            waited,
        )  # fmt: skip
