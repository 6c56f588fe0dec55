"""The master does not track slices, so the agent removes each when its last job closes."""

from collections import defaultdict
from collections.abc import Iterable

from bitdew.data.names import DataChunk, part_of
from bitdew.store.disk import Store


class Slices:
    def __init__(self, store: Store | None) -> None:
        """`store` is None if it is the master's, which tidies it itself."""
        self._store = store
        self.jobs: defaultdict[str, set[str]] = defaultdict(set)

    def hold(self, job: str, chunks: Iterable[DataChunk]) -> None:
        if self._store and job:
            self.jobs[job].update(chunk.id for chunk in chunks if part_of(chunk.id) is not None)

    def release(self, job: str) -> None:
        for data_id in self.jobs.pop(job, ()):
            self.remove_if_unused(data_id)

    def remove_if_unused(self, data_id: str) -> None:
        if self._store and not any(data_id in held for held in self.jobs.values()):
            self._store.remove(data_id)
