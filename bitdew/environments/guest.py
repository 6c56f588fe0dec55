"""Copied into each environment, where Python runs it as it starts. It imports nothing of bitdew's.

Of all that the host has installed, the environment sees only bitdew, and those of bitdew's
dependencies that the job has no version of.
"""

import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

HOST_PATH = "BITDEW_HOST_PATH"
PACKAGES = "packages"


class Borrower:
    def __init__(self, names: list[str], path: list[str]) -> None:
        self._names, self._path = names, path

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._path) if name in self._names else None


def enter(dependencies: list[str]) -> None:
    packages = os.path.join(sys.prefix, PACKAGES)  # noqa: PTH118
    if packages not in sys.path:  # Python may read a .pth file twice
        path = list(filter(None, os.environ.get(HOST_PATH, "").split(os.pathsep)))
        sys.meta_path.insert(0, Borrower(["bitdew", "certify"], path))
        sys.meta_path.append(Borrower(dependencies, path))
        site.addsitedir(packages)
