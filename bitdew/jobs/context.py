"""`bitdew.task`: what running code knows about its task."""

from collections.abc import Callable
from functools import cache
from operator import index
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol


class Place(Protocol):
    def checkpoint(self, state: Any) -> None: ...

    def restore(self) -> Any: ...


@cache
def _own_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="bitdew-scratch-")


class TaskContext:
    def __init__(self) -> None:
        self.params: dict[str, Any] = {}
        """The job's parameters."""

        self.source: str | None = None
        """The input file of the record being mapped, as it was named at submission."""

        self.counters: dict[str, int] = {}
        self._folder: Callable[[], Path] | None = None
        self._place: Place | None = None

    def __reduce__(self) -> str:
        """A pickled function must find its host's `task`, not a copy of its submitter's."""
        return "task"

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a counter. The job's total includes each task once, however often it ran."""
        self.counters[name] = self.counters.get(name, 0) + index(amount)

    @property
    def scratch(self) -> Path:
        """A folder that is empty at the start of each record, and is saved with checkpoints."""
        return self._folder() if self._folder else Path(_own_folder().name)

    def checkpoint(self, state: Any) -> None:
        """If a checkpoint is due, save `state`, `scratch` and the pairs yielded so far."""
        if self._place:
            self._place.checkpoint(state)

    def restore(self) -> Any:
        """The state that this record is resumed from, or None."""
        return self._place.restore() if self._place else None

    def _attach(self, folder: Callable[[], Path] | None, place: Place | None = None) -> None:
        self._folder, self._place = folder, place


task = TaskContext()
