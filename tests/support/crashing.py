"""Runs `flow` and kills it with SIGKILL at a chosen journal write.

python crashing.py before|after N ARGS...      the Nth write
python crashing.py before|after TYPE[:STEP] ARGS...      the first write of such a record, as in `Finished:post`
"""

import itertools
import os
import signal
import sys

KILLED = -signal.SIGKILL


def crash(project, moment, which, *args, env=None):
    """Run `flow ARGS`, and give the finished process. Its code is KILLED unless it never came to that write."""
    return project.run(sys.executable, __file__, moment, which, *args, code=None, env=env)


def _main(moment, which, *args):
    from sluiceway.cli.main import main
    from sluiceway.store.journal import SqlJournal

    append, writes = SqlJournal.append, itertools.count(1)

    def names(records):
        yield str(next(writes))
        for record in records:
            yield type(record).__name__
            yield f"{type(record).__name__}:{getattr(record, 'step', '')}"

    def fatal_append(self, records, *, sync):
        chosen = which in list(names(records))
        if not (chosen and moment == "before"):
            append(self, records, sync=sync)
        if chosen:
            os.kill(os.getpid(), signal.SIGKILL)

    SqlJournal.append = fatal_append
    sys.argv[1:] = args
    main()


if __name__ == "__main__":
    sys.path.pop(0)
    _main(*sys.argv[1:])
