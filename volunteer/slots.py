"""Turns to compute. Their number can change, and they can be withheld."""

from collections import deque

from twisted.internet.defer import Deferred


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._taken = 0
        self._waiting: deque[Deferred[None]] = deque()

    def acquire(self) -> Deferred[None]:
        turn: Deferred[None] = Deferred(self._waiting.remove)
        self._waiting.append(turn)
        self._grant()
        return turn

    def release(self) -> None:
        self._taken -= 1
        self._grant()

    def resize(self, count: int) -> None:
        """Those who have a turn keep it."""
        self._count = count
        self._grant()

    def _grant(self) -> None:
        while self._waiting and self._taken < self._count:
            self._taken += 1
            self._waiting.popleft().callback(None)
