"""What a volunteer allows."""

import os
from dataclasses import dataclass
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


def physical_memory() -> int:
    """0 where the system does not say."""
    if not hasattr(os, "sysconf"):
        return 0
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
