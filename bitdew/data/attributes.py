"""Attributes say where a collection should be, and for how long."""

from msgspec import Struct


class Attributes(Struct, frozen=True, kw_only=True):
    replica: int = 0
    """Copies to keep on volunteers, of different owners where possible."""

    affinity: str | None = None
    """Be wherever this other collection is pinned, and move when it does."""

    pin: str | None = None
    """Be on this host. An empty collection with a pin is a token for others to follow."""

    lifetime: str | float | None = None
    """Live as long as this other collection, or for this many seconds."""

    slices: tuple[str, int] | None = None
    """Consist of this partition's slice of every item in this other collection."""

    private: bool = False
    """Reach trusted hosts only."""
