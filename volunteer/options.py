"""What a volunteer allows."""

from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Network, IPv6Network


@dataclass(frozen=True)
class Options:
    slots: int
    env: dict[str, str]
    listen: bool = True
    port: int = 0
    relay: bool = True
    disk: int | None = None
    source_networks: tuple[IPv4Network | IPv6Network, ...] = ()
    memory: int | None = None  # for each slot
    sandbox: bool = True


@cache
def physical_memory() -> int:
    import psutil

    return psutil.virtual_memory().total
