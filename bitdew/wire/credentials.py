"""Invites, and what a volunteer or a submitter keeps after redeeming one."""

import base64
import os
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, msgpack

from bitdew.errors import BitdewError
from bitdew.wire.addresses import Address, Pin

MEMBERSHIP_FILE = "membership.json"
_INVITE_PREFIX = "bitdew1-"

S = TypeVar("S", bound=Struct)


class Invite(Struct, frozen=True, array_like=True):
    address: Address
    pin: Pin
    secret: bytes

    def __str__(self) -> str:
        return _INVITE_PREFIX + base64.urlsafe_b64encode(msgpack.encode(self)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Invite":
        # Mail and chat programs wrap long lines, and add quotes or a full stop.
        body = "".join(text.split()).strip("\"'`<>.").removeprefix(_INVITE_PREFIX)
        try:
            return msgpack.decode(base64.urlsafe_b64decode(body + "=="), type=cls)
        except ValueError:
            raise BitdewError(
                "that is not a whole invite: paste the line that `bitdew invite` printed"
            ) from None


class Login(Struct, frozen=True):
    address: Address
    pin: Pin
    token: str
    store: str | None = None  # the master's own, for its operator
    temporary: bool = False


class Membership(Struct, frozen=True):
    address: Address
    pin: Pin
    master_key: bytes
    seed: bytes
    store: str | None = None  # the master's own, for its slots
    nearby: bool = False  # the master started this agent


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step, with one that only this user can read."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def save(path: Path, credentials: Struct) -> None:
    write_private(path, msgspec.json.encode(credentials))


def load(path: Path, kind: type[S]) -> S:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise BitdewError(f"{path} is damaged: {error}") from None
