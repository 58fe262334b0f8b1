"""Two ways to try a service step: in this process on a clock that skips waits, and in a runner that gets killed."""

import os
from queue import Queue

from sluiceway.kernel.clock import SkippingClock
from sluiceway.kernel.loop import perform
from sluiceway.kernel.run import Run
from sluiceway.kernel.waiting import Parked
from sluiceway.steps.config import Config
from sluiceway.steps.frame import Frame
from sluiceway.steps.services.step import service_step
from sluiceway.steps.site import Site
from sluiceway.store.runs import open_store


class Caller:
    """One run. `waited` is how far its clock has moved."""

    def __init__(self, project):
        self.run = Run(uid=os.urandom(8).hex(), clock=SkippingClock())
        self.site = Site(1, "f", project.dir / "f.py", project.dir, project.env, open_store(project.home), Config())
        self._began = self.run.clock.now()

    @property
    def waited(self):
        return round(self.run.clock.now() - self._began)

    def outcome(self, provider, verb, args, **frame):
        """Raises Parked if the step asks a question."""
        frame = Frame(**{"id": f"step-{len(self.run.history.steps)}", **frame})
        while True:
            try:
                return perform(self.run, service_step(self.site, frame, provider, verb, args))
            except Parked as parked:
                if parked.waits[0].question:
                    raise
                self.run.clock.time = parked.waits[0].until

    def value(self, provider, verb, **args):
        outcome = self.outcome(provider, verb, args)
        assert outcome.ok, outcome.record.message
        return outcome.value

    def failure(self, provider, verb, **args):
        outcome = self.outcome(provider, verb, args)
        assert outcome.status == "failed"
        return outcome.record.message

    def close(self):
        self.run.held.close()
        self.site.store.close()


def kill_after_effect(project, service, path, file):
    """Run a flow, and `kill -9` its runner once the service has made the effect and before it answers."""
    runners = Queue()

    def kill():
        runner = runners.get()
        runner.kill()
        runner.wait()

    service.after(path, kill, "POST")
    runners.put(runner := project.spawn("run", file))
    assert runner.wait(120) == -9, runner.stderr.read()


def stored(project):
    """Every byte in the project's store."""
    return b"".join(path.read_bytes() for path in project.home.rglob("*") if path.is_file())
