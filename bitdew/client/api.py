"""Calls to a master over HTTPS, with its certificate pinned."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import requests
from msgspec import DecodeError, msgpack
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

from bitdew import limits
from bitdew.data.errors import from_code
from bitdew.errors import BitdewError, Unreachable
from bitdew.wire.addresses import Address
from bitdew.wire.api import UPLOAD_TYPE, Problem
from bitdew.wire.proxies import proxy_for

_TIMEOUTS = (10, 300)

T = TypeVar("T")


class _Pinned(HTTPAdapter):
    def __init__(self, pin: bytes) -> None:
        # A context of our own spares each connection the loading of the system's authorities.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._options: dict[str, Any] = {"assert_fingerprint": pin.hex(), "ssl_context": context}
        super().__init__()

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        options |= self._options
        super().init_poolmanager(*args, **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, **self._options)


class _Chunks:
    """A body that is sent a part at a time, and still has a length."""

    def __init__(self, contents: list[bytes | memoryview]) -> None:
        self._parts = [part for content in contents for part in (len(content).to_bytes(4), content)]

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[bytes | memoryview]:
        return iter(self._parts)


class Api:
    def __init__(
        self, address: Address, pin: bytes, token: str = "", *, nearby: bool = False
    ) -> None:
        """A master that is `nearby`, on this machine, is never dialled through a proxy."""
        self.address = address
        self._proxy = None if nearby else proxy_for(address)
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = False  # the pin takes the place of a certificate authority
        self._session.mount("https://", _Pinned(pin))
        if self._proxy:
            self._session.proxies = {"https": self._proxy.url}
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        with self._request(method, path, body) as response:
            return msgpack.decode(response.content, type=answer)

    def send(self, method: str, path: str, body: object = None) -> None:
        self.call(method, path, type(None), body)

    def upload(self, name: str, contents: list[bytes | memoryview]) -> None:
        self.send("POST", f"/uploads/{name}", _Chunks(contents))

    def download(self, path: str, target: Path) -> None:
        with self._request("GET", path, None) as response, target.open("wb") as file:
            file.writelines(response.iter_content(limits.MIB))

    def read(self, path: str) -> bytes:
        with self._request("GET", path, None) as response:
            return bytes(response.raw.read())

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _request(self, method: str, path: str, body: object) -> Iterator[requests.Response]:
        content: Any = body if body is None or isinstance(body, _Chunks) else msgpack.encode(body)
        headers = {"Content-Type": UPLOAD_TYPE} if isinstance(body, _Chunks) else {}
        if content and len(content) > limits.REQUEST_BYTES:
            raise BitdewError(
                f"the request is larger than {limits.REQUEST_BYTES // limits.MIB} MiB: "
                "use larger chunks, or fewer files"
            )
        url = f"https://{self.address}{path}"
        try:
            with self._session.request(
                method, url, data=content, headers=headers, timeout=_TIMEOUTS, stream=True
            ) as response:
                if not response.ok:
                    raise _problem(response)
                yield response
        except (requests.RequestException, HTTPError) as error:
            if "Fingerprints did not match" in str(error):
                raise BitdewError(
                    f"the server at {self.address} is not the master that made this invite or login"
                ) from None
            if self._proxy and (
                status := re.search(r"Tunnel connection failed: (\d+)", str(error))
            ):
                raise Unreachable(self._proxy.refusal(int(status[1]), self.address)) from None
            cause = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)|(timed out)", str(error))
            why = (cause[1] or cause[2]) if cause else "the connection broke"
            route = f" through the proxy at {self._proxy.address}" if self._proxy else ""
            raise Unreachable(f"cannot reach the master at {self.address}{route}: {why}") from None


def _problem(response: requests.Response) -> BitdewError:
    try:
        problem = msgpack.decode(response.content, type=Problem)
    except DecodeError:
        status = f"{response.status_code} {response.reason}"
        return BitdewError(f"the master refused the request ({status})")
    return from_code(problem.code, problem.error)
