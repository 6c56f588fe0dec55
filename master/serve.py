"""Puts a master together and runs it."""

import ipaddress
import secrets
import socket
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall, deferLater
from twisted.logger import Logger

from bitdew.client.homes import OPERATOR_FILE
from bitdew.errors import BitdewError
from bitdew.store.disk import Store
from bitdew.wire import credentials, daemon, tls
from bitdew.wire.addresses import Address
from bitdew.wire.calls import PROTOCOL as CALLS
from certify.keys import Identity
from master import listener
from master.api.chunks import DataCalls
from master.api.datasets import DatasetCalls
from master.api.jobs import JobCalls
from master.api.members import MemberCalls
from master.api.overviews import OverviewCalls
from master.api.renting import RentingCalls
from master.api.snapshots import SnapshotCalls
from master.api.web import Site
from master.backup.unfinished import check_finished
from master.callers import Caller
from master.catalog.journal import Journal
from master.catalog.members import OPERATOR, UPTIME_SECONDS, Member, Members
from master.catalog.schema import open_catalog
from master.certificates.statement import fingerprint
from master.core.hosts import MASTER
from master.hub import Hub
from master.local_agents import LocalAgent
from master.session import Session
from master.settings import LOG_BYTES, OWN_SLOTS, Settings

_TICK_SECONDS = 1

log = Logger()


class Secrets(msgspec.Struct):
    certificate: bytes
    seed: bytes
    operator_token: str


def _load_secrets(path: Path) -> Secrets:
    if not path.exists():
        credentials.save(
            path, Secrets(tls.new_certificate(), Identity().seed, secrets.token_urlsafe(24))
        )
    return credentials.load(path, Secrets)


def _addresses(bound: socket.socket, settings: Settings) -> tuple[Address, Address]:
    """Where this machine dials the master, and where others do."""
    host, port = bound.getsockname()[:2]
    if not ipaddress.ip_address(host).is_unspecified:
        return Address(host, port), settings.advertise or Address(settings.listen.host, port)
    loopback = "::1" if bound.family == socket.AF_INET6 else "127.0.0.1"
    return Address(loopback, port), settings.advertise or Address(socket.gethostname(), port)


class Master:
    def __init__(self, settings: Settings, agents: list[LocalAgent]) -> None:
        self._settings = settings
        self._agents = agents
        self._secrets = _load_secrets(settings.home / "secrets.json")
        self._tls = tls.Server(self._secrets.certificate)
        self._identity = Identity(self._secrets.seed)
        self._store = Store(settings.home / "store")
        self._db = open_catalog(settings.home / "catalog.db", durable=settings.durable)
        self._members = Members(self._db)
        self._local: dict[bytes, Member] = {}

    async def run(self, reactor: Any) -> None:
        settings, journal = self._settings, Journal(self._db)
        bound = listener.bind(settings.listen)
        near, public = _addresses(bound, settings)
        hub = Hub(reactor, self._store, journal, self._members, self._identity, settings)
        hub.scheduler.enrolled.update(m.name for m in self._members.hosts() if not m.banned)
        hub.datasets.restore()
        hub.renting.restore()
        hub.jobs.restore()
        if settings.keep:
            hub.jobs.clear_away()
        hub.renting.connect(near, public, self._tls.pin, settings.home)
        for agent in self._agents:
            self._attach(agent, near)
        members = MemberCalls(
            hub, self._members, self._local.values(), public, self._identity.public
        )
        local = {member.name: False for member in self._local.values() if not member.own}
        datasets = DatasetCalls(hub, self._members, local)
        jobs = JobCalls(hub)
        calls = [DataCalls(hub), jobs, datasets, members, RentingCalls(hub, jobs)]
        calls.append(OverviewCalls(hub, jobs, members))
        calls.append(SnapshotCalls(hub, self._db, public))
        if settings.burst:
            from master.burst.serving import NodeCalls

            calls.append(NodeCalls(hub.renting.lease_left, settings.home))
        if not settings.temporary:
            from master import operations

            calls += operations.start(hub, jobs, settings, public, self._tls, self._identity.seed)
        self._note_login = hub.retention.note_login
        site = Site(reactor, calls, self._authenticate)
        listener.listen(
            reactor,
            bound,
            self._tls,
            {
                tls.FRAMED: lambda: Session(hub, self._admit, settings.lease),
                CALLS: lambda: Caller(hub, self._authenticate),
            },
            site,
        )
        reactor.addSystemEventTrigger("before", "shutdown", hub.timelines.save_all)
        reactor.addSystemEventTrigger("after", "shutdown", hub.commit)

        while any(agent.name not in hub.sessions for agent in self._agents):
            if not all(agent.alive for agent in self._agents):
                raise BitdewError("the master's own agent did not start")
            await deferLater(reactor, 0.005)
        login = credentials.Login(
            near,
            self._tls.pin,
            self._secrets.operator_token,
            str(self._store.root),
            not settings.durable,
        )
        if settings.temporary:
            print(msgspec.json.encode(login).decode(), flush=True)
        else:
            credentials.save(settings.home / OPERATOR_FILE, login)
            log.info(
                "jobs' certificates are signed by {key}", key=fingerprint(self._identity.public)
            )
            log.info(
                "listening on {public}, with state in {home}", public=public, home=settings.home
            )
        LoopingCall(hub.audits.spot_check).start(settings.spot_check, now=False)
        LoopingCall(self._note_uptime, hub).start(UPTIME_SECONDS, now=False)
        ticking: Deferred[Any] = LoopingCall(self._tick, hub).start(_TICK_SECONDS, now=False)
        await ticking

    def _tick(self, hub: Hub) -> None:
        hub.tick()
        hub.renting.turn()
        if self._settings.temporary:
            hub.jobs.fail_the_stuck()
        for agent in self._agents:
            agent.revive()

    def _note_uptime(self, hub: Hub) -> None:
        hub.store.drop_stale_partials()
        with suppress(sqlite3.OperationalError):  # or a full disk would end this loop for good
            self._members.note_online(list(hub.sessions))

    def _attach(self, agent: LocalAgent, address: Address) -> None:
        identity, own = Identity(), agent.name == OWN_SLOTS
        self._local[identity.public] = Member(
            agent.name,
            MASTER if own else agent.name,
            trusted=own,
            slots=agent.slots,
            own=own,
            reserved=own and self._settings.volunteers > 0,
        )
        store = str(self._store.root) if own else None
        agent.attach(
            credentials.Membership(
                address, self._tls.pin, self._identity.public, identity.seed, store, nearby=True
            )
        )

    def _admit(self, key: bytes, slots: int) -> Member | None:
        if key in self._local:
            return self._local[key]
        member = self._members.host(key)
        if member and member.slots != slots:
            self._members.note_slots(key, slots)
        return member

    def _authenticate(self, token: bytes) -> str | None:
        if secrets.compare_digest(token, self._secrets.operator_token.encode()):
            return OPERATOR
        if submitter := self._members.submitter(token):
            self._note_login(token)
        return submitter


def serve(settings: Settings, agents: list[LocalAgent]) -> None:
    with daemon.exclusive(settings.home, "a master"):
        check_finished(settings.home)
        main = Master(settings, agents).run
        daemon.run(main, supervised=settings.temporary, log=settings.log, log_bytes=LOG_BYTES)
