"""Compares where a datum is with where its collections want it."""

from dataclasses import dataclass, field

from bitdew.data.attributes import EVERY_HOST
from master.core.data.depots import Depots
from master.core.data.holdings import Collection, Copy, Datum, Holdings, Kind
from master.core.hosts import MASTER, Host

# Below this many live copies, the master's included, there is no grace period.
_SAFE_COPIES = 2


@dataclass(slots=True)
class Verdict:
    send_to: list[str] = field(default_factory=list)
    evict_from: list[str] = field(default_factory=list)
    relies_on: list[str] = field(default_factory=list)  # the copies that make that safe
    short: bool = False  # more copies are wanted than there are hosts for


class Wishes:
    def __init__(self, holdings: Holdings, depots: Depots) -> None:
        self._holdings = holdings
        self._depots = depots
        self.in_grace: dict[str, float] = {}
        """Offline hosts whose copies still count, and until when."""

        self.expected: dict[str, float] = {}
        """Holders that have yet to dial a restarted master, and until when to wait for them."""

    def sites(self, collection: Collection) -> list[str]:
        """The online sites that should have all of a collection."""
        attributes = collection.attributes
        if attributes.affinity:
            leader = self._holdings.collections.get(attributes.affinity)
            if leader is None or not leader.members:
                return self.sites(leader) if leader else []
            # A chunk that both have would otherwise hold the leader where the follower is.
            wanted = leader.verified if leader.attributes.replica > 0 else self.sites(leader)
            sites = [site for site in wanted if site != MASTER and site in leader.verified]
        elif attributes.replica == EVERY_HOST:
            sites = [name for name, host in self._depots.ready.items() if host.takes_replicas]
        else:
            sites = [attributes.pin] if attributes.pin else []
        return [site for site in sites if site == MASTER or self._admits(collection, site)]

    def weigh(self, datum: Datum, now: float) -> Verdict:
        copies, size = datum.copies, datum.chunk.size
        if self.expected and not self.expected.keys().isdisjoint(copies):
            return Verdict()
        required = {site: None for each in datum.collections for site in self.sites(each)}
        if self._depots.unwelcome:
            required = {site: None for site in required if self._welcomes(datum, site)}
        if any(collection.attributes.master_copy for collection in datum.collections):
            required[MASTER] = None
        verdict = Verdict([s for s in required if copies.get(s, Copy.AWAY) is Copy.AWAY])
        verdict.send_to = [s for s in verdict.send_to if s == MASTER or self._host(s).room >= size]
        verdict.short = any(site not in copies and site not in verdict.send_to for site in required)
        kept = dict(required)
        for collection in datum.collections:
            if collection.attributes.replica > 0:
                self._replicate(datum, collection, kept, verdict, now)
        if len(kept) < _SAFE_COPIES and any(map(_wants_redundancy, datum.collections)):
            kept[MASTER] = None  # it stands in until there is a second host
            verdict.send_to += [MASTER] * (MASTER not in copies)
        if self._depots.leaving and not self._depots.leaving.isdisjoint(datum.holders):
            self._rescue(datum, kept, verdict, now)
        if all(collection.kind is not Kind.WORKING for collection in datum.collections):
            self._trim(datum, kept, verdict)
        return verdict

    def shed(self, site: str, quota: int | None) -> list[Datum]:
        """Choose what a site is to give up. Returns the data for which that choice has changed."""
        before, chosen = self._depots.unwelcome.pop(site, set()), set()
        if quota is None and not before:
            return []
        held = [d for d in self._holdings.at[site] if d.named and d.copies[site] >= Copy.CLAIMED]
        excess = 0 if quota is None else sum(datum.chunk.size for datum in held) - quota
        for datum in sorted(held, key=lambda d: (d.id not in before, -len(d.holders))):
            if excess > 0:
                excess -= datum.chunk.size
                chosen.add(datum.id)
        if chosen:
            self._depots.unwelcome[site] = chosen
        data = self._holdings.data
        return [data[data_id] for data_id in sorted(before ^ chosen) if data_id in data]

    def is_stranded(self, datum: Datum) -> bool:
        """Whether it is needed, and has no copy to count on once the leaving hosts are gone."""
        least = Copy.VERIFIED if datum.named else Copy.CLAIMED
        leaving = self._depots.leaving
        return datum.needed and not any(
            copy >= least and site not in leaving for site, copy in datum.copies.items()
        )

    def _rescue(self, datum: Datum, kept: dict[str, None], verdict: Verdict, now: float) -> None:
        """A holder is leaving: keep one copy on a site that stays."""
        copies, leaving = datum.copies, self._depots.leaving
        staying = [s for s, copy in copies.items() if copy is not Copy.AWAY and s not in leaving]
        planned = [site for site in verdict.send_to if site not in leaving]
        reliable = [
            site
            for site in (*sorted(staying, key=copies.__getitem__, reverse=True), *planned)
            if copies.get(site, Copy.COMING) >= Copy.CLAIMED or not self._depots.resting(site, now)
        ]
        if not datum.needed or any(site in kept for site in reliable):
            return
        refuge = reliable[0] if reliable else self._refuge(datum, now)
        kept[refuge] = None
        if refuge not in staying and refuge not in planned:
            verdict.send_to.append(refuge)

    def _refuge(self, datum: Datum, now: float) -> str:
        """A volunteer if any would do as the next replica, and else the master."""
        wishes = [collection.attributes for collection in datum.collections]
        if not datum.named or not all(wish.replica > 0 and not wish.distrib for wish in wishes):
            return MASTER
        private, size = any(wish.private for wish in wishes), datum.chunk.size

        def able(host: Host) -> bool:
            fit = (
                host.may_see_private >= private
                and host.room >= size
                and host.name not in datum.copies
            )
            return fit and host.takes_replicas and not self._depots.resting(host.name, now)

        host = self._depots.choose(able, set(), now, None)
        return host.name if host else MASTER

    def _replicate(
        self,
        datum: Datum,
        collection: Collection,
        kept: dict[str, None],
        verdict: Verdict,
        now: float,
    ) -> None:
        """Add to `kept` the sites that make up the collection's copies, old or new."""
        attributes, copies = collection.attributes, datum.copies
        limit = attributes.distrib or len(collection.members)
        candidates = [
            site
            for site in dict.fromkeys(
                [*kept, *sorted(copies, key=copies.__getitem__, reverse=True)]
            )
            if copies.get(site) is not Copy.AWAY
            and self._admits(collection, site)
            and self._welcomes(datum, site)
            and collection.placed[site] <= limit
        ]
        chosen = self._most_diverse(candidates, attributes.replica)
        away = sum(
            copy is Copy.AWAY and (site in self.in_grace or not attributes.fault_tolerant)
            for site, copy in copies.items()
        )
        wanted = attributes.replica - away
        if attributes.fault_tolerant:
            wanted = max(wanted, min(attributes.replica, _SAFE_COPIES - (MASTER in kept)))
        size = datum.chunk.size

        def able(host: Host) -> bool:
            return (
                host.name not in chosen
                and copies.get(host.name, Copy.AWAY) is Copy.AWAY
                and (attributes.fault_tolerant or host.name not in copies)
                and host.takes_replicas
                and host.may_see_private >= attributes.private
                and host.room >= size
                and collection.placed[host.name] - (host.name in copies) < limit
            )

        while len(chosen) < wanted:
            # Under a quota, filling hosts evenly keeps the last copies from having nowhere to go.
            load = collection.placed if attributes.distrib else None
            host = self._depots.choose(able, {self._host(site).owner for site in chosen}, now, load)
            if host is None:
                verdict.short = True
                break
            chosen.append(host.name)
            verdict.send_to.append(host.name)
        kept.update(dict.fromkeys(chosen))

    def _most_diverse(self, sites: list[str], count: int) -> list[str]:
        if len(sites) <= count:
            return sites
        firsts: dict[str, str] = {}
        for site in sites:
            firsts.setdefault(self._host(site).owner, site)
        return list(dict.fromkeys([*firsts.values(), *sites]))[:count]

    def _trim(self, datum: Datum, kept: dict[str, None], verdict: Verdict) -> None:
        """Spare copies go only once those that stay are verified."""
        copies = datum.copies
        spare = [
            site for site, copy in copies.items() if site not in kept and copy is not Copy.AWAY
        ]
        if not spare:
            return
        settled = bool(kept) and all(copies.get(site) is Copy.VERIFIED for site in kept)
        at_master = copies.get(MASTER) is Copy.VERIFIED
        if settled and not verdict.short:
            verdict.evict_from, verdict.relies_on = spare, list(kept)
        elif at_master:
            verdict.evict_from = [site for site in spare if site != MASTER]
            verdict.relies_on = [MASTER]
        else:
            verdict.evict_from = [site for site in spare if copies[site] is Copy.COMING]
            exposed = any(s != MASTER and not self._host(s).may_see_private for s in spare)
            if exposed and all(collection.attributes.private for collection in datum.collections):
                # The master takes it in, so that the strangers can let go at once.
                verdict.evict_from = [site for site in verdict.evict_from if site != MASTER]
                verdict.send_to += [MASTER] * (MASTER not in copies and MASTER not in kept)

    def _host(self, site: str) -> Host:
        return self._depots.online[site]

    def _welcomes(self, datum: Datum, site: str) -> bool:
        return datum.id not in self._depots.unwelcome.get(site, ())

    def _admits(self, collection: Collection, site: str) -> bool:
        host = self._depots.ready.get(site)
        return host is not None and host.may_see_private >= collection.attributes.private


def _wants_redundancy(collection: Collection) -> bool:
    wish = collection.attributes
    return wish.fault_tolerant and (wish.replica == EVERY_HOST or wish.replica >= _SAFE_COPIES)
