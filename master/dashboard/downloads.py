"""Files for the browser to save. A link cannot carry the token, so each has a ticket instead."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from bitdew.client.grid import Grid
from bitdew.errors import BitdewError
from master.dashboard import report

_TICKET_SECONDS = 60


class Wish(Struct, forbid_unknown_fields=True):
    job: str
    what: str  # "certificate", "report", or a format of the output


class Download(NamedTuple):
    path: Path
    name: str
    expires: float
    output_of: str | None


class Downloads:
    def __init__(self, folder: Path, grid: Grid) -> None:
        self._folder = folder
        self._grid = grid
        self._ready: dict[str, Download] = {}

    def prepare(self, wish: Wish) -> str:
        """The whole file is made first, so that the page can say what went wrong."""
        handle, output_of = self._grid.job(wish.job), None
        status, path = handle.status(), self._folder / secrets.token_hex(8)
        if wish.what != "report" and status.state != "done":
            raise BitdewError(f"job {status.id} has no output: it is {status.state}")
        try:
            if wish.what == "report":
                path.write_bytes(report.render(report.fetch(self._grid.api, status.id)))
            elif wish.what == "certificate":
                handle.result().save_certificate(path)
            else:
                with path.open("wb") as file:
                    handle.result().write(file, wish.what, final=False)
                output_of = status.id
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        ticket, suffix = secrets.token_urlsafe(24), wish.what.replace("report", "html")
        expires = time.monotonic() + _TICKET_SECONDS
        self._ready[ticket] = Download(path, f"{status.id}.{suffix}", expires, output_of)
        return ticket

    @contextmanager
    def redeem(self, ticket: str) -> Iterator[Download]:
        """Once. An output counts as fetched only if the block gets to its end."""
        if not (download := self._ready.pop(ticket, None)):
            raise BitdewError("this link has been used, or is too old")
        try:
            yield download
        finally:
            download.path.unlink()
        if download.output_of:
            with suppress(BitdewError):  # the master then keeps it
                self._grid.api.send("POST", f"/jobs/{download.output_of}/fetched")

    def expire(self) -> None:
        for ticket, download in list(self._ready.items()):
            if download.expires < time.monotonic():
                with suppress(KeyError):  # it was redeemed just now
                    self._ready.pop(ticket).path.unlink()
