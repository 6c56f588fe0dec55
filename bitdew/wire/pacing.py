"""Keeps all the transfers of one direction under one rate."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bitdew import limits

_LARGEST_PIECE = 256 * limits.KIB
_PIECES_PER_SECOND = 8


class Meter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.rate: int | None = None  # bytes a second
        self.total = 0
        self._clock = clock
        self._free_at = 0.0
        self._lock = threading.Lock()  # downloads by URL run in threads

    @property
    def piece(self) -> int:
        """How much to move at a time, so that messages never wait long behind data."""
        rate = self.rate
        return min(_LARGEST_PIECE, rate // _PIECES_PER_SECOND + 1) if rate else _LARGEST_PIECE

    def charge(self, size: int) -> float:
        """Count bytes that were moved. Returns how long their mover is to wait."""
        with self._lock:
            self.total += size
            if not (rate := self.rate):
                return 0.0
            now = self._clock()
            # The time in which they moved counts toward the wait.
            self._free_at = max(self._free_at, now - 1 / _PIECES_PER_SECOND) + size / rate
            return max(0.0, self._free_at - now)


@dataclass(frozen=True)
class Bandwidth:
    up: Meter = field(default_factory=Meter)
    down: Meter = field(default_factory=Meter)
