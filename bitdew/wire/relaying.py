"""Passes tunnelled bytes between two hosts. They are TLS records, which a relay cannot read."""

from collections import Counter
from collections.abc import Callable

from bitdew import limits
from bitdew.wire.framing import ProtocolError
from bitdew.wire.messages import Tunnel, TunnelCredit, TunnelEnd
from bitdew.wire.transfers import Link

WINDOW_BYTES = limits.MIB
"""How much a sender may have inside a relay, for each destination."""


class Forwarder:
    """Relays what arrives on one link."""

    def __init__(self, link: Link, name: str, find: Callable[[str], Link | None]) -> None:
        self._link = link
        self._name = name
        self._find = find
        self._held: Counter[str] = Counter()

    def forward(self, message: Tunnel | TunnelEnd) -> None:
        peer, target = message.peer, self._find(message.peer)
        if isinstance(message, TunnelEnd):
            if target and target.writable:  # else the other end finds out by the silence
                target.send(TunnelEnd(self._name, message.circuit))
            return
        cost = charge(message.content)
        self._held[peer] += cost
        if self._held[peer] > WINDOW_BYTES:
            raise ProtocolError("a tunnel ignores its window")
        if target:
            target.send(Tunnel(self._name, message.circuit, message.content))
        else:
            self._link.send(TunnelEnd(peer, message.circuit))
        (target or self._link).when_writable(lambda: self._credit(peer, cost))

    def _credit(self, peer: str, amount: int) -> None:
        self._held[peer] -= amount
        if not self._held[peer]:
            del self._held[peer]
        self._link.send(TunnelCredit(peer, amount))


def charge(content: bytes) -> int:
    """What a packet takes of the window: even an empty one needs memory."""
    return len(content) + 256
