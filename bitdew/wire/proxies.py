"""The HTTP proxy that the environment names, and a tunnel through it."""

import base64
import http.client
import socket
import urllib.request
from typing import NamedTuple
from urllib.parse import quote, unquote

from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address

_LOGIN_NEEDED = 407


class Proxy(NamedTuple):
    address: Address
    user: str
    password: str

    def __repr__(self) -> str:
        return f"<proxy at {self.address}>"

    @property
    def url(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self.user else ""
        return f"http://{login}{self.address}"

    def refusal(self, status: int, target: Address) -> str:
        if status != _LOGIN_NEEDED:
            return f"the proxy at {self.address} does not connect to {target} (status {status})"
        problem = f"refused the login of {self.user!r}" if self.user else "needs a login"
        return (
            f"the proxy at {self.address} {problem} (status 407): "
            "set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT"
        )

    def tunnel(self, connection: socket.socket, target: Address) -> None:
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if self.user:
            login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
            request += f"Proxy-Authorization: Basic {login}\r\n"
        connection.sendall(f"{request}\r\n".encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as response:
            try:
                response.begin()
            except http.client.HTTPException:
                raise OSError(f"the proxy at {self.address} does not speak HTTP") from None
            if response.status != 200:
                raise OSError(self.refusal(response.status, target))


def proxy_for(target: Address) -> Proxy | None:
    setting = urllib.request.getproxies().get("https")
    if not setting or urllib.request.proxy_bypass(str(target)):
        return None
    scheme, _, rest = setting.partition("://") if "://" in setting else ("http", "", setting)
    # Split by hand: people leave "#", "/" and "@" in passwords unescaped.
    login, _, place = rest.rpartition("@")
    user, _, password = login.partition(":")
    place = place.rstrip("/")
    if scheme.lower() != "http":
        raise BitdewError("HTTPS_PROXY must name an http:// proxy")
    try:
        address = Address.parse(place if ":" in place.rpartition("]")[2] else f"{place}:80")
    except BitdewError:
        raise BitdewError("HTTPS_PROXY is not of the form http://USER:PASSWORD@HOST:PORT") from None
    return Proxy(address, unquote(user), unquote(password))
