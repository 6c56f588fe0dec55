"""The master's end of an agent's connection."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import DecodeError, msgpack, structs
from twisted.internet.defer import Deferred
from twisted.internet.protocol import connectionDone
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure

from bitdew.data.names import DataChunk, is_valid, whole
from bitdew.errors import printable
from bitdew.store.items import CorruptError
from bitdew.wire import messages as m
from bitdew.wire import tls
from bitdew.wire.addresses import Address, plain_ip
from bitdew.wire.api import LogEntry
from bitdew.wire.framing import ProtocolError
from bitdew.wire.transfers import Export, Link, Unavailable
from certify.keys import ForgedError, Purpose, verify
from certify.receipts import Claim
from certify.reputation import LOSSES_TO_BAN
from master.catalog.members import Member
from master.core.hosts import MASTER, Host
from master.core.scheduler import FalseClaim
from master.hub import Hub
from master.introductions import Contact
from master.offers import Offers

_PROOF_SECONDS = 60
_PROBE_STEPS = 5
_UNKNOWN = "the master does not know this host: ask for a new invite"
_REVOKED = "its owner was revoked: ask for a new invite"
_BANNED = (
    f"its owner's results were wrong in {LOSSES_TO_BAN} jobs: check the machine's memory and "
    "cooling, and ask the operator for a pardon"
)
_CLONED = (
    "another agent connected with this host's key; if its folder was copied to a second machine, "
    "let each join by itself"
)

log = Logger()


@lru_cache(maxsize=16)  # agents dial again and again, and the operator need be told only once
def _mismatch(version: int) -> str:
    older = "agent" if version < m.PROTOCOL_VERSION else "master"
    versions = f"the agent speaks protocol {version} and the master {m.PROTOCOL_VERSION}"
    log.warn(
        "turned an agent away: {versions}: upgrade the {older}", versions=versions, older=older
    )
    return f"{versions}: upgrade the {older}"


class Session(Link):
    decoder = msgpack.Decoder(m.FromAgent)
    offers: Offers  # from the greeting on

    def __init__(
        self, hub: Hub, admit: Callable[[bytes, int], Member | None], lease: float
    ) -> None:
        super().__init__(hub.reactor, hub.store)
        self._hub = hub
        self._admit = admit
        self._lease = lease
        self._key = b""
        self._probing = False
        self._contact: Contact | None = None
        self._inventory: set[str] | None = set()
        self._challenges: dict[bytes, Deferred[bytes]] = {}
        self.host: Host | None = None

    def understands(self, greeting: bytearray) -> bool:
        try:
            version = msgpack.decode(greeting, type=m.AnyHello).version
        except (DecodeError, ValueError, RecursionError):
            return True  # it is no Hello of any version, and is dealt with as usual
        if version != m.PROTOCOL_VERSION:
            # A newer agent keeps dialling, to be there when the master has been upgraded.
            self.drop(_mismatch(version), final=version < m.PROTOCOL_VERSION)
        return self.open

    def beat(self) -> None:
        super().beat()
        if self.host and self._contact:
            self.offers.tell_credit()

    def handle(self, message: Any) -> None:
        hub, host = self._hub, self.host
        match message:
            case m.Hello() if not self.greeted:
                self._hello(message)
            case m.Goodbye():
                self.drop(printable(message.reason))
            case m.Report() if host:
                self._report(host, message)
            case m.Offering() if host:
                self.offers.receive(message.offer, message.resume)
            case m.Leave() if host and not host.own:
                self.offers.leave()
            case m.Saved() if host:
                hub.scheduler.saved(host, message.run, message.checkpoint, hub.now())
            case m.Preparing() if host:
                hub.scheduler.preparing(host, message.job, hub.now(), done=message.done)
            case m.Abandon() if host:
                hub.scheduler.abandon(host, message.run, message.excuse, printable(message.reason))
            case _ if host and self._contact:
                self._handle_data(host, self._contact, message)
            case m.Have() | m.Room() if host:
                pass  # the master's own slots work in its store, which it knows
            case _:
                raise ProtocolError(f"{type(message).__name__} is out of place")
        hub.poke()

    def _handle_data(self, host: Host, contact: Contact, message: Any) -> None:
        hub, placement = self._hub, self._hub.placement
        match message:
            case m.Have():
                for data_id in message.ids:
                    # Until the list is whole, the host's copies would all look spare.
                    if self._inventory is not None and data_id in placement.holdings.data:
                        self._inventory.add(data_id)
                    else:
                        placement.stored(host.name, data_id)
            case m.Room():
                for data_id in self._inventory or ():
                    placement.stored(host.name, data_id)
                self._inventory = None
                placement.room_reported(host, message.free)
                placement.keep_within(host.name, message.quota)
                hub.scheduler.leftovers.make_room(host)
            case m.Lack():
                for data_id in message.ids:
                    placement.failed(host.name, data_id, hub.now())
            case m.Locate():
                for data_id in message.ids:
                    self.send(hub.introductions.locate(contact, data_id))
            case m.Summon():
                hub.introductions.summon(contact, message)
            case m.Tunnel() | m.TunnelEnd():
                contact.forwarder.forward(message)
            case m.Suspect():
                chunk = placement.grant(host.name, message.id)
                if chunk and message.holder in placement.holders(whole(chunk.id)):
                    hub.audits.request(message.holder, chunk)
            case m.Relayed():
                if chunk := placement.grant(host.name, message.id):
                    hub.scheduler.relayed(whole(chunk.id), min(message.size, chunk.size))
            case m.Late():
                if message.peer in contact.acquaintances:
                    hub.sessions[message.peer].probe()
            case m.Proof():
                self._answer(message.nonce, message.digest)
            case _:
                raise ProtocolError(f"{type(message).__name__} is out of place")

    async def provide(self, request: m.Get) -> Export | None:
        host = self.host
        chunk = host and self._hub.placement.grant(host.site, request.id)
        if not chunk or not host:
            raise Unavailable
        await self._hub.gatherer.obtain(chunk)
        return None if host.own else self.store.export(request.id)

    def probe(self) -> None:
        """A frozen host closes no socket. Going offline costs it little: it resumes its runs."""
        if self.host and not self.host.own and not self._probing:
            self._probing = True
            Deferred.fromCoroutine(self._probe(self.host))

    async def _probe(self, host: Host) -> None:
        heard = self.heard
        self.send(m.Ping())
        # In steps, so that a pause of the master's own is not held against the host.
        for _ in range(_PROBE_STEPS):
            await deferLater(self.reactor, host.record.patience / _PROBE_STEPS)
            if self.heard != heard or self.host is not host:
                break
        else:
            host.record.patience = min(self._lease, 2 * host.record.patience)
            self.parting = "it did not answer a ping"
            self.abort()
        self._probing = False

    async def challenge(self, data_id: str, nonce: bytes) -> bytes:
        """The host's proof that it holds a chunk; empty if it gives none in time."""
        if not self.open:
            return b""
        answer: Deferred[bytes] = Deferred()
        self._challenges[nonce] = answer
        timer = self.reactor.callLater(_PROOF_SECONDS, self._answer, nonce, b"")
        self.send(m.Prove(data_id, nonce))
        digest = await answer
        if timer.active():
            timer.cancel()
        return digest

    def _answer(self, nonce: bytes, digest: bytes) -> None:
        if answer := self._challenges.pop(nonce, None):
            answer.callback(digest)

    def drop(self, reason: str, *, final: bool = False, member: bool = True) -> None:
        super().drop(reason, final=final, member=member)
        self._leave()

    def shut_out(self, *, revoked: bool) -> None:
        """A banned agent keeps dialling, so that a pardon is all that it takes."""
        self.drop(_REVOKED if revoked else _BANNED, final=revoked, member=not revoked)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._leave()
        super().connectionLost(reason)

    def _leave(self) -> None:
        if host := self.host:
            self.host = None
            del self._hub.sessions[host.name]
            self._hub.scheduler.host_down(host, self._hub.now())
            if self._contact:
                self._hub.introductions.leave(self._contact)
            for nonce in list(self._challenges):
                self._answer(nonce, b"")
            self._hub.act()  # what was meant for this connection must not reach the next
            log.info("{name} is offline: {why}", name=host.name, why=self.parting)

    def _hello(self, hello: m.Hello) -> None:
        try:
            verify(hello.key, Purpose.HELLO, tls.channel_secret(self.transport), hello.signature)
        except ForgedError as error:
            raise ProtocolError(str(error)) from None
        member = self._admit(hello.key, hello.slots)
        if member is None:
            self.drop(_UNKNOWN, final=True, member=False)
            return
        if member.banned:
            self.shut_out(revoked=member.revoked)
            return
        if earlier := self._hub.sessions.get(member.name):
            earlier.drop(_CLONED, final=True)
        self._key = hello.key
        self.host = Host(
            member.name,
            member.owner,
            hello.slots,
            hello.python,
            trusted=member.trusted,
            own=member.own,
            reserved=member.reserved,
            uptime=max(member.uptime, 0.01),
            memory=hello.memory,
            platform=hello.platform,
            briefed=False,
        )
        self.offers = Offers(self._hub, self, self.host)
        self.greet(self._lease)
        peer = self.transport.getPeer()
        seen_as = Address(str(plain_ip(peer.host)), peer.port)
        if hello.door and not member.own:
            self._contact = Contact(self, member.name, hello.door, seen_as)
            self._hub.introductions.arrive(self._contact)
        ticket_key = self._contact.ticket_key if self._contact else b""
        self.send(m.Welcome(member.name, self._lease, ticket_key, seen_as.host))
        self._hub.sessions[member.name] = self
        self._hub.scheduler.host_up(self.host)
        if self._contact:
            self.offers.tell_credit()
        log.info("{name} is online with {slots} slots", name=member.name, slots=hello.slots)

    def _report(self, host: Host, report: m.Report) -> None:
        try:
            claims = report.receipt.open(self._key)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"bad receipt: {error}") from None
        for job in {host.runs[claim.run].job for claim in claims if claim.run in host.runs}:
            if job not in self._hub.callers:
                self._hub.journal.add_receipt(job, host, self._key, report.receipt)
        for claim in claims:
            if not claim.outcome.failed and not is_valid(claim.outcome.output):
                raise ProtocolError("a claim names no output")
            if (run := host.runs.get(claim.run)) and (text := report.logs.get(claim.run)):
                entry = LogEntry(str(run.task.id), host.name, printable(text))
                self._hub.journal.add_log(run.job, entry)
            self._weigh(host, claim, report.inline.get(claim.outcome.output))

    def _weigh(self, host: Host, claim: Claim, content: bytes | None) -> None:
        hub, outcome, run = self._hub, claim.outcome, host.runs.get(claim.run)
        # A twin of this output may have been evicted from the shared store a moment ago.
        gone = outcome.failed or (host.own and not hub.store.has(outcome.output))
        holders = [] if gone else [host.site]
        if run and content is not None:
            try:
                hub.store.put(content, outcome.output)
                holders.append(MASTER)
            except CorruptError as error:
                raise ProtocolError(str(error)) from None
            except OSError as error:
                log.error("cannot write to {root}: {error}", root=hub.store.root, error=error)
        elif run and not host.trusted:
            datum = hub.placement.holdings.data.get(outcome.output)
            if datum and all(collection.key != run.job for collection in datum.collections):
                Deferred.fromCoroutine(self._count_once_shown(host, claim))
                return
        self._count(host, claim, holders)

    async def _count_once_shown(self, host: Host, claim: Claim) -> None:
        """Naming data from outside the job as a result must not make it readable."""
        try:
            await self.download(DataChunk(claim.outcome.output, claim.outcome.size), resume=False)
            if self.host is host:
                self._count(host, claim, [host.site, MASTER])
        except (Unavailable, OSError, ProtocolError):
            self.drop("a result was claimed but not delivered")
        self._hub.poke()

    def _count(self, host: Host, claim: Claim, holders: list[str]) -> None:
        if claim.outcome.failed:
            outcome = structs.replace(claim.outcome, failure=printable(claim.outcome.failure))
            claim = structs.replace(claim, outcome=outcome)
        try:
            self._hub.scheduler.claim(host, claim, holders, self._hub.now())
        except FalseClaim as error:
            raise ProtocolError(str(error)) from None
