"""What the page may ask for. All of it comes down to the master's documented calls."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from bitdew import limits
from bitdew.client import homes
from bitdew.client.grid import Grid
from bitdew.errors import BitdewError, Unreachable
from bitdew.wire.api import Invited, InviteRequest
from bitdew.wire.credentials import Invite
from master.dashboard.downloads import Downloads, Wish
from master.dashboard.drafts import Drafts, Order

_FORWARDED = re.compile(
    r"GET /(overview|nodes|pages/\w+|jobs/\w+/(timeline|logs))(\?[\w%&=+.*~-]*)?"
    r"|POST /jobs/\w+/cancel",
    re.ASCII,
)

T = TypeVar("T")


class Calls:
    def __init__(self, folder: Path) -> None:
        self._login = homes.current_login()
        self._grid = Grid()
        self._grid.api.call("GET", "/overview", dict)  # a bad login is reported at once
        self._drafts = Drafts(folder)
        self.downloads = Downloads(folder, self._grid)

    def answer(self, method: str, target: str, body: Iterator[bytes]) -> object:
        try:
            return self._answer(method, target, body)
        except Unreachable:
            self._grid.reconnect()
            if (login := homes.current_login()).pin == self._login.pin:
                self._login = login
            raise

    def _answer(self, method: str, target: str, body: Iterator[bytes]) -> object:
        grid, drafts = self._grid, self._drafts
        if _FORWARDED.fullmatch(f"{method} {target}"):
            return grid.api.call(method, target, object)
        match method, *map(unquote, target.split("/")[1:]):
            case "GET", "names":  # not `ls`, which would list each of a million files in the root
                return {"root": grid.stat("/"), "named": grid.api.call("GET", "/names", object)}
            case "POST", "invites":
                invited = grid.api.call("POST", "/invites", Invited, _read(body, InviteRequest))
                return str(Invite(invited.address, grid.transport.pin, invited.secret))
            case "POST", "downloads":
                return self.downloads.prepare(_read(body, Wish))
            case "POST", "drafts":
                return drafts.begin()
            case "PUT", "drafts", draft, name:
                drafts.add(draft, name, body)
            case "POST", "drafts", draft:
                return drafts.submit(draft, _read(body, Order), self._login)
            case "DELETE", "drafts", draft:
                drafts.discard(draft)
            case _:
                raise BitdewError("the dashboard has no such call")
        return None


def _read(body: Iterator[bytes], kind: type[T]) -> T:
    content: Any = bytearray()
    for piece in body:
        content += piece
        if len(content) > limits.MIB:
            raise BitdewError("the request is larger than 1 MiB")
    try:
        return msgspec.json.decode(content or b"null", type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BitdewError(f"malformed request: {error}") from None
