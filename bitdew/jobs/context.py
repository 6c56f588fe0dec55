"""`bitdew.task`: what running code knows about its task."""

from operator import index
from typing import Any


class TaskContext:
    def __init__(self) -> None:
        self.params: dict[str, Any] = {}
        """The job's parameters."""

        self.source: str | None = None
        """The input file of the record being mapped, as it was named at submission."""

        self.counters: dict[str, int] = {}

    def __reduce__(self) -> str:
        """A pickled function must find its host's `task`, not a copy of its submitter's."""
        return "task"

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a counter. The job's total includes each task once, however often it ran."""
        self.counters[name] = self.counters.get(name, 0) + index(amount)


task = TaskContext()
