"""Runs a flow that is already in memory, in this process."""

import asyncio
import contextvars
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from sluiceway.api.flow import RunResult
from sluiceway.control import awaiting, questions, resuming
from sluiceway.control.runner import Held, Launch, Runner
from sluiceway.forms.code.definition import Definition
from sluiceway.forms.code.program import CodeProgram
from sluiceway.forms.load import read_source
from sluiceway.forms.program import Source
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.kernel.run import Run
from sluiceway.kernel.values import decode
from sluiceway.store.runs import open_store

_log = logging.getLogger("sluiceway")


class Runs:
    """One call's worth of running. Whatever is not a success is logged as a warning, so none goes unseen."""

    def __init__(self, flow: Definition) -> None:
        self._flow = flow
        self._caller = Run()
        """Stands for whoever called, who may cancel."""

    def start(self, args: Sequence[object], kwargs: Mapping[str, object]) -> RunResult[Any]:
        program = self._program()
        given = dict(zip((param.name for param in program.params), args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs:
            names = ", ".join(param.name for param in program.params) or "nothing"
            raise Refusal.of("input_invalid", f"{program.name} takes {names}, each at most once.")
        launch = Launch(program, program.bind(given | dict(kwargs), None), Path.cwd())
        with closing(open_store()) as store:
            runner = Runner(store, dict(os.environ))
            warnings = runner.approve(program, launch.cwd, launch.settings)
            with runner.hold(runner.create(launch)) as held:
                return self._drive(runner, held, program, warnings)

    def resume(self, run: int, redo: Sequence[str], keep: Sequence[str], values: Mapping[str, Any]) -> RunResult[Any]:
        program = self._program()
        redo, keep = ([steps] if isinstance(steps, str) else steps for steps in (redo, keep))
        with closing(open_store()) as store:
            runner = Runner(store, dict(os.environ))
            with runner.hold(run) as held:
                if (held.summary.flow, held.summary.form) != (program.name, program.form):
                    message = f"run {run} is of the flow {held.summary.flow}, not of {program.name}."
                    raise Refusal.of("invalid_invocation", message)
                _, warnings = resuming.prepare(runner, held, resuming.Changes(redo, keep, values), program)
                if (began := Path(held.summary.cwd)) != Path.cwd():
                    message = f"run {run}'s commands run in {began}, but its Python code now runs in {Path.cwd()}."
                    warnings.append(Diagnostic("cwd_differs", message, "warning"))
                return self._drive(runner, held, program, warnings)

    def answer(self, run: int, answer: bool | str, question: str | None, note: str, by: str | None) -> None:
        with closing(open_store()) as store:
            asked = questions.find_question(store, run, question)
            questions.answer(store, asked, questions.spell(answer), by=by or questions.actor(), note=note)

    async def aside[T](self, work: Callable[[], T]) -> T:
        """Do the work on a thread of its own. If that is cancelled, wait until the run has let go."""
        threads = ThreadPoolExecutor(1)
        future = asyncio.wrap_future(threads.submit(contextvars.copy_context().run, work))
        threads.shutdown(wait=False)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            self._caller.cancel()
            await asyncio.wait([future])
            raise

    def _program(self) -> CodeProgram:
        flow = self._flow
        source = read_source(flow.path) if flow.path.is_file() else Source(flow.path, "")
        return CodeProgram(flow, source._replace(text=flow.text, entry=flow.entry))

    def _drive(self, runner: Runner, held: Held, program: CodeProgram, warnings: list[Diagnostic]) -> RunResult[Any]:
        for warning in warnings:
            _log.warning("%s", warning)
        ended = awaiting.drive_in_foreground(runner, held, program, self._caller)
        if ended.verdict == "success":
            return RunResult(held.summary.id, ended.verdict, decode(ended.value), 0, "", [])
        found = awaiting.standing(runner.store, held.summary.id, held.history)
        if message := "\n".join(map(str, found.diagnostics)):
            _log.warning("%s", message)
        asked = [it.question for it in found.questions]
        return RunResult(held.summary.id, ended.verdict, decode(ended.value), found.exit_code, message, asked)
