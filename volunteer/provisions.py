"""What a job's processes are given from the agent's cache, for as long as the job is open."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from twisted.internet.defer import Deferred

from bitdew.jobs.spec import JobSpec
from bitdew.store.spans import Span


@dataclass(eq=False)
class Provisions:
    environment: Path | None = None
    side_files: dict[str, Path] = field(default_factory=dict)  # the large ones, by name
    rest: JobSpec | None = None  # the job less all that, once it is ready
    waiters: list[Deferred[JobSpec]] = field(default_factory=list)
    leases: ExitStack = field(default_factory=ExitStack)
    spans: dict[str, Span] = field(default_factory=dict)  # of the chunks of `rest`
    spans_until: float = 0.0
    ended: bool = False

    def end(self) -> None:
        """If they are still being made, their maker lets go of them."""
        self.ended = True
        if self.rest:
            self.leases.close()
