"""Imports a job file, the same way on the submitter's machine and in a task."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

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


def _cause(error: BaseException, folder: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error}"
    text = str(error) if isinstance(error, BitdewError) else f"{type(error).__name__}: {error}"
    text = " ".join(text.split())
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent == folder:
            return f"{text} ({Path(frame.filename).name}, line {frame.lineno})"
    return text
