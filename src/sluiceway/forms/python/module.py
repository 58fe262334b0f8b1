"""Runs a Python flow file from the run's own copy of it."""

import linecache
import sys
from types import CodeType, ModuleType

from sluiceway.forms.python import texts
from sluiceway.kernel.errors import Refusal
lazy from sluiceway.forms.program import Source


def run_module(source: Source) -> ModuleType:
    """Import the file, so that its `if __name__ == "__main__":` does not run. Whatever it raises is a Refusal."""
    code, module = prepare(source, importable_name(source))
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise refusal(source, error) from error
    return module


def importable_name(source: Source) -> str:
    """The name that `import` would give the file, unless another module has it."""
    name = source.path.stem
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(source.path):
        name += "_"
    return name


def prepare(source: Source, name: str) -> tuple[CodeType, ModuleType]:
    """The file's code, and an empty module to run it in. The files beside it become importable."""
    code, path = compiled(source), str(source.path)
    linecache.cache[path] = (len(source.text), None, source.text.splitlines(keepends=True), path)
    texts.add(path, source.text)
    if (folder := str(source.path.parent)) not in sys.path:
        sys.path.insert(0, folder)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    return code, module


def compiled(source: Source) -> CodeType:
    try:
        return compile(source.text, str(source.path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        message = f"it is not valid Python: {getattr(error, 'msg', error)}"
        raise Refusal.of("invalid_spec", message, file=str(source.path), line=getattr(error, "lineno", None)) from None


def refusal(source: Source, error: BaseException) -> Refusal:
    """An error that the file raised, placed at the last of its lines that was running."""
    if isinstance(error, Refusal):
        return error
    line, step = None, error.__traceback__
    while step:
        line = step.tb_lineno if step.tb_frame.f_code.co_filename == str(source.path) else line
        step = step.tb_next
    return Refusal.of("invalid_spec", f"{type(error).__name__}: {error}", file=str(source.path), line=line)
