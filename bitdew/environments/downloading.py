"""Fetches a wheel from where an index says that it is."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from bitdew.errors import BitdewError
from bitdew.jobs.pins import Wheel

_BLOCK_BYTES = 64 << 10
_TIMEOUTS = (10, 60)


def download(
    wheel: Wheel, url: str, folder: Path, indexes: Iterable[str], moved: Callable[[int], None]
) -> None:
    """The login in the address of one of the `indexes` is used on that server alone."""
    digest = hashlib.sha256()
    try:
        with (folder / wheel.name).open("wb") as file:
            for block in _blocks(url, indexes):
                digest.update(block)
                moved(file.write(block))
    except requests.RequestException as error:  # its text may hold a secret address
        why = type(error).__name__
        if error.response is not None:
            why = f"status {error.response.status_code}"
            if error.response.status_code in (401, 403):
                why += "; put the login in the index's address or in ~/.netrc"
        raise BitdewError(f"{wheel.name} cannot be downloaded ({why})") from None
    if digest.hexdigest() != wheel.sha256:
        raise BitdewError(f"{wheel.name} does not have the hash that it was pinned to")


def indexes_in(listing: str) -> list[str]:
    return re.findall(r"https?://\S+", listing)


def _blocks(url: str, indexes: Iterable[str]) -> Iterator[bytes]:
    place = urlsplit(url)
    if place.scheme == "file":
        with Path(url2pathname(place.path)).open("rb") as file:
            yield from iter(partial(file.read, _BLOCK_BYTES), b"")
        return
    logins = (
        (unquote(index.username or "", "latin-1"), unquote(index.password or "", "latin-1"))
        for index in map(urlsplit, indexes)
        if "@" in index.netloc
        and (index.scheme, index.hostname, index.port) == (place.scheme, place.hostname, place.port)
    )
    with requests.get(
        url, auth=next(logins, None), stream=True, timeout=_TIMEOUTS, verify=_authorities()
    ) as response:
        response.raise_for_status()
        yield from response.iter_content(_BLOCK_BYTES)


def _authorities() -> str | bool:
    """Those that uv was told to trust, if any."""
    return os.environ.get("SSL_CERT_FILE") or True
