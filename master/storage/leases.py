"""Who is reading which version. Neither retention nor `rm` takes it from under them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.wire.files import LEASE_SECONDS, Lease
from master.core.data.holdings import Kind

if TYPE_CHECKING:
    from master.hub import Hub


def hold(
    hub: "Hub", key: str, owner: str, chunks: Iterable[DataChunk], seconds: float | None
) -> None:
    """Keep chunks readable wherever they are, although no name may need them."""
    attributes = Attributes(private=True, lifetime=seconds)
    hub.placement.declare(key, owner, attributes, hub.now(), Kind.RELEASED)
    hub.placement.add(key, chunks)


class Leases:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self.on: dict[int, dict[Lease, float]] = {}
        """For each file, its leases and when they end."""

    def take(self, lease: Lease) -> None:
        self.on.setdefault(lease.file, {})[lease] = self._hub.now() + LEASE_SECONDS

    def give_back(self, lease: Lease) -> None:
        if self.on.get(lease.file, {}).pop(lease, None) and not self.on[lease.file]:
            del self.on[lease.file]
            self._hub.placement.drop(_key(lease.file))
            self._hub.poke()

    def expire(self) -> None:
        now = self._hub.now()
        for lease in [each for held in self.on.values() for each, end in held.items() if end < now]:
            self.give_back(lease)

    def oldest(self, file: int) -> int | None:
        return min((lease.version for lease in self.on.get(file, ())), default=None)

    def outlive_dataset(self, file: int, owner: str, chunks: list[DataChunk]) -> None:
        hold(self._hub, _key(file), owner, chunks, None)


def _key(file: int) -> str:
    return f"leased/{file}"
