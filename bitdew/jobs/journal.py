"""The log of a map's pairs, kept only while it costs little beside the map."""

from collections.abc import Iterator
from typing import Any

from bitdew import limits
from bitdew.jobs import blocks, emitting
from bitdew.jobs.checkpoints import Cutting, Shelf, Stream
from bitdew.jobs.codec import PLAIN_TYPES
from bitdew.jobs.values import snapshot
from bitdew.store.spans import open_spans

_PAIRS_PER_SECOND = 20_000
_BYTES_PER_SECOND = 1_000_000
_FREE_PAIRS = 2000
_FREE_BYTES = 2 * limits.MIB
_MAX_STEP = 256


class Journal:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self.log = Cutting(shelf)
        self._pairs = 0
        self._step = 1
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def add(self, key: Any, value: Any) -> bool:
        """Whether it is time to `keep_up`."""
        self._keys.append(key if type(key) in PLAIN_TYPES else snapshot(key))
        self._values.append(value if type(value) in PLAIN_TYPES else snapshot(value))
        return len(self._keys) >= self._step

    def flush(self) -> None:
        if self._keys:
            before = self.log.size
            blocks.write_blocks(self.log.write, self._keys, self._values)
            self._pairs += len(self._keys)
            self._step = min(_MAX_STEP, emitting.next_step(len(self._keys), self.log.size - before))
            self._keys, self._values = [], []

    def keep_up(self, seconds: float) -> bool:
        """Flushes, unless this is too much for a map that has worked for `seconds`."""
        room = _FREE_BYTES + _BYTES_PER_SECOND * seconds
        if self.log.size + _plain_size(self._values[-1]) > room:
            self._keys, self._values = [], []
            return False
        self.flush()
        return self.log.size <= room and self._pairs <= _FREE_PAIRS + _PAIRS_PER_SECOND * seconds

    def continue_from(self, stream: Stream) -> None:
        """Raises if any of it is malformed, before a pair has gone anywhere."""
        spans = self._shelf.spans(stream)
        self._pairs = sum(len(keys) for keys, _ in blocks.read_blocks(*spans))
        with open_spans(*spans) as source:
            while content := source.read(limits.MIB):
                self.log.write(content)

    def replay(self, stream: Stream) -> Iterator[Iterator[Any]]:
        for keys, values in blocks.read_blocks(*self._shelf.spans(stream)):
            yield zip(keys, values, strict=True)


def _plain_size(value: Any) -> int:
    """A lower bound that spares us the encoding of one huge value."""
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 0)
