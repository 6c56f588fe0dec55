"""What the planner and the fleet know of the places where nodes are rented."""

import math
from dataclasses import dataclass
from enum import StrEnum


class NodeRole(StrEnum):
    COMPUTE = "compute"
    STORAGE = "storage"
    RELAY = "relay"
    ALL = "all"


@dataclass(frozen=True)
class Site:
    name: str
    provider: str
    price_per_hour: float
    """For one node."""
    slots: int
    """On each node; 0 where the role is storage or relay."""
    max_nodes: int
    min_nodes: int = 0
    """Standing nodes, kept whether or not a job needs them."""
    idle_seconds: float = 120
    role: NodeRole = NodeRole.ALL
    allow_private: bool = False
    billing_step_seconds: float = 1
    billing_minimum_seconds: float = 0
    boot_seconds: float = 60
    """A first estimate of the time from the launch to the agent's hello."""
    stop_seconds: float = 10
    """A node starts to leave this long before its lease ends, so as to be off by then."""
    listing_seconds: float = 0
    """How long after `start` returned or raised its node may still be missing from a listing."""
    lifetime_seconds: float | None = None
    """The provider ends a node this old, whatever its lease."""

    def cost(self, seconds: float) -> float:
        """What one node is billed for living this long."""
        steps = math.ceil(max(seconds, self.billing_minimum_seconds) / self.billing_step_seconds)
        return steps * self.billing_step_seconds * self.price_per_hour / 3600


@dataclass(frozen=True)
class Policy:
    """What the operator lets the master rent for without being asked."""

    deadline: float | None = None
    """Seconds, for each job that names no deadline of its own."""
    disputes: bool = False
    """Rent when a dispute finds no trusted slot free."""


class Presence(StrEnum):
    """What a provider says of a node, from the most alive to the least."""

    RUNNING = "running"
    """The machine or job is up. Its agent may not have joined."""
    PENDING = "pending"
    """Accepted, and queued or starting."""
    STOPPING = "stopping"
    """On its way out, or halted and not yet removed: `stop` it again."""
    UNLISTED = "unlisted"
    """Not in the listing, but it may yet appear. Only `presence` gives this."""
    GONE = "gone"
    """Confirmed: it runs no more, and is billed no more."""


@dataclass(frozen=True)
class Listed:
    id: str
    """The provider's own name for the node, for people."""
    presence: Presence
    reason: str = ""
    """Why it waits or why it ended, in the provider's words."""


def presence(site: Site, listed: Listed | None, age: float) -> Presence:
    """Where a node stands, given its entry in a listing, if it has one.

    `age` runs from the end of its last `start` (or from the master's own start, if the master died
    in that call) to the moment at which the listing was asked for.
    """
    if listed:
        return listed.presence
    return Presence.GONE if age >= site.listing_seconds else Presence.UNLISTED


class Trouble(StrEnum):
    """Why a call to a provider failed. Only after UNKNOWN may a failed `start` have made a node."""

    THROTTLED = "throttled"
    """Call less often: back off, and try again."""
    NO_CAPACITY = "no capacity"
    """None to be had now: try another site, and this one in some minutes."""
    QUOTA = "quota"
    """The account may have no more nodes here than it has."""
    CONFIG = "bad config"
    """A key, a credential or a permission is wrong: the operator has to mend it."""
    UNKNOWN = "outcome unknown"
    """No clear answer came. Keep the node's money reserved, and look for it in listings."""
