"""The interface of a provider: it starts, lists and stops agents, and does nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Protocol

from bitdew.errors import BitdewError
from bitdew.wire.credentials import Invite
from master.core.sites import Listed, Presence, Trouble


class ProviderError(BitdewError):
    def __init__(self, trouble: Trouble, message: str) -> None:
        super().__init__(message)
        self.trouble = trouble


@dataclass(frozen=True)
class Launch:
    name: str
    """The node's tag and idempotency token, never used for another node of this grid.
    At most 40 of a-z, 0-9 and "-", starting with a letter and not ending with "-"."""
    invite: Invite = field(repr=False)
    """Single-use. Its address and pin also lead the node to its lease and its software."""
    token: str = field(repr=False)
    """The node's secret for the calls of `master.burst.serving`: `secrets.token_urlsafe()`."""
    lease_seconds: float
    """What is paid for. A node that never reaches the master is off this long after it starts.
    It has to exceed the site's `stop_seconds`, in which the node is already leaving."""
    limit_seconds: float | None = None
    """The most that the lease can ever be extended to, for providers with a limit of their own."""


class Provider(Protocol):
    """One grid's nodes on one site.

    Every call blocks, for a bounded time, and may be made from several threads at once. Each
    raises only `ProviderError`. A provider remembers nothing that a new one, after a restart of
    the master, would not find again. It never lists or stops a node of another grid or site.
    """

    def start(self, launch: Launch) -> None:
        """Ask for one node, without waiting for it to boot.

        After `Trouble.UNKNOWN`, do not start the same name again: follow it with `list` like any
        other, and it either turns up or becomes GONE.
        """

    def list(self) -> dict[str, Listed]:
        """Nodes by name: all of them, or an error. An ended node stays for a while, as GONE, or
        not at all. `master.core.sites.presence` says what a missing name means."""

    def stop(self, name: str) -> None:
        """Ask for a node's end, without waiting: only a listing confirms it.

        It does nothing to a node that is gone or not listed yet, so repeat it until the node is
        GONE. The agent gets SIGTERM and some seconds to hand over its data, where the provider
        allows; move large data off before.
        """


def by_name(nodes: Iterable[tuple[str, Listed]]) -> dict[str, Listed]:
    """A listing. Should a name appear twice, it is as alive as the more alive of the two."""
    order = list(Presence)
    return dict(sorted(nodes, key=lambda node: -order.index(node[1].presence)))


def label_prefix(grid: str, site: str) -> str:
    """Put before a node's name, it tells whose node that is. The whole is a valid host name."""
    return f"bitdew-{sha256(f'{grid}/{site}'.encode()).hexdigest()[:12]}-"
