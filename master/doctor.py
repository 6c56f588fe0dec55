"""What `bitdew doctor` examines: a master from its own machine, or a submitter's way to one."""

import ctypes
import socket
import subprocess
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

import msgspec
import psutil

from bitdew.client import homes
from bitdew.client.api import Api
from bitdew.doctor import contact, machine
from bitdew.doctor.findings import Finding, Verdict, fail, ok, skip, warn
from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address, plain_ip
from bitdew.wire.credentials import Login
from bitdew.wire.operating import Examination, Reflection

_SPARE_FILES = 512
_TIME_ERROR = 5
_TIMEX_BYTES = 512
_FREE_SPACE = "free some space: `bitdew forget` old jobs, `bitdew rm` data, or lower --retain"
_ADVERTISE = "give --advertise a name or an address at which volunteers reach this machine"
_REMEDIES = {
    "catalog": "make the master's home writable, free some space, and let no program lock it",
    "store": "make the master's home writable, and free some space",
    "disk": _FREE_SPACE,
    "files": "raise the limit on open files, and restart the master",
}


def examine(home: Path) -> Iterator[Finding]:
    try:
        login = homes.current_login()
    except (BitdewError, OSError) as error:
        yield fail("master", str(error), "if there is a grid here, set BITDEW_HOME to its folder")
        yield from _without_master(home)
        return
    nearby = bool(login.store)
    yield (reached := contact.reach("master", login.address, login.pin, nearby=nearby))
    if reached.verdict is not Verdict.OK:
        yield from _without_master(home) if nearby else contact.alone()
        return
    api = Api(login.address, login.pin, login.token, nearby=nearby)
    for finding in contact.compare(api, lambda api: api.call("GET", "/reflection", Reflection)):
        yield _own_clock() if nearby and finding.check == "clock" else finding
    try:
        master = api.call("GET", "/examination", Examination) if nearby else None
    except BitdewError as error:
        yield fail("health", str(error), "read master.log, and restart the master")
        return
    if master:
        yield from _of_master(home, login, master)


def _without_master(home: Path) -> Iterator[Finding]:
    yield _own_clock()
    yield _sandbox(home)
    yield machine.disk(home, _FREE_SPACE)
    yield machine.files(machine.file_limit(highest=True), 1000 + _SPARE_FILES, "1,000 hosts")


def _of_master(home: Path, login: Login, master: Examination) -> Iterator[Finding]:
    for check, fault in master.faults.items():
        yield fail("health", f"{check}: {fault}", _REMEDIES[check])
    if not master.faults:
        yield ok("health", "the catalog and the store can be written")
    yield from _advertised(master, login.pin)
    if not master.slots:
        yield skip("sandbox", "the master has no slots of its own")
    elif master.sandbox:
        yield _sandbox(home)
    else:
        found = "none: any submitter's job can read the master's keys"
        yield warn("sandbox", found, "leave out --no-sandbox, or use --slots 0")
    unfetched = f" ({master.unfetched} outputs were never fetched)" * bool(master.unfetched)
    yield machine.disk(home, _FREE_SPACE + unfetched)
    needed = master.enrolled + _SPARE_FILES
    yield machine.files(master.file_limit, needed, "its hosts")
    yield _hosts(master)


def _advertised(master: Examination, pin: bytes) -> Iterator[Finding]:
    address = master.advertised
    reached, found = contact.reach("advertised", address, pin), _resolve(address)
    if reached.verdict is not Verdict.OK and master.online:
        # Many routers do not turn a connection to their own public address back in.
        reached.verdict = Verdict.WARN
        reached.found += f"; yet {master.online} hosts are online, so try it from outside"
    elif reached.verdict is Verdict.OK and found and all(ip.is_loopback for ip in found):
        remedy = _ADVERTISE + ", and --listen 0.0.0.0:PORT" * master.listening.is_loopback
        reached = warn("advertised", f"invites say {address}, which is loopback here", remedy)
    yield reached
    own = {a.address.partition("%")[0] for link in psutil.net_if_addrs().values() for a in link}
    if not found:
        yield skip("nat", "the advertised name has no address here")
    elif not any(ip.is_loopback or str(ip) in own for ip in found):
        yield ok("nat", f"{found[0]} is not this machine's: it must forward port {address.port}")
    elif all(ip.is_loopback for ip in found):
        yield skip("nat", "the advertised address is loopback")
    elif any(ip.is_global for ip in found):
        yield ok("nat", "none: the advertised address is public, and this machine's own")
    else:
        yield ok("nat", f"{found[0]} is private: only hosts on the same network can join")


def _resolve(address: Address) -> list[IPv4Address | IPv6Address]:
    try:
        entries = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return [plain_ip(str(entry[4][0])) for entry in entries]


def _sandbox(home: Path) -> Finding:
    command = [sys.executable, "-P", "-m", "volunteer", "try-sandbox", str(home)]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return fail("sandbox", f"its trial crashed: {last}", "install bitdew again")
    return msgspec.json.decode(done.stdout, type=Finding)


def _own_clock() -> Finding:
    """The master has nobody to compare with, but the kernel knows whether it is being steered."""
    state = -1
    if sys.platform == "linux":  # with all fields zero, the call only reads
        state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))
    if state < 0:
        return skip("clock", "this system does not say whether it is synchronised")
    if state == _TIME_ERROR:
        found = "it is not synchronised, and invites and deadlines go by it"
        return warn("clock", found, contact.SET_CLOCK)
    return ok("clock", "it is synchronised")


def _hosts(master: Examination) -> Finding:
    """The master's own slots are always online, so they must not pass for a volunteer."""
    if not master.enrolled:
        return warn("hosts", "no volunteer has joined", "make an invite with `bitdew invite OWNER`")
    if not master.online:
        found = f"no volunteer is online, of {master.enrolled:,} that have joined"
        return warn(
            "hosts", found, "see `bitdew hosts`, and have one run `bitdew-volunteer doctor`"
        )
    hosts = master.pythons
    found = ", ".join(f"{count:,} with Python {python}" for python, count in hosts.items())
    if len(hosts) == 1:
        return ok("hosts", f"online: {found}")
    remedy = "job files run on all; a notebook's functions only on the submitter's version"
    return warn("hosts", f"online: {found}", remedy)
