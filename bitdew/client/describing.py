"""Imports a job file in its own environment, to learn what the client needs to know of its Job.

Its libraries never enter the submitter's process, which may have other versions of them loaded.
"""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bitdew.environments import layout
from bitdew.errors import BitdewError
from bitdew.jobs.job import Job

Loaded = tuple[Job, set[str]]


def load_in(prefix: Path, load: Callable[[], Loaded], shown: str) -> Loaded:
    """The Job that comes back has all its settings, but its user's functions cannot be called."""
    command = [str(layout.python(prefix)), "-P", "-m", __name__]
    env = layout.variables(prefix, map(os.path.abspath, sys.path), os.environ)
    with tempfile.TemporaryDirectory(prefix="bitdew-") as folder:
        answer = Path(folder, "answer")
        question = pickle.dumps((load, answer))
        pipe, both = subprocess.PIPE, subprocess.STDOUT
        done = subprocess.run(command, input=question, env=env, stdout=pipe, stderr=both)
        sys.stderr.write(done.stdout.decode(errors="replace"))
        if not answer.exists():
            raise BitdewError(f"{shown} does not import: Python ended with {done.returncode}")
        found = pickle.loads(answer.read_bytes())
    if isinstance(found, str):
        raise BitdewError(found)
    kind, settings, imported = found
    job = object.__new__(kind)
    vars(job).update({name: _unpickled(value) for name, value in settings.items()})
    return job, imported


def _elsewhere(*_: Any) -> Any:
    raise BitdewError("a job with libraries of its own can be run only in their environment")


class _OursOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in {"bitdew", *sys.stdlib_module_names}:
            raise pickle.UnpicklingError
        return super().find_class(module, name)


def _unpickled(value: bytes | None) -> Any:
    with suppress(pickle.UnpicklingError):
        if value:
            return _OursOnly(io.BytesIO(value)).load()
    return _elsewhere


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _main() -> None:
    load, answer = pickle.load(sys.stdin.buffer)
    try:
        job, imported = load()
    except BitdewError as error:
        answer.write_bytes(pickle.dumps(str(error)))
        return
    kind = next(kind for kind in type(job).__mro__ if kind.__module__.startswith("bitdew."))
    settings = {name: _pickled(value) for name, value in vars(job).items()}
    answer.write_bytes(pickle.dumps((kind, settings, imported)))


if __name__ == "__main__":
    _main()
