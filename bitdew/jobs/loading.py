"""Loads a job's code, the same way on the submitter's machine and in a task."""

import linecache
import marshal
import sys
import traceback
from pathlib import Path
from types import CodeType, ModuleType

from bitdew.errors import BitdewError
from bitdew.jobs.job import Job

_MODULE = "__bitdew_job__"


def load_job_file(path: Path, shown: str) -> Job:
    """The file's folder must already be on `sys.path`. Messages call the file `shown`."""
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise BitdewError(f"{shown} does not import: {_cause(error, path.parent)}") from error
    job = getattr(module, "job", None)
    if not isinstance(job, Job):
        raise BitdewError(f"{shown} must define `job = Job(map=...)`")
    return job


def load_code(marshalled: bytes, source: dict[int, str]) -> CodeType:
    """The code of a pickled function. Tracebacks will show these lines of its source."""
    code: CodeType = marshal.loads(marshalled)
    name = code.co_filename
    lines = linecache.cache.setdefault(name, (0, None, [], name))[2]  # type: ignore[misc]
    lines += ["\n"] * (max(source, default=0) - len(lines))
    for number, text in source.items():
        lines[number - 1] = text
    return code


def _cause(error: BaseException, folder: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error}"
    text = str(error) if isinstance(error, BitdewError) else f"{type(error).__name__}: {error}"
    text = " ".join(text.split())
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent == folder:
            return f"{text} ({Path(frame.filename).name}, line {frame.lineno})"
    return text
