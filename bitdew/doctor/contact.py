"""Checks that compare this machine with its master."""

import hashlib
import platform
import socket
import ssl
import time
from collections.abc import Callable, Generator
from contextlib import closing
from importlib.metadata import version

from bitdew.client.api import Api
from bitdew.doctor.findings import Finding, fail, ok, skip, warn
from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address
from bitdew.wire.messages import PROTOCOL_VERSION
from bitdew.wire.operating import Reflection
from bitdew.wire.proxies import Proxy, proxy_for

_WAIT_SECONDS = 5
_SKEW_SECONDS = 30
SET_CLOCK = "turn on time synchronisation, on Linux with `timedatectl set-ntp true`"


def secure(plain: socket.socket) -> tuple[ssl.SSLSocket, bytes]:
    """The connection under TLS, and the pin of whatever answered. Compare it before sending."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    secured = context.wrap_socket(plain)
    return secured, hashlib.sha256(secured.getpeercert(True) or b"").digest()


def _shown_pin(address: Address, proxy: Proxy | None) -> bytes:
    with socket.create_connection(proxy.address if proxy else address, _WAIT_SECONDS) as plain:
        if proxy:
            proxy.tunnel(plain, address)
        secured, pin = secure(plain)
        secured.close()
        return pin


def reach(check: str, address: Address, pin: bytes, *, nearby: bool = False) -> Finding:
    try:
        proxy = None if nearby else proxy_for(address)
    except BitdewError as error:
        return fail(check, str(error), "mend HTTPS_PROXY, or name the master in NO_PROXY")
    route = f"{address} through the proxy at {proxy.address}" if proxy else str(address)
    try:
        if _shown_pin(address, proxy) == pin:
            return ok(check, f"{route} answers, with the pinned certificate")
        found = f"{route} shows another certificate than the pinned one"
        remedy = (
            "exempt it from any TLS inspection or load balancer on the way; "
            "if the master's state was replaced, members need new invites"
        )
    except OSError as error:
        found = f"cannot reach {route}: {error.strerror or error}"
        if "handshake operation timed out" in found:
            found = f"{route} takes the connection, but does not answer"
            remedy = "the master is frozen or overloaded, or something else listens there"
        elif isinstance(error, ssl.SSLError):
            remedy = "what answers there is no master: check the port"
        elif proxy:
            remedy = "check HTTPS_PROXY, and that the proxy allows CONNECT to that port"
        elif isinstance(error, socket.gaierror):
            remedy = (
                "check this machine's DNS, and the name that the master is given to --advertise"
            )
        elif isinstance(error, ConnectionRefusedError):
            remedy = (
                "nothing listens there: start the master, or check its --listen and --advertise"
            )
        else:
            remedy = f"let TCP port {address.port} through the firewalls, or set HTTPS_PROXY"
    return fail(check, found, remedy)


def compare(
    api: Api, ask: Callable[[Api], Reflection]
) -> Generator[Finding, None, Reflection | None]:
    """The findings on the clock and on versions. Returns the master's answer, if it gave one."""
    with closing(api):
        try:
            asked = time.time()
            reflection = ask(api)
        except BitdewError as error:
            yield fail("member", str(error), "ask the operator")
            return None
    yield _clock(reflection.time, asked, time.time())
    yield _versions(reflection)
    return reflection


def alone() -> list[Finding]:
    """In place of `compare`."""
    return [skip("clock", "no master to compare with"), skip("versions", _own_version())]


def _clock(masters: float, asked: float, answered: float) -> Finding:
    ahead = min(max(0.0, asked - masters), answered - masters)  # the least that is certain
    if abs(ahead) < _SKEW_SECONDS:
        return ok("clock", f"within {abs(ahead) + answered - asked:.1f} s of the master's")
    found = f"{abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the master's"
    return warn("clock", found, f"{SET_CLOCK}, on whichever of the two is wrong")


def _own_version() -> str:
    return f"bitdew {version('bitdew')} on Python {platform.python_version()}"


def _versions(master: Reflection) -> Finding:
    found = _own_version() + f"; the master has {master.version}" * bool(master.version)
    if master.protocol != PROTOCOL_VERSION:
        older = "this machine" if master.protocol > PROTOCOL_VERSION else "the master"
        found += f"; their protocols are {PROTOCOL_VERSION} and {master.protocol}"
        return fail("versions", found, f"upgrade bitdew on {older}")
    if master.version not in ("", version("bitdew")):
        return warn("versions", found, "install the same version on both")
    return ok("versions", found)
