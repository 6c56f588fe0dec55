"""HOST:PORT, with IPv6 hosts in brackets."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta

from bitdew.errors import BitdewError

Pin = Annotated[bytes, Meta(min_length=32, max_length=32)]  # SHA-256 of a certificate


def plain_ip(host: str) -> IPv4Address | IPv6Address:
    """An IPv4 address as itself, also if a dual-stack socket wrapped it in IPv6."""
    ip = ip_address(host)
    return getattr(ip, "ipv4_mapped", None) or ip


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        raise BitdewError(f"{text!r} is not an address of the form HOST:PORT")

    @property
    def is_loopback(self) -> bool:
        try:
            return plain_ip(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
