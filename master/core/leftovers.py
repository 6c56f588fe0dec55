"""Data of ended jobs that stays where it is, in case the next job wants it.

Nothing is copied for its sake, and it never takes more than a small share of a host's room.
"""

from collections import defaultdict
from collections.abc import Iterable

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from master.core.data.placement import Placement
from master.core.hosts import MASTER, Host

INPUT_SECONDS = 3600.0
_INPUTS_PER_SUBMITTER = 4
_SHARE_OF_ROOM = 4


class Leftovers:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._keys: dict[str, None] = {}
        self._inputs: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def keep(self, key: str, submitter: str, chunks: Iterable[DataChunk], now: float) -> None:
        placement = self._placement
        placement.declare(key, submitter, Attributes(), now)
        placement.add(key, chunks)
        self._keys[key] = None
        for site in list(placement.holdings.collections[key].placed):
            if host := placement.depots.online.get(site):
                self.make_room(host)

    def keep_input(self, job: str, submitter: str, chunks: Iterable[DataChunk], now: float) -> None:
        """Named data is left to its attributes, which may want it gone at any moment."""
        data, inputs = self._placement.holdings.data, self._inputs[submitter]
        spread = [
            chunk
            for chunk in chunks
            if not (datum := data[chunk.id]).named and any(s != MASTER for s in datum.holders)
        ]
        if spread:
            self.keep(key := f"leftovers/{job}", submitter, spread, now)
            inputs[key] = now + INPUT_SECONDS
        for key in list(inputs)[:-_INPUTS_PER_SUBMITTER]:
            del inputs[key]
            self.drop(key)

    def drop(self, key: str) -> None:
        self._keys.pop(key, None)
        self._placement.drop(key)

    def tick(self, now: float) -> None:
        for inputs in self._inputs.values():
            for key in [key for key, end in inputs.items() if end <= now]:
                del inputs[key]
                self.drop(key)

    def make_room(self, host: Host) -> None:
        """The latest job's are the last to go."""
        holdings, room = self._placement.holdings, host.room // _SHARE_OF_ROOM
        counted = set()
        for key in reversed(self._keys):
            collection = holdings.collections[key]
            if not collection.placed.get(host.name):
                continue
            surplus = []
            for datum in holdings.at[host.name]:
                if (chunk := collection.members.get(datum.id)) and datum not in counted:
                    if chunk.size <= room:
                        room -= chunk.size
                        counted.add(datum)
                    else:
                        surplus.append(chunk)
            self._placement.remove(key, surplus)
