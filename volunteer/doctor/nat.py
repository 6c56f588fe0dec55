"""What lies between this machine and its peers, judged from how the master sees it."""

import http.client

from msgspec import DecodeError, msgpack, structs

from bitdew.doctor import contact
from bitdew.doctor.findings import Finding, ok, skip, warn
from bitdew.wire.addresses import Address, plain_ip
from bitdew.wire.operating import Checkup, Reflection
from bitdew.wire.proxies import proxy_for
from volunteer.peers import sockets

_WAIT_SECONDS = 5
_RELAYED = (
    "work goes on, more slowly, through a relay; for direct routes, use IPv6, or set the router "
    "to keep ports (often called static-port, endpoint-independent or full-cone NAT)"
)


def examine(master: Address, pin: bytes, checkup: Checkup) -> Finding:
    if proxy_for(master):
        remedy = "work goes on through a relay; if the master can be reached without, use NO_PROXY"
        return warn("nat", "proxy: peers cannot learn this machine's address", remedy)
    try:
        local, reflection, _ = _look(master, pin, checkup)
        second = None
        if reflection.seen_as.port != local.port:  # only then is a second port worth opening
            local, reflection, second = _look(
                master, pin, structs.replace(checkup, second_port=True)
            )
    except (OSError, http.client.HTTPException, DecodeError) as error:
        return skip("nat", f"the master did not say how it sees this machine: {error}")
    return classify(local, reflection.seen_as, second)


def classify(local: Address, seen: Address, second: int | None) -> Finding:
    """`second` is the port as which another destination saw the same local one."""
    if seen == local:
        return ok("nat", f"none: the master sees {seen.host}, this machine's own address")
    if seen.port == local.port or seen.port == second:
        return ok("nat", f"ordinary, at {seen.host}: peers can punch holes through it")
    if second is None:
        found = f"probably symmetric, at {seen.host}: it changes ports, and the master's second "
        return warn("nat", found + "port, which would tell for sure, is out of reach", _RELAYED)
    return warn("nat", f"symmetric, at {seen.host}: each peer would see another port", _RELAYED)


def _look(master: Address, pin: bytes, checkup: Checkup) -> tuple[Address, Reflection, int | None]:
    """Dials as the agent does, but from another port, so as to take none of its callers."""
    secure, shown = contact.secure(sockets.connect(master, Address("", 0), _WAIT_SECONDS))
    with secure:
        if shown != pin:
            raise OSError("another certificate than the pinned one was shown")
        host, port = secure.getsockname()[:2]
        local, client = Address(str(plain_ip(host)), port), http.client.HTTPConnection(*master)
        client.sock = secure
        client.request("POST", "/checkups", msgpack.encode(checkup))
        reflection = msgpack.decode(client.getresponse().read(), type=Reflection)
        if reflection.second_port is None:
            return local, reflection, None
        second = Address(secure.getpeername()[0], reflection.second_port)
        return local, reflection, _port_seen_by(second, Address(host, port))


def _port_seen_by(target: Address, local: Address) -> int | None:
    try:
        with sockets.connect(target, local, _WAIT_SECONDS) as connection:
            answer = connection.makefile("rb").read(2)
    except OSError:
        return None
    return int.from_bytes(answer) if len(answer) == 2 else None
