"""An executor's job, as hosts run it. Each task is a batch of calls, and yields a pair for each.

A split's `inline` is a pickled `Batch`. A part of it that is large is the number of a piece.
"""

import importlib
import pickle
from collections.abc import Callable, Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from bitdew.jobs import blocks, bundles, codec, comparing, raising
from bitdew.jobs.bulk import BulkJob
from bitdew.jobs.failures import is_host_trouble
from bitdew.jobs.keys import Columns
from bitdew.jobs.spec import Piece, TaskSpec
from bitdew.jobs.values import snapshot
from bitdew.store.items import Writer

RAISED = "raised"  # the key of an exception; that of a result is None

Part = bytes | int
Call = tuple[Part, bool, Part | tuple[Any, ...]]
"""A function, whether calls may share it, and pickled arguments or else a few plain ones."""
Batch = tuple[Part, list[Call]]
"""The user's own modules, and the calls."""

_load_once = lru_cache(maxsize=64)(pickle.loads)


class Calls(BulkJob):
    def __init__(self) -> None:
        super().__init__(partitions=0)
        # Value by value: a large result must not widen the tolerance of its neighbours.
        self.tolerance = comparing.same_values
        self._modules = b""

    def map_split(self, spec: TaskSpec, stream: BinaryIO, scratch: Path, output: Writer) -> None:
        assert spec.split
        pieces = [stream.read(piece.length) for piece in spec.split.pieces]
        # The submitter's own bytes, by way of the master alone.
        batch: Batch = pickle.loads(spec.split.inline)
        modules, calls = batch

        def content(part: Any) -> Any:
            return pieces[part] if type(part) is int else part

        home = scratch.parent
        self._install(content(modules), home / "code")
        keys: list[str | None] = []
        values = []
        for function, shared, arguments in calls:
            key = None
            try:
                value = _call(content(function), shared, content(arguments))
            except BaseException as error:
                if is_host_trouble(error):
                    raise
                key, value = RAISED, raising.describe(error, home)
            keys.append(key)
            values.append(value)
        blocks.write_blocks(output.write, keys, values)

    def reduce_partition(
        self, spec: TaskSpec, merged: Iterator[Columns], scratch: Path, output: Writer
    ) -> None:
        raise AssertionError("an executor's plan has no folds")

    def _install(self, modules: bytes, folder: Path) -> None:
        if modules != self._modules:
            for name, source in pickle.loads(modules).items() if modules else ():
                bundles.extract(BytesIO(source), Piece(name, len(source)), folder, name)
            importlib.invalidate_caches()
            self._modules = modules


def _call(function: bytes, shared: bool, arguments: bytes | tuple[Any, ...]) -> Any:
    loaded: Callable[..., Any] = _load_once(function) if shared else pickle.loads(function)
    if isinstance(arguments, bytes):
        positional, named = pickle.loads(arguments)
        value = loaded(*positional, **named)
    else:
        value = loaded(*arguments)
    if type(value) not in codec.PLAIN_TYPES:
        # A later call may change it; and if it cannot travel, that is this call's error alone.
        codec.encode([value := snapshot(value)], 0, [])
    return value
