"""Jobs that take a task's input all at once, not a record or a key at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bitdew.jobs.job import Job
from bitdew.jobs.keys import Columns
from bitdew.jobs.spec import TaskSpec
from bitdew.store.items import Writer


class BulkJob(Job, ABC):
    def __init__(self, partitions: int) -> None:
        """With no partitions there is no shuffle."""
        super().__init__(_never, read="byte_lines", partitions=partitions or None)

    @property
    def shuffles(self) -> bool:
        return self.partitions is not None

    @abstractmethod
    def map_split(self, spec: TaskSpec, stream: BinaryIO, scratch: Path, output: Writer) -> None:
        """`stream` holds the split's pieces. With a shuffle, write a sorted slice a partition."""

    @abstractmethod
    def reduce_partition(
        self, spec: TaskSpec, merged: Iterator[Columns], scratch: Path, output: Writer
    ) -> None: ...


def _never(record: bytes) -> None:
    raise NotImplementedError("a bulk job maps whole splits")
