"""Calls about invites, hosts and owners."""

import time
from collections.abc import Iterable

from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address
from bitdew.wire.api import (
    Admitted,
    HostState,
    HostStatus,
    Invited,
    InviteRequest,
    OwnerStatus,
    PoolStatus,
    Redemption,
)
from certify.reputation import LOSSES_TO_BAN, Reputation
from master.api.web import Call, Role, route
from master.catalog.members import Member, Members, owner_name
from master.core.renting.tenants import open_to
from master.hub import Hub


class MemberCalls:
    def __init__(
        self, hub: Hub, members: Members, local: Iterable[Member], address: Address, key: bytes
    ) -> None:
        self._hub = hub
        self._members = members
        self._local = list(local)
        self._address = address
        self._key = key

    @route("POST", "/invites", Role.OPERATOR)
    def invite(self, call: Call) -> Invited:
        return Invited(self._address, self._members.invite(call.read(InviteRequest), time.time()))

    @route("POST", "/join", Role.ANYONE)
    def join(self, call: Call) -> Admitted:
        redemption: Redemption = call.read(Redemption)
        if redemption.key is None:
            raise BitdewError("a host needs a key")
        member = self._members.join(redemption.secret, redemption.key, redemption.name, time.time())
        self._hub.scheduler.enrolled.add(member.name)
        return Admitted(member.owner, name=member.name, master_key=self._key)

    @route("POST", "/login", Role.ANYONE)
    def login(self, call: Call) -> Admitted:
        owner, token = self._members.login(call.read(Redemption).secret, time.time())
        return Admitted(owner, token=token)

    @route("POST", "/revocations", Role.OPERATOR)
    def revoke(self, call: Call) -> None:
        owner = owner_name(call.read(str))
        self._hub.owners.revoke(owner)
        if owner in self._hub.renting.book.allowances():
            self._hub.renting.allow(owner, 0)

    @route("POST", "/pardons", Role.OPERATOR)
    def pardon(self, call: Call) -> None:
        self._hub.owners.pardon(owner_name(call.read(str)))

    @route("GET", "/owners", Role.SUBMITTER)
    def owners(self, call: Call) -> list[OwnerStatus]:
        return self.describe_owners(self._members.hosts())

    def describe_owners(self, members: list[Member]) -> list[OwnerStatus]:
        reputations = self._hub.reputations
        banned = {member.owner for member in members if member.banned}
        names = {member.owner for member in members} | reputations.keys()
        new = Reputation()
        return [
            OwnerStatus(
                name,
                name in banned or r.banned,
                r.tasks,
                r.seconds,
                r.clean,
                len(r.lost),
                r.excused,
            )
            for name, r in ((name, reputations.get(name, new)) for name in sorted(names))
        ]

    @route("GET", "/hosts", Role.SUBMITTER)
    def hosts(self, call: Call) -> list[HostStatus]:
        return list(map(self.describe, self.everyone()))

    def everyone(self) -> list[Member]:
        return [*self._local, *self._members.hosts()]

    @route("GET", "/pool", Role.SUBMITTER)
    def pool(self, call: Call) -> PoolStatus:
        online = self._hub.scheduler.hosts.values()
        hosts = [host for host in online if not host.reserved]
        hosts = [host for host in hosts if host.tenancy is None or host.tenancy.shared]
        markets = open_to(self._hub.renting.fleet, call.account, private=False)
        return PoolStatus(
            sum(host.slots for host in hosts),
            sum(host.slots for host in hosts if host.may_see_private),
            sum(market.site.slots * market.site.max_nodes for market in markets),
            sorted({(host.python, " ".join(host.platform.split()[:2])) for host in online}),
        )

    def _why_away(self, member: Member) -> str:
        if member.revoked:
            return "its owner was revoked"
        if member.banned:
            return f"its owner was refuted in {LOSSES_TO_BAN} jobs"
        return self._hub.introductions.partings.get(member.name, "")

    def describe(self, member: Member) -> HostStatus:
        host = self._hub.scheduler.hosts.get(member.name)
        away = HostState.BANNED if member.banned else HostState.OFFLINE
        return HostStatus(
            member.name,
            member.owner,
            HostState.ONLINE if host else away,
            member.trusted,
            host.slots if host else member.slots,
            len(host.runs) if host else 0,
            host.reason if host else self._why_away(member),
            round(1 / host.record.slowness, 2) if host and host.record.known else None,
            self._hub.introductions.route_of(member.name),
        )
