"""The lives of the rented nodes: launched, kept paid for, let go, and confirmed gone."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from master.core.hosts import Host, Tenancy
from master.core.renting.budget import Books, bill_of
from master.core.renting.markets import Market
from master.core.renting.nodes import Node, State, parting_seconds
from master.core.scheduler import Scheduler
from master.core.sites import Listed, NodeRole, Presence, Site, Trouble, presence

_LEASE_AHEAD = 120.0  # long enough for a master to restart
_LEAST_AHEAD = 4.0
_BOOT_PATIENCE = 300.0
_INFANCY_SECONDS = 120.0  # a loss this early says that something is wrong with the site
_SILENCE_SECONDS = 60.0
_HANDOVER_SECONDS = 900.0
_STOP_AGAIN_SECONDS = 5.0


@dataclass(frozen=True)
class Start:
    """To be carried out only once the node is in the catalog."""

    node: Node


@dataclass(frozen=True)
class HandOver:
    """Move away what only this host has, then call `handed_over`."""

    node: str
    host: Host


@dataclass(frozen=True)
class Stop:
    site: str
    node: str


@dataclass(frozen=True)
class Retire:
    """The node is gone, and so is its membership. Its tenancy binds it until that is done."""

    node: str


Order = Start | HandOver | Stop | Retire


@dataclass
class _Watch:
    """When a node was last seen in each condition. A restart begins these afresh."""

    online: float
    busy: float
    queued: float
    launched: float | None = None
    handing: Host | None = None  # the connection on which it was asked to hand over
    drained: float = math.inf
    doubted: bool = False  # its lease only counts as used up
    stopped: float = -math.inf


def first_lease(market: Market) -> float:
    """The shortest that is of any use."""
    return market.boot_seconds + parting_seconds(market.site) + _LEAST_AHEAD


class Fleet:
    def __init__(
        self, scheduler: Scheduler, sites: Iterable[Site], books: Books, namer: Callable[[], str]
    ) -> None:
        self.books = books
        self.markets = {site.name: Market(site) for site in sites}
        self.nodes: dict[str, Node] = {}
        """Those that are not confirmed gone."""
        self.hosts: dict[str, Host] = {}
        """Those that are online, by the node's name."""
        self.changed: dict[Node, None] = {}
        """Nodes to write to the catalog. The reader empties it."""
        self.orders: list[Order] = []
        """The reader empties it."""
        self._scheduler = scheduler
        self._namer = namer
        self._watches: dict[str, _Watch] = {}

    def restore(self, nodes: Iterable[Node], now: float, *, same_clock: bool) -> None:
        for node in nodes:
            if node.boot and node.site.name in self.markets:
                self.markets[node.site.name].booted(node.boot)
            if node.state is State.STOPPED:
                self.books.settle(node)
                continue
            if not same_clock:
                node.born = now - max(node.paid, node.alive)
                node.assumed = max(0.0, node.paid - node.alive)
                self.changed[node] = None
            self._enter(node, now)
            self._watches[node.name].doubted = not same_clock
            if node.answered is None:
                node.answered = now - node.born
                self.stop(node, "the master ended while it was being launched")
            elif node.site.name not in self.markets:
                self.stop(node, "its site is no longer configured")
        self.books.count(self.nodes.values(), now)
        # A job that still runs sets its own limit again. That of one that has ended is forgotten.
        for bill in {bill_of(node.job) for node in self.nodes.values() if node.job}:
            self.books.set_limit(bill, self.books.committed[bill])

    def doubt_clock(self, now: float) -> None:
        """Nobody knows how much time has passed, so each lease counts as used up."""
        for node in self.nodes.values():
            unused = max(0.0, node.born + node.paid - now)
            node.born, node.assumed = node.born - unused, node.assumed + unused
            self.changed[node], self._watches[node.name].doubted = None, True

    def at(self, site: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.site.name == site]

    def vacancies(self, site: str) -> int:
        return max(0, self.markets[site].site.max_nodes - len(self.at(site)))

    def idle_seconds(self, node: Node, now: float) -> float:
        return now - self._watches[node.name].busy

    def launch(self, site: str, count: int, payer: str, job: str, now: float) -> None:
        """Up to this many, as far as the site and the money allow."""
        market = self.markets[site]
        if market.suspect:
            count = min(count, all(node.state is not State.STARTING for node in self.at(site)))
        if market.rest_left(now) or market.unlisted or not market.reconciled:
            return
        for _ in range(min(count, self.vacancies(site))):
            node = Node(self._namer(), market.site, payer, job, now)
            if not self.books.open(node, first_lease(market)):
                return
            self._enter(node, now)
            self.changed[node], self._watches[node.name].launched = None, now
            self.orders.append(Start(node))

    def launched(
        self, name: str, now: float, trouble: Trouble | None = None, message: str = ""
    ) -> None:
        """The provider has answered a `Start`."""
        node = self.nodes[name]
        node.answered, self.changed[node] = now - node.born, None
        if trouble:
            self.markets[node.site.name].failed(trouble, message, now)
        if trouble is Trouble.UNKNOWN and node.state is State.STARTING:
            self.stop(node, message)
        elif trouble and trouble is not Trouble.UNKNOWN:
            node.accepted = False
            self._end(node, message, now)

    def withdrawn(self, name: str, now: float) -> None:
        """A `Start` was not carried out."""
        self.nodes[name].accepted = False
        self._end(self.nodes[name], "it was never launched", now)

    def listed(self, site: str, listing: Mapping[str, Listed], asked: float, now: float) -> None:
        """A site has answered a request for its nodes that was made at `asked`."""
        market = self.markets[site]
        market.reconciled, market.unlisted = True, None
        for name, entry in listing.items():
            if name not in self.nodes and entry.presence is not Presence.GONE:
                self.orders.append(Stop(site, name))  # it has our tag, and no money behind it
        for node in self.at(site):
            if node.answered is None or asked < node.born + node.answered:
                continue
            found = listing.get(node.name)
            seen = presence(node.site, found, asked - node.born - node.answered)
            if seen is Presence.RUNNING:
                node.alive = max(node.alive, asked - node.born - node.assumed)
            elif seen is Presence.PENDING:
                self._watches[node.name].queued = now
            elif seen is not Presence.UNLISTED:
                self._lost(node, (found and found.reason) or "the provider ended it", now)
            if seen is Presence.GONE:
                self._end(node, "", now)

    def handed_over(self, name: str) -> None:
        if node := self.nodes.get(name):
            self.stop(node, "")

    def release(self, node: Node, reason: str) -> None:
        """Let a node go, after it has handed over its data."""
        if node.state is State.RUNNING:
            self._move(node, State.DRAINING, reason)
        elif not node.leaving:
            self.stop(node, reason)

    def stop(self, node: Node, reason: str) -> None:
        if node.state is not State.STOPPING:
            self._move(node, State.STOPPING, reason)

    def relet(self, node: Node, job: str, now: float) -> None:
        if node.job != job and self.books.transfer(node, job, now):
            self.changed[node], self._watches[node.name].busy = None, now

    def employ(self, node: Node, *, working: bool) -> None:
        """Let it take its job's tasks, or only finish those that it has begun."""
        tenancy, host = self._scheduler.tenancies[node.name], self.hosts.get(node.name)
        terms = (node.job, not node.job) if working else ("", False)
        if terms == (tenancy.job, tenancy.shared):
            return
        tenancy.job, tenancy.shared = terms
        for job in self._scheduler.jobs.values() if host else ():
            assert host
            if job.crew.objection(host):
                job.host_down(host)
                runs = [run for run in host.runs.values() if run.job == job.spec.id]
                job.cancel([run for run in runs if run.started is None])
            elif host.name not in job.crew.hosts:
                job.host_up(host)

    def look(self, now: float) -> None:
        """See who is online and busy, and give up on those that should be."""
        hosts = self._scheduler.hosts.values() if self.nodes else ()
        self.hosts = {host.owner: host for host in hosts if host.tenancy}
        for node in self.nodes.values():
            host, watch = self.hosts.get(node.name), self._watches[node.name]
            if host:
                watch.online = now
            if host and node.state is State.STARTING:
                node.joined, watch.busy = now - node.born, now
                self._move(node, State.RUNNING)
                if watch.launched is not None:
                    node.boot = now - watch.launched
                    self.markets[node.site.name].booted(node.boot)
            elif node.state is State.STARTING:
                if now - watch.queued > _BOOT_PATIENCE + 3 * node.site.boot_seconds:
                    self._lost(node, "its agent never joined", now)
            elif now - watch.online > _SILENCE_SECONDS:
                self._lost(node, "its agent went silent", now)
            if host and host.runs:
                watch.busy = now
        self.books.count(self.nodes.values(), now)

    def tend(self, now: float) -> None:
        """Extend the leases, and take the next step for each node that leaves."""
        for node in self.nodes.values():
            watch = self._watches[node.name]
            # Once it has begun to leave, a longer lease would only be paid for.
            lapsed = node.paid - (now - node.born) <= node.site.stop_seconds and not watch.doubted
            if node.state is not State.STOPPING and not lapsed:
                self._extend(node, now)
            left, watch.doubted = node.paid - (now - node.born), False
            if left <= parting_seconds(node.site):
                aged = node.paid == node.site.lifetime_seconds
                self.release(node, "it reached its lifetime" if aged else "its lease ran out")
            if node.state is State.DRAINING:
                host = self.hosts.get(node.name)
                if host and watch.handing is not host:
                    watch.handing, watch.drained = host, min(watch.drained, now)
                    self.orders.append(HandOver(node.name, host))
                if now > watch.drained + _HANDOVER_SECONDS or left <= node.site.stop_seconds:
                    self.stop(node, "")
            reachable = node.answered is not None and node.site.name in self.markets
            due = now >= watch.stopped + _STOP_AGAIN_SECONDS
            if node.state is State.STOPPING and reachable and due:
                watch.stopped = now
                self.orders.append(Stop(node.site.name, node.name))

    def _extend(self, node: Node, now: float) -> None:
        """When money is short, all leases grow by a little at a time, so none takes it all."""
        site = node.site
        wanted = _LEASE_AHEAD + (2 * site.boot_seconds if node.state is State.STARTING else 0.0)
        ahead = node.paid - (now - node.born) - parting_seconds(site)
        runway = self.books.runway(node) + -node.paid % site.billing_step_seconds
        if node.answered is None or ahead < min(wanted / 2, max(_LEAST_AHEAD, runway)):
            more = min(wanted - ahead, max(_LEAST_AHEAD, runway / 2) + max(0.0, -ahead))
            age = min(node.paid + more, site.lifetime_seconds or math.inf)
            if self.books.extend(node, age, now):
                self.changed[node] = None

    def _enter(self, node: Node, now: float) -> None:
        self.nodes[node.name], self._watches[node.name] = node, _Watch(now, now, now)
        market = self.markets.get(node.site.name)
        stores = not node.job and node.site.role in (NodeRole.STORAGE, NodeRole.ALL)
        self._scheduler.tenancies[node.name] = Tenancy(
            private=bool(market and market.site.allow_private),
            stores=stores and not node.leaving,
            shared=False,
        )
        self.employ(node, working=not node.leaving)

    def _lost(self, node: Node, reason: str, now: float) -> None:
        young = node.joined is None or now - node.born < node.joined + _INFANCY_SECONDS
        if young and not node.leaving:
            self.markets[node.site.name].failed(Trouble.UNKNOWN, f"{node.name}: {reason}", now)
        self.stop(node, reason)

    def _move(self, node: Node, state: State, reason: str = "") -> None:
        node.move(state, reason)
        self.changed[node] = None
        if node.leaving:
            self._scheduler.tenancies[node.name].stores = False
            self.employ(node, working=False)

    def _end(self, node: Node, reason: str, now: float) -> None:
        node.alive = node.billed_age(now)
        self._move(node, State.STOPPED, reason)
        del self.nodes[node.name], self._watches[node.name]
        self.books.settle(node)
        self.orders.append(Retire(node.name))
