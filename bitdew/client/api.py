"""Calls to a master over HTTPS, with its certificate pinned."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import requests
from msgspec import DecodeError, msgpack
from requests.adapters import HTTPAdapter

from bitdew import limits
from bitdew.errors import BitdewError, Unreachable
from bitdew.wire.addresses import Address
from bitdew.wire.api import Problem

_TIMEOUTS = (10, 300)

T = TypeVar("T")


class _Pinned(HTTPAdapter):
    def __init__(self, pin: bytes) -> None:
        self._pin = pin.hex()
        super().__init__()

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, assert_fingerprint=self._pin, **options)


class Api:
    def __init__(self, address: Address, pin: bytes, token: str = "") -> None:
        self.address = address
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = False  # the pin takes the place of a certificate authority
        self._session.mount("https://", _Pinned(pin))
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        with self._request(method, path, body) as response:
            return msgpack.decode(response.content, type=answer)

    def send(self, method: str, path: str, body: object = None) -> None:
        self.call(method, path, type(None), body)

    def download(self, path: str, target: Path) -> None:
        with self._request("GET", path, None) as response, target.open("wb") as file:
            file.writelines(response.iter_content(limits.MIB))

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _request(self, method: str, path: str, body: object) -> Iterator[requests.Response]:
        content = None if body is None else msgpack.encode(body)
        if content and len(content) > limits.REQUEST_BYTES:
            raise BitdewError(
                f"the request is larger than {limits.REQUEST_BYTES // limits.MIB} MiB: "
                "use larger chunks, or fewer files"
            )
        url = f"https://{self.address}{path}"
        try:
            with self._session.request(
                method, url, data=content, timeout=_TIMEOUTS, stream=True
            ) as response:
                if not response.ok:
                    raise BitdewError(_problem(response))
                yield response
        except requests.RequestException as error:
            if "Fingerprints did not match" in str(error):
                raise BitdewError(
                    f"the server at {self.address} is not the master that made this invite or login"
                ) from None
            cause = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)|(timed out)", str(error))
            why = (cause[1] or cause[2]) if cause else "the connection broke"
            raise Unreachable(f"cannot reach the master at {self.address}: {why}") from None


def _problem(response: requests.Response) -> str:
    try:
        return msgpack.decode(response.content, type=Problem).error
    except DecodeError:
        return f"the master refused the request ({response.status_code} {response.reason})"
