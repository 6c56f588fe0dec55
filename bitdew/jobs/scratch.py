"""The folder behind `task.scratch`."""

from collections.abc import Callable
from pathlib import Path

from bitdew.jobs.clearing import clear


class Scratch:
    """Emptied when a new record first asks for it, so that other maps pay nothing."""

    def __init__(self, path: Path, record: Callable[[], int] = lambda: 0) -> None:
        self.path = path
        self.owner: int | None = None
        self._record = record

    def current(self) -> Path:
        if self.owner != (record := self._record()):
            clear(self.path)
            self.owner = record
        return self.path
