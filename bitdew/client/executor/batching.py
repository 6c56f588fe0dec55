"""Which waiting calls travel together. Quick ones do, and slow ones go alone."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from bitdew import limits
from bitdew.client.executor.freezing import Function
from bitdew.client.executor.interning import Pickled

_BATCH_SECONDS = 0.01
_BATCH_CALLS = 1000
_BATCH_BYTES = 256 * limits.KIB
_SPLIT_INTO = 4
_KINDS = 10_000


@dataclass(slots=True)
class Call:
    future: Future[Any]
    function: Function
    arguments: Pickled | tuple[Any, ...]
    company: int = _BATCH_CALLS  # the most calls in a batch with it
    begun: bool = False


class Backlog:
    """Not for several threads at once."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[Hashable, deque[Call]] = OrderedDict()
        self._seconds: dict[Hashable, float] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, call: Call) -> None:
        try:
            self._waiting[call.function.kind].append(call)
        except KeyError:
            self._waiting[call.function.kind] = deque([call])

    def take(self) -> list[Call]:
        """Calls of one kind. They can no longer be cancelled; those that were are left out."""
        kind, waiting = self._waiting.popitem(last=False)
        most = max(1, int(_BATCH_SECONDS / self._seconds.get(kind, _BATCH_SECONDS)))
        batch: list[Call] = []
        size, last = 0, None
        while (
            waiting and size < _BATCH_BYTES and len(batch) < (most := min(most, waiting[0].company))
        ):
            call = waiting.popleft()
            if call.begun or call.future.set_running_or_notify_cancel():
                call.begun = True
                batch.append(call)
                size += len(call.arguments) * (64 if type(call.arguments) is tuple else 1)
                if call.function is not last:
                    last = call.function
                    size += min(len(last.pickled), limits.SMALL_BYTES)
        if waiting:
            self._waiting[kind] = waiting
        return batch

    def timed(self, batch: list[Call], seconds: float) -> None:
        """Batches shrink at once, but only double: the next arguments may be dearer."""
        kind = batch[0].function.kind
        if len(self._seconds) > _KINDS:
            self._seconds.clear()
        before = min(_BATCH_SECONDS, self._seconds.get(kind, _BATCH_SECONDS))
        self._seconds[kind] = max(seconds / len(batch), before / 2, _BATCH_SECONDS / _BATCH_CALLS)

    def put_back(self, batch: list[Call], *, apart: bool) -> None:
        """With `apart`, its calls will travel in smaller batches."""
        for call in batch if apart else ():
            call.company = max(1, len(batch) // _SPLIT_INTO)
        kind = batch[0].function.kind
        self._waiting.setdefault(kind, deque()).extendleft(reversed(batch))
        self._waiting.move_to_end(kind, last=False)

    def cancel(self) -> None:
        """All that have not begun."""
        calls, self._waiting = self.all(), OrderedDict()
        for call in calls:
            if call.begun:
                self.add(call)
            else:
                call.future.cancel()
                call.future.set_running_or_notify_cancel()

    def all(self) -> list[Call]:
        return [call for waiting in self._waiting.values() for call in waiting]
