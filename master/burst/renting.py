"""Carries out the decisions about renting. Nothing is promised or launched before it is on disk."""

import secrets
import sqlite3
import time
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs
from twisted.internet.defer import Deferred
from twisted.logger import Logger

from bitdew.errors import BitdewError
from bitdew.jobs.goals import Goal
from bitdew.money import check_money, money
from bitdew.wire.addresses import Address
from bitdew.wire.api import InviteRequest, JobState, JobStatus
from bitdew.wire.credentials import Invite
from master.backup import drills
from master.burst import providers
from master.burst.calling import Caller
from master.burst.config import BurstConfig
from master.catalog.members import OPERATOR
from master.catalog.rentals import RentalBook, Row
from master.catalog.restores import Restore, RestoreBook
from master.core.hosts import Host
from master.core.job import RunningJob
from master.core.renting.budget import BUDGET, Books, allowance_of, bill_of
from master.core.renting.fleet import Fleet, HandOver, Retire, Start, Stop
from master.core.renting.nodes import Node, State
from master.core.renting.renter import Renter
from master.core.sites import Policy
from master.handover import Handover

if TYPE_CHECKING:
    from master.hub import Hub

_JUMP_SECONDS = 1.0
_UNCONFIRMED = "renting is off after a restore, until the operator runs `bitdew spent AMOUNT`"
_NO_SITES = BurstConfig(0.0, Policy(), {})

log = Logger()


class Renting:
    """A master without sites has one too, for the nodes of an earlier run."""

    def __init__(self, hub: "Hub", config: BurstConfig | None) -> None:
        self._hub = hub
        self._config = config = config or _NO_SITES
        self.book = RentalBook(hub.journal)
        self.books = Books(config.budget, OPERATOR)
        sites = [each.site for each in config.sites.values()]
        self.fleet = Fleet(hub.scheduler, sites, self.books, lambda: f"node-{secrets.token_hex(5)}")
        self.renter = Renter(hub.scheduler, self.fleet, config.policy, OPERATOR)
        self._callers: dict[str, Caller] = {}
        self._tokens: dict[str, bytes] = {}  # hashed, by node
        self._secrets: dict[str, str] = {}  # the tokens of nodes that are yet to be launched
        self._leases: dict[bytes, float] = {}  # when each ends, as far as the catalog knows
        self._states: dict[str, State] = {}
        self._restores: list[Restore] = []
        self._skew = self._measure_skew()

    def restore(self) -> None:
        """Before the jobs are restored, and before any host can connect."""
        self._load_limits()
        self.books.enter_unbooked(self._unbooked(0))
        if self.books.in_doubt and self._config.sites:
            log.warn(_UNCONFIRMED)
        rows = list(self.book.rows())
        live = [row for row in rows if row.node.state is not State.STOPPED]
        for node, token, _ in live:
            if self._config.sites and node.site.name not in self._config.sites:
                raise BitdewError(
                    f"sites.{node.site.name}: is missing, but its node {node.name} is not known to "
                    "have stopped: keep the site, with max_nodes = 0, until it has"
                )
            self._tokens[node.name], self._states[node.name] = token, node.state
        same_clock = all(abs(row.skew - self._skew) < _JUMP_SECONDS for row in live)
        self.fleet.restore([row.node for row in rows], self._hub.now(), same_clock=same_clock)
        self._publish([row.node for row in live])

    def connect(self, near: Address, public: Address, pin: bytes, home: Path) -> None:
        if self._config.sites:
            drills.check_real(home, "stop the real master's nodes")
        self._near, self._public, self._pin = near, public, pin
        for name, config in self._config.sites.items():
            provider = providers.connect(config, pin.hex()[:12], home)
            self._callers[name] = Caller(self._hub, self.fleet, config.site, provider)
        self.turn()

    def aim(self, job: RunningJob) -> None:
        """Take note of a job's goal."""
        age = max(job.record.seconds, time.time() - job.record.submitted)
        goal = job.record.goal or Goal()
        if goal.max_cost is not None and (unbooked := self._unbooked(job.record.submitted)):
            goal = structs.replace(goal, max_cost=max(0.0, goal.max_cost - unbooked))
        self.renter.aim(job, goal, age, self._hub.now())

    def confirm(self, total: float) -> None:
        """After a restore, the operator says what the grid has spent in its whole life."""
        check_money("amount", total)
        if not self.books.in_doubt:
            raise BitdewError("there is nothing to confirm: that is asked once, after a restore")
        self.books.count(self.fleet.nodes.values(), self._hub.now())
        booked = self.books.spent[BUDGET]
        if total < float(money(booked)):
            raise BitdewError(f"the backup alone shows {money(booked)}: give the total ever spent")
        unbooked = max(0.0, total - booked)
        RestoreBook(self._hub.journal).confirm(unbooked)
        self.books.enter_unbooked(unbooked)
        self._load_limits()
        for job in self._hub.scheduler.jobs.values():
            self.aim(job)
        self.turn()

    def allow(self, owner: str, amount: float) -> None:
        check_money("allowance", amount)
        self.book.set_allowance(owner, amount)
        self.books.set_limit(allowance_of(owner), amount)

    def annotate(self, status: JobStatus) -> JobStatus:
        status.spent = round(self.books.spent.get(bill_of(status.id), 0.0), 6)
        if status.state is JobState.RUNNING and (tenant := self.renter.tenants.get(status.id)):
            status.outlook = tenant.outlook
            if tenant.outlook and tenant.outlook.seconds:
                status.remaining_seconds = tenant.outlook.seconds
        return status

    def lease_left(self, token: str) -> float | None:
        end = self._leases.get(_hashed(token))
        return None if end is None else max(0.0, end - self._hub.now())

    def turn(self) -> None:
        hub, fleet = self._hub, self.fleet
        if abs((skew := self._measure_skew()) - self._skew) >= _JUMP_SECONDS:
            self._skew = skew
            fleet.doubt_clock(hub.now())
        self.renter.turn(hub.now())
        orders, fleet.orders = fleet.orders, []
        for order in orders:
            if isinstance(order, Start):
                token = self._secrets[order.node.name] = secrets.token_urlsafe(24)
                self._tokens[order.node.name] = _hashed(token)
            elif isinstance(order, Retire):
                # First, or a crash would leave a trusted member that no terms restrict.
                self._retire(order.node)
        self._save()
        for order in orders:
            match order:
                case Start(node):
                    caller = self._callers[node.site.name]
                    Deferred.fromCoroutine(caller.start(node, partial(self._launch, node)))
                case HandOver(name, host):
                    Deferred.fromCoroutine(self._hand_over(name, host))
                case Stop(site, name):
                    Deferred.fromCoroutine(self._callers[site].stop(name))
        for caller in self._callers.values():
            Deferred.fromCoroutine(caller.list_if_due())
        hub.poke()

    def _load_limits(self) -> None:
        for owner, amount in self.book.allowances().items():
            self.books.set_limit(allowance_of(owner), amount)
        self._restores = RestoreBook(self._hub.journal).restores()
        confirmed = all(restore.unbooked is not None for restore in self._restores)
        self.books.in_doubt = None if confirmed else _UNCONFIRMED

    def _unbooked(self, since: float) -> float:
        """What was spent in stretches of the grid's life that a restore has undone."""
        return sum(each.unbooked or 0.0 for each in self._restores if each.restored > since)

    def _measure_skew(self) -> float:
        """It changes when the clock is set, and with a sleep or a reboot."""
        return time.time() - self._hub.now()

    def _save(self) -> None:
        nodes = list(self.fleet.changed)
        try:
            if nodes:
                self.book.save(Row(node, self._tokens[node.name], self._skew) for node in nodes)
        except BitdewError as error:
            log.error("no lease is extended and no node is launched: {error}", error=error)
        else:
            self.fleet.changed.clear()
            self._publish(nodes)

    def _publish(self, nodes: list[Node]) -> None:
        for node in nodes:
            name, token = node.name, self._tokens[node.name]
            if self._states.get(name) is not node.state:
                self._states[name], why = node.state, f": {node.reason}" * bool(node.reason)
                text = f"{name} at {node.site.name} is {node.state}{why}"
                log.info("{text}", text=text)
            if node.state in (State.STOPPING, State.STOPPED):
                self._leases.pop(token, None)
            else:
                self._leases[token] = node.born + node.paid
            if node.state is State.STOPPED:
                del self._tokens[name], self._states[name]

    def _launch(self, node: Node) -> providers.Launch | None:
        token = self._secrets.pop(node.name)
        lease = self.lease_left(token) or 0.0
        if node.leaving or lease <= node.site.stop_seconds:
            return None
        try:
            secret = self._hub.members.invite(InviteRequest(node.name, trusted=True), time.time())
        except sqlite3.OperationalError:
            return None
        address = self._near if node.site.provider == "local" else self._public
        return providers.Launch(node.name, Invite(address, self._pin, secret), token, lease)

    async def _hand_over(self, name: str, host: Host) -> None:
        if await Handover(self._hub).drain(host.name):
            self.fleet.handed_over(name)

    def _retire(self, name: str) -> None:
        hub = self._hub
        try:
            hosts = hub.members.dismiss(name)
        except sqlite3.OperationalError:
            self.fleet.orders.append(Retire(name))
            return
        del hub.scheduler.tenancies[name]
        for host in hosts:
            if session := hub.sessions.get(host):
                session.drop("its node has been stopped", final=True)
            hub.scheduler.forget(host)


def _hashed(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
