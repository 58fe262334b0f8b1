"""Threads for steps. They are daemons, so a step that never returns cannot hold up exit."""

import threading
from _queue import SimpleQueue  # What `queue` would give, without the cost of loading the rest.
from collections.abc import Callable


class Pool:
    """Runs jobs, which must not raise, on at most `width` threads. It starts a thread only when none is free."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._unfinished += 1
            if self._threads < min(self._unfinished, self._width):
                self._threads += 1
                threading.Thread(target=self._work, name="sluiceway-step", daemon=True).start()
        self._jobs.put(job)

    def close(self) -> None:
        """Let the threads go once the jobs so far are done."""
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            with self._lock:
                self._unfinished -= 1
