"""Where things are in a built environment, and how its Python is started."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from bitdew.environments.guest import HOST_PATH, PACKAGES


def python(prefix: Path) -> Path:
    return prefix / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def variables(prefix: Path, imports: Iterable[object], usual: Mapping[str, str]) -> dict[str, str]:
    """`imports` are the folders in which the host has bitdew and its dependencies."""
    programs = python(prefix).parent, prefix / PACKAGES / "bin", usual.get("PATH", os.defpath)
    return {
        **{name: value for name, value in usual.items() if name != "PYTHONPATH"},
        "PATH": os.pathsep.join(map(str, programs)),
        HOST_PATH: os.pathsep.join(map(str, imports)),
    }
