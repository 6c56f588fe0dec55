"""HOST:PORT, with IPv6 hosts in brackets."""

from typing import NamedTuple
from urllib.parse import urlsplit

from bitdew.errors import BitdewError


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

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
