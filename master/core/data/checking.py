"""Says what is wrong with a collection's attributes, or why they are not met."""

from collections.abc import Mapping

from bitdew.data.attributes import EVERY_HOST, Attributes, Protocol
from master.core.data.holdings import Collection, Copy
from master.core.data.placement import Placement
from master.core.hosts import MASTER


def contradiction(
    name: str, chunks: int, named: Mapping[str, Attributes], hosts: Mapping[str, bool]
) -> str | None:
    """`named` has all of an owner's names, this one included; `hosts` says who is trusted."""
    wish = named[name]
    whole = wish.pin or wish.replica == EVERY_HOST
    leader = named.get(wish.affinity) if wish.affinity else None
    exposed = [n for n, other in named.items() if other.affinity == name and other.private]
    faults = {
        "affinity decides where the data goes, so it cannot have replica, pin or distrib too": (
            wish.affinity and (wish.replica or wish.pin or wish.distrib)
        ),
        f"pin and replica=all put all {chunks} chunks on one host, which distrib forbids": (
            whole and wish.distrib and wish.distrib < chunks
        ),
        "distrib limits replicas, and replica is 0": wish.distrib and not wish.replica,
        "with no master copy, the data needs replica, pin or affinity to be anywhere": not (
            wish.master_copy or wish.replica or wish.pin or wish.affinity
        ),
        f"with no master copy, it cannot follow {wish.affinity}, which is on no volunteer": (
            leader
            and not wish.master_copy
            and not (leader.replica or leader.pin or leader.affinity)
        ),
        "a host's name cannot be empty": wish.pin == "",
        "protocol=master needs the master's copy": (
            wish.protocol is Protocol.MASTER and not wish.master_copy
        ),
        f"there is no volunteer named {wish.pin!r} to pin to: see `bitdew hosts`": (
            wish.pin and wish.pin not in hosts
        ),
        f"private data cannot be pinned to {wish.pin}, which is not trusted": (
            wish.private and not hosts.get(wish.pin or "", True)
        ),
        f"private data cannot follow {wish.affinity}, which may go to any host": (
            wish.private and leader and not leader.private
        ),
        f"{', '.join(exposed)} is private and follows {name}": exposed and not wish.private,
        "slices are not an attribute of named data": wish.slices,
    }
    found = next((fault for fault, present in faults.items() if present), None)
    return found or _bad_chain(name, "affinity", named) or _bad_chain(name, "lifetime", named)


def _bad_chain(name: str, attribute: str, named: Mapping[str, Attributes]) -> str | None:
    chain = [name]
    while chain[-1] in named and isinstance(link := getattr(named[chain[-1]], attribute), str):
        if link in chain:
            return f"{attribute} would go in a circle: {' -> '.join([*chain, link])}"
        if link not in named and len(chain) == 1:
            return f"{attribute} refers to {link!r}, and there is no data of that name"
        chain.append(link)
    return None


def live_replicas(placement: Placement, collection: Collection) -> int:
    """How many online volunteers have a verified copy of the rarest chunk."""
    data, online = placement.holdings.data, placement.depots.online
    private = collection.attributes.private
    counted = {
        s for s in collection.verified if s in online and online[s].may_see_private >= private
    }
    counts = (
        sum(copy is Copy.VERIFIED and site in counted for site, copy in data[i].copies.items())
        for i in collection.members
    )
    return min(counts, default=0)


def unmet(placement: Placement, collection: Collection, replicas: int) -> str | None:
    wish, total = collection.attributes, len(collection.members)
    data = [placement.holdings.data[data_id] for data_id in collection.members]
    if not data:
        return None
    if lost := sum(not datum.copies for datum in data):
        return f"{lost} of {total} chunks are lost: put the data again"
    online = placement.depots.online
    exposed = [
        s
        for s, n in collection.placed.items()
        if n and s in online and not online[s].may_see_private
    ]
    if wish.private and exposed:
        return f"some of it is still on {len(exposed)} hosts that are not trusted"
    if absent := sum(not datum.holders for datum in data):
        return f"{absent} of {total} chunks cannot be read from any host that is online"
    hosts = [
        host for host in placement.depots.ready.values() if host.may_see_private >= wish.private
    ]
    kind = "trusted hosts" if wish.private else "hosts"
    sites = placement.wishes.sites(collection)
    if wish.pin and wish.pin not in sites:
        return f"{wish.pin} is offline"
    if (wish.affinity or wish.replica == EVERY_HOST) and not sites:
        return "what it follows is on no online host" if wish.affinity else f"no {kind} are online"
    required = [*sites, *[MASTER] * wish.master_copy]
    crowded = any(
        n > (wish.distrib or total) for s, n in collection.verified.items() if s != MASTER
    )
    complete = all(collection.verified[site] == total for site in required)
    if replicas >= wish.replica and complete and not crowded:
        return None
    if any(placement.in_motion(datum) for datum in data):
        return "copies are on their way"
    if not wish.fault_tolerant and any(Copy.AWAY in datum.copies.values() for datum in data):
        return "copies were lost, and fault_tolerant is off"
    if any(site in placement.wishes.in_grace for datum in data for site in datum.copies):
        return "a holder is offline; its copies are replaced if it stays away"
    if len(hosts) < wish.replica:
        return f"{wish.replica} {kind} are needed, and {len(hosts)} online"
    if wish.distrib and wish.distrib * len(hosts) < wish.replica * total:
        needed = -(-wish.replica * total // wish.distrib)
        return f"with distrib={wish.distrib}, {needed} {kind} are needed, and {len(hosts)} online"
    return f"too few {kind} have room for it"
