"""What every kind of sandbox is given, and the kind that confines nothing."""

import marshal
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitdew.environments import layout
from volunteer.sandbox.cells import Cell
from volunteer.sandbox.trees import Tree
from volunteer.sandbox.view import Runtime
from volunteer.sandbox.warden.priority import LOWEST

LIFELINE = 3
MOST_THREADS = 512  # of all of a task's processes together

# Tasks inherit nothing. These make their results the same on every host.
_FIXED_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PERL_HASH_SEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "USER": "bitdew",
    "TZ": "UTC",
    "GIT_CONFIG_NOSYSTEM": "1",
}
# glibc would hand a task's large arrays back to the kernel, and fault them in again for the next.
# These are the highest thresholds that it would reach by itself.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
_NEEDED_TO_START = ("SYSTEMROOT", "LD_LIBRARY_PATH")
_WINDOWS_HOMES = ("USERPROFILE", "TEMP", "TMP") if sys.platform == "win32" else ()


@dataclass(frozen=True)
class Limits:
    memory: int | None = None
    disk: int | None = None
    niceness: int = LOWEST


@dataclass(frozen=True)
class Launch:
    cell: Cell
    arguments: list[str]  # of the interpreter
    env: dict[str, str]  # the owner's additions
    limits: Limits
    lifeline: int = LIFELINE  # the descriptor at which a warden will find it
    environment: Path | None = None  # a built one, in place of the agent's own packages


class Sandbox:
    name = "none"
    confined = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def prepare(self, launch: Launch) -> Tree:
        niceness = launch.limits.niceness
        return Tree(self._command(launch), self._environment(launch), launch.cell.home, niceness)

    def _command(self, launch: Launch) -> list[str]:
        python = layout.python(launch.environment) if launch.environment else self.runtime.python
        return [str(python), "-P", *launch.arguments]

    def _environment(self, launch: Launch) -> dict[str, str]:
        usual = {
            **starting_environment(),
            **_FIXED_ENVIRONMENT,
            **_KEEP_FREED_MEMORY,
            "PATH": os.pathsep.join([str(self.runtime.python.parent), os.defpath]),
            "PYTHONPATH": os.pathsep.join(map(str, self.runtime.imports)),
            "HOME": str(launch.cell.home),
            "TMPDIR": str(launch.cell.home),
            **dict.fromkeys(_WINDOWS_HOMES, str(launch.cell.home)),
            **launch.env,
        }
        if launch.environment:
            return layout.variables(launch.environment, self.runtime.imports, usual)
        return usual


def starting_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}


def warden_command(module: str, cell: Cell, plan: dict[str, Any]) -> list[str]:
    path = cell.root / "plan"
    path.write_bytes(marshal.dumps(plan))
    start = f"import sys; sys.path.append(sys.argv[2]); from {module} import main; main()"
    # On Windows, a virtual environment's own python.exe would add a process.
    python: str = getattr(sys, "_base_executable", sys.executable)
    return [python, "-I", "-S", "-c", start, str(path), str(Path(__file__).absolute().parents[2])]
