"""Fetches a range of bytes from a URL that a job names, without opening the home network to it.

This blocks, so an agent calls it in a thread. Errors may travel back to the job's author: they
hold neither the address that a name resolved to nor the server's own words.
"""

import ftplib
import http.client
import io
import re
import socket
import ssl
import string
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote_to_bytes, urlsplit

from bitdew.wire.pacing import Meter

ATTEMPTS = 5
FIRST_PAUSE = 0.25  # seconds; it doubles
SILENCE = 20.0  # seconds
SLOWEST = 16 * 1024  # bytes a second
PATIENCE = 60.0  # seconds by which a fetch may fall behind that pace
MOST_SKIPPED = 256 * 1024 * 1024  # to reach a range on a server that only sends whole files

_PORTS = {"http": 80, "https": 443, "ftp": 21}
_MOST_ADDRESSES = 4
_MOST_CHATTER = 256 * 1024  # headers and FTP replies
_CONTENT_RANGE = re.compile(r"bytes (\d{1,20})-\d+/(\d{1,20}|\*)")

_NAT64 = IPv6Network("64:ff9b::/96")
_UNICAST6 = IPv6Network("2000::/3")
# What `is_global` lets through in some or all versions of Python.
_NOT_GLOBAL = [
    ip_network("168.63.129.16/32"),  # Azure's service for the machine that asks
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("224.0.0.0/4"),
    ip_network("2001::/23"),  # Teredo, and
    ip_network("2002::/16"),  # 6to4: tunnels that can end behind a home's router
    ip_network("3fff::/20"),
]


class OriginError(Exception):
    """The range was not to be had, for the reason in the message."""


class _Setback(Exception):
    """Another attempt may do better."""


@dataclass(frozen=True)
class SourcePolicy:
    allowed: tuple[IPv4Network | IPv6Network, ...] = ()  # by the owner, whatever they are
    own: tuple[str, ...] = ()  # this host's local and public addresses

    def __post_init__(self) -> None:
        for address in self.own:
            ip_address(address)  # a name here is the caller's mistake, and no server's

    def refusal(self, address: str) -> str | None:
        """Why this address may not be dialled, or None if it may."""
        ip = _unwrapped(address)
        if any(ip in network for network in self.allowed):
            return None
        foreign = ip.version == 6 and ip not in _UNICAST6
        if foreign or not ip.is_global or any(ip in network for network in _NOT_GLOBAL):
            return "is not on the public internet"
        for own in map(_unwrapped, self.own):
            if ip.packed[:8] == own.packed[:8]:  # all of an IPv4 address, or the /64
                return "is on this host's own network"
        return None


def _unwrapped(address: str) -> IPv4Address | IPv6Address:
    """The address that packets end up at."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and (ip.ipv4_mapped or ip in _NAT64):
        return IPv4Address(ip.packed[-4:])
    return ip


def ftp_path(url_path: str) -> str:
    """A URL's path as a server wants it, relative to the login's folder, for a latin-1 session."""
    return unquote_to_bytes(url_path.removeprefix("/")).decode("latin-1")


def fetch_range(
    url: str, start: int, length: int, path: Path, policy: SourcePolicy, pace: Meter | None = None
) -> None:
    """Make `path` hold bytes [start, start + length) of the URL, going on from what it holds.

    What arrived stays there after a failure. The caller checks the hash, and removes a file that
    fails the check.
    """
    if start < 0 or length < 0:
        raise OriginError("a range cannot be negative")
    skipping = min(start, MOST_SKIPPED) / (64 * SLOWEST)  # worth it only if it is quick
    origin = _Origin(url, policy, PATIENCE + length / SLOWEST + skipping, pace or Meter())
    try:
        with path.open("ab") as file:
            if file.tell() > length:
                _empty(file)
            _download(origin, start, start + length, file)
    except OSError as error:
        raise OriginError(f"cannot store the download: {error.strerror}") from None


def _download(origin: "_Origin", start: int, end: int, file: BinaryIO) -> None:
    for attempt in range(1, ATTEMPTS + 1):
        if start + file.tell() == end:
            return
        try:
            with closing(origin.blocks(start, start + file.tell(), end)) as blocks:
                for block in blocks:
                    if block is None:
                        _empty(file)
                    else:
                        file.write(block)
            return
        except _Setback as setback:
            if attempt == ATTEMPTS:
                raise OriginError(f"{origin.host} {setback}; tried {ATTEMPTS} times") from None
            time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))


def _empty(file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()


class _Origin:
    """One URL, whose name is resolved once: a second answer could lead somewhere else."""

    def __init__(self, url: str, policy: SourcePolicy, seconds: float, pace: Meter) -> None:
        try:
            self._url = urlsplit(url)
            self._port = self._url.port or _PORTS.get(self._url.scheme, 0)
            self.host = (self._url.hostname or "").encode("idna").decode()
        except ValueError:
            raise OriginError("the URL is malformed") from None
        if self._url.scheme not in _PORTS:
            raise OriginError("only http, https and ftp URLs are fetched")
        if "@" in self._url.netloc:
            raise OriginError("a URL with a user name or a password is not fetched")
        if not re.fullmatch(r"[\w.:-]{1,253}", self.host) or not url.isprintable():
            raise OriginError("the URL is malformed")
        self._policy = policy
        self._addresses: list[str] = []
        self._deadline = time.monotonic() + PATIENCE
        self._last_deadline = time.monotonic() + seconds
        self._allowance = 0
        self._pace = pace

    def blocks(self, start: int, wanted: int, end: int) -> Generator[bytes | None, None, None]:
        """One attempt at [wanted, end). None means that it starts over from `start`."""
        self._allowance = _MOST_CHATTER
        opening = self._ftp if self._url.scheme == "ftp" else self._http
        try:
            with opening(wanted, end) as (position, body):
                # A server that will not resume may have a new file, so the old bytes go.
                if wanted > start and (body is None or position <= start):
                    yield None
                    if body is None:
                        raise _Setback("would not resume")
                    wanted = start
                if body is None:
                    raise self._too_short()
                if not 0 <= wanted - position <= MOST_SKIPPED:
                    raise OriginError(f"{self.host} does not send the range that it is asked for")
                self._allowance += 2 * (end - position)  # with room for chunked encoding
                while position < end:
                    block = body.read1(min(self._pace.piece, end - position))
                    if not block:
                        raise _Setback("cut the download short")
                    yield block[max(0, wanted - position) :]
                    position += len(block)
                    if pause := self._pace.charge(len(block)):
                        self._deadline += pause  # our own slowness is not the server's
                        self._last_deadline += pause
                        time.sleep(pause)
        except ssl.SSLCertVerificationError:
            raise OriginError(f"{self.host} has no valid certificate") from None
        except ftplib.error_perm as error:
            code = re.sub("[^0-9]", "?", str(error)[:3])
            raise OriginError(f"{self.host} answered {code}") from None
        except (http.client.HTTPException, ftplib.Error, EOFError, ValueError):
            raise _Setback("broke off, or gave an answer that makes no sense") from None
        except OSError as error:
            raise _Setback(f"failed ({error.strerror or 'timed out'})") from None

    @contextmanager
    def _http(self, wanted: int, end: int) -> Iterator[tuple[int, io.BufferedIOBase | None]]:
        """Where the body starts, and the body unless the server has no such range."""
        with self._connect() as plain, self._secured(plain) as connection:
            request = http.client.HTTPConnection(self.host, self._port)
            request.default_port = _PORTS[self._url.scheme]
            request.sock = connection
            target = (self._url.path or "/") + (f"?{self._url.query}" if self._url.query else "")
            headers = {"Range": f"bytes={wanted}-{end - 1}", "User-Agent": "bitdew"}
            request.request("GET", quote(target, safe=string.punctuation), headers=headers)
            meter: Any = _Meter(connection, self)
            with http.client.HTTPResponse(meter, method="GET") as response:
                response.begin()
                if response.status == 416:
                    yield wanted, None
                else:
                    yield self._position(response, end), response

    def _position(self, response: http.client.HTTPResponse, end: int) -> int:
        status = response.status
        if status in (408, 429) or status >= 500:
            raise _Setback(f"answered {status}")
        if status == 200:
            position, size = 0, response.length
        elif status != 206:
            note = ", and redirects are not followed" if 300 <= status < 400 else ""
            raise OriginError(f"{self.host} answered {status}{note}")
        elif found := _CONTENT_RANGE.fullmatch(response.getheader("Content-Range", "").strip()):
            position, size = int(found[1]), None if found[2] == "*" else int(found[2])
        else:
            raise OriginError(f"{self.host} does not say which range it sends")
        if size is not None and size < end:
            raise self._too_short()
        return position

    @contextmanager
    def _ftp(self, wanted: int, end: int) -> Iterator[tuple[int, io.BufferedIOBase | None]]:
        name = ftp_path(self._url.path)
        if re.search("[\0\r\n]", name):
            raise OriginError("the URL is malformed")
        with self._connect() as control, closing(ftplib.FTP(encoding="latin-1")) as ftp:
            ftp.sock, ftp.af = control, control.family
            ftp.file = io.TextIOWrapper(_Meter(control, self).makefile(), "latin-1")
            ftp.getresp()
            ftp.login()
            ftp.voidcmd("TYPE I")
            with suppress(ftplib.error_perm):  # not every server knows the command
                if (size := ftp.size(name)) is not None and size < end:
                    raise self._too_short()
            _, port = ftp.makepasv()  # the address that the server names could be anyone's
            with self._dial(self._addresses[0], port) as data:
                position = 0
                with suppress(ftplib.error_perm):
                    if wanted and ftp.sendcmd(f"REST {wanted}").startswith("3"):
                        position = wanted
                ftp.sendcmd(f"RETR {name}")
                yield position, _Meter(data, self).makefile()

    def _connect(self) -> socket.socket:
        """Dials the first address that answers, which then is first in the list."""
        self._addresses = self._addresses or self._resolve()
        for _ in self._addresses[1:]:
            with suppress(OSError):
                return self._dial(self._addresses[0], self._port)
            self._addresses.append(self._addresses.pop(0))
        return self._dial(self._addresses[0], self._port)

    def _resolve(self) -> list[str]:
        found = socket.getaddrinfo(self.host, self._port, type=socket.SOCK_STREAM)
        refusals = {str(entry[4][0]): self._policy.refusal(str(entry[4][0])) for entry in found}
        if addresses := [address for address, refusal in refusals.items() if not refusal]:
            return addresses[:_MOST_ADDRESSES]
        raise OriginError(f"{self.host} {next(iter(refusals.values()))}")

    def _dial(self, address: str, port: int) -> socket.socket:
        if not 0 < port < 65536:
            raise OriginError(f"{self.host} named a port that cannot be")
        return socket.create_connection((address, port), self.timeout())

    def _secured(self, plain: socket.socket) -> socket.socket:
        if self._url.scheme != "https":
            return plain
        return ssl.create_default_context().wrap_socket(plain, server_hostname=self.host)

    def _too_short(self) -> OriginError:
        return OriginError(f"the file at {self.host} ends before the range does")

    def timeout(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise OriginError(f"{self.host} is too slow")
        return min(SILENCE, left)

    def charge(self, count: int) -> None:
        earned = self._deadline + count / SLOWEST
        self._deadline = min(earned, time.monotonic() + PATIENCE, self._last_deadline)
        self._allowance -= count
        if self._allowance < 0:
            raise OriginError(f"{self.host} sends far more than it is asked for")


class _Meter(io.RawIOBase):
    """Bounds what is read from a socket, since http.client and ftplib would listen for ever."""

    def __init__(self, connection: socket.socket, origin: _Origin) -> None:
        self._connection, self._origin = connection, origin

    def makefile(self, _mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(self._origin.timeout())
        count = self._connection.recv_into(buffer)
        self._origin.charge(count)
        return count
