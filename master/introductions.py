"""Tells hosts where data is and how to reach each other, and relays for those that cannot."""

import secrets
from math import inf
from random import choice
from typing import TYPE_CHECKING

from bitdew.data.names import whole
from bitdew.errors import shorten
from bitdew.wire import messages as m
from bitdew.wire.addresses import Address
from bitdew.wire.relaying import Forwarder
from bitdew.wire.tickets import ticket
from bitdew.wire.transfers import Link

if TYPE_CHECKING:
    from master.hub import Hub

_PARTINGS = 20_000
_PARTING_LENGTH = 200
_PUNCH_SECONDS = 3  # by when a host that got no direct link has asked for a relay
_MASTER_CARD = m.Card(m.MASTER_RELAY, bytes(32), [])


class Contact:
    """A connected volunteer, as its peers may know it."""

    def __init__(self, link: Link, name: str, door: m.Door, seen_as: Address) -> None:
        self.link = link
        self.name = name
        self.door = door
        self.seen_as = seen_as
        self.ticket_key = secrets.token_bytes(32)
        self.acquaintances: dict[str, Contact] = {}
        """Those whom it may dial, and who may dial it."""
        self.forwarder = Forwarder(link, name, self._link_of)
        self.relay: Contact | None = None
        self.linked = False
        self.punched_at = inf
        self.relayed = False

    @property
    def reachable(self) -> bool:
        return self.door.listening and self.door.local == self.seen_as

    def card_for(self, reader: "Contact") -> m.Card:
        """The address that the host advertises goes only to those behind the same router."""
        addresses = []
        if self.door.listening and self.seen_as.host == reader.seen_as.host:
            addresses.append(self.door.local)
        if self.door.listening:
            addresses.append(self.seen_as)
        here = self.door.machine == reader.door.machine and reader.door.local.is_loopback
        usable = [address for address in addresses if here or not address.is_loopback]
        return m.Card(self.name, self.door.pin, list(dict.fromkeys(usable)))

    def meet(self, other: "Contact") -> None:
        self.acquaintances[other.name], other.acquaintances[self.name] = other, self

    def _link_of(self, name: str) -> Link | None:
        return self.acquaintances[name].link if name in self.acquaintances else None


class Introductions:
    def __init__(self, hub: "Hub") -> None:
        self._hub = hub
        self._contacts: dict[str, Contact] = {}
        self._relays: dict[Contact, None] = {}
        self.partings: dict[str, str] = {}
        """Why each of the latest to go offline did."""

    def arrive(self, contact: Contact) -> None:
        self._contacts[contact.name] = contact
        self.partings.pop(contact.name, None)
        self.set_relaying(contact.name, contact.door.relays)

    def set_relaying(self, name: str, relays: bool) -> None:
        contact = self._contacts.get(name)
        if contact and relays and contact.reachable:
            self._relays[contact] = None
        elif contact:
            self._relays.pop(contact, None)

    def leave(self, contact: Contact) -> None:
        del self._contacts[contact.name]
        self.partings[contact.name] = shorten(contact.link.parting, _PARTING_LENGTH)
        if len(self.partings) > _PARTINGS:
            del self.partings[next(iter(self.partings))]
        self._relays.pop(contact, None)
        for other in contact.acquaintances.values():
            del other.acquaintances[contact.name]
            other.link.send(m.Gone(contact.name))
        contact.acquaintances.clear()

    def route_of(self, name: str) -> str:
        """The most roundabout way by which a host has had to reach a peer; empty if not known."""
        contact = self._contacts.get(name)
        if contact is None:
            return ""
        if contact.relayed:
            return "relayed"
        if contact.punched_at + _PUNCH_SECONDS < self._hub.now():
            return "punched"
        return "direct" if contact.reachable or contact.linked else ""

    def locate(self, reader: Contact, data_id: str) -> m.Located:
        placement = self._hub.placement
        datum = placement.holdings.data.get(whole(data_id))
        if datum is None or not placement.grant(reader.name, data_id):
            return m.Located(data_id, [], None)
        sources = []
        for name in placement.swarm.sources(reader.name, datum):
            if holder := self._contacts.get(name):
                reader.meet(holder)
                permission = ticket(holder.ticket_key, reader.door.pin, data_id)
                relay = self._relay_between(reader, holder)
                sources.append(
                    m.Source(
                        holder.card_for(reader),
                        permission,
                        relay.card_for(reader) if relay else None,
                    )
                )
        return m.Located(
            data_id,
            sources,
            self._hub.datasets.origin(
                datum, trusted=placement.depots.online[reader.name].may_see_private
            ),
        )

    def summon(self, caller: Contact, summons: m.Summon) -> None:
        peer, relay = caller.acquaintances.get(summons.peer), caller.relay
        if peer is None:
            return
        self._note_route(caller, peer, relayed=summons.via is not None)
        if summons.via is None:
            # Both are told at once: a hole is punched only if both dial together.
            peer.link.send(m.Dial(caller.card_for(peer)))
            caller.link.send(m.Dial(peer.card_for(caller)))
        elif summons.via == m.MASTER_RELAY:
            peer.link.send(m.Dial(caller.card_for(peer), _MASTER_CARD))
        elif relay and relay.name == summons.via and relay is not peer and relay.link.open:
            peer.meet(relay)
            peer.link.send(m.Dial(caller.card_for(peer), relay.card_for(peer)))

    def _note_route(self, caller: Contact, peer: Contact, *, relayed: bool) -> None:
        plain = caller.reachable or peer.reachable or caller.seen_as.host == peer.seen_as.host
        for contact in caller, peer:
            if relayed:
                contact.relayed = True
            elif plain:
                contact.linked = True
            else:
                contact.punched_at = min(contact.punched_at, self._hub.now())

    def _relay_between(self, reader: Contact, holder: Contact) -> Contact | None:
        """A host keeps one relay, so that it needs one link for all its tunnels."""
        if reader.reachable or holder.reachable:
            return None
        if reader.relay not in self._relays:
            reader.relay = choice(list(self._relays)) if self._relays else None
        if reader.relay:
            reader.meet(reader.relay)
        return reader.relay
