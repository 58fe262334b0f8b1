"""Tracebacks for people who wrote a flow and not the runner."""

import os
lazy import traceback

_STANDARD = os.path.dirname(os.__file__)
_MACHINERY = (
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
    *(os.path.join(_STANDARD, name) for name in ("asyncio", "concurrent", "threading.py", "contextlib.py")),
    "<frozen importlib",
)


def is_machinery(filename: str) -> bool:
    return filename.startswith(_MACHINERY)


def user_traceback(error: BaseException) -> str:
    """The error as Python prints it, with its causes and members, less the frames of the runner."""
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    for part in pending:
        part.stack[:] = [frame for frame in part.stack if not is_machinery(frame.filename)]
        pending += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(report.format())
