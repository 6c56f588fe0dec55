"""Loopback is shared with other users, and with every web page in this user's browser."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import psutil

from bitdew.wire.addresses import plain_ip

_LOCAL_NAMES = ("localhost", "127.0.0.1")
_CLIENTS_REMEMBERED = 8


class OwnProcesses:
    """Asks the system whether the other end of a connection is in a process of this user."""

    def __init__(self) -> None:
        self._user = psutil.Process().username()
        self._recent: deque[int] = deque(maxlen=_CLIENTS_REMEMBERED)

    def include(self, theirs: tuple[str, int], ours: tuple[str, int]) -> bool:
        recent = self._recent.copy()
        for pid in chain(reversed(recent), reversed(psutil.pids())):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.username() == self._user and any(
                    each.raddr and (_plain(each.laddr), _plain(each.raddr)) == (theirs, ours)
                    for each in process.net_connections("tcp")
                ):
                    if pid not in recent:
                        self._recent.append(pid)
                    return True
        return False


def _plain(address: Any) -> tuple[str, int]:
    """Java dials IPv4 addresses from IPv6 sockets."""
    return str(plain_ip(address.ip)), address.port


def objection(headers: Mapping[str, str]) -> str | None:
    """A page can neither drop these headers, nor hide the name by which it came here."""
    marked = any(name in ("origin", "referer") or name.startswith("sec-fetch-") for name in headers)
    if marked or headers.get("user-agent", "").startswith(("Mozilla", "Opera")):
        return "the gateway does not serve web browsers"
    if headers.get("host", "").lower().partition(":")[0] not in _LOCAL_NAMES:
        return f"call the gateway {' or '.join(_LOCAL_NAMES)}"
    return None
