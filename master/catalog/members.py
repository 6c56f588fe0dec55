"""Who belongs to the grid: invites, hosts and submitters. Secrets are kept as hashes."""

import json
import re
import secrets
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

from sqlite_utils import Database

from bitdew.errors import BitdewError
from bitdew.wire.api import InviteRequest
from master.core.hosts import MASTER

OPERATOR = "operator"
UPTIME_SECONDS = 300
_UPTIME_MEMORY = 7 * 86400 / UPTIME_SECONDS
_OWNER_LENGTH = 64
_HOSTS = (
    "SELECT hosts.*, revoked OR (NOT trusted AND coalesce(banned, 0)) AS banned "
    "FROM hosts LEFT JOIN owners USING (owner)"
)


@dataclass(frozen=True)
class Member:
    name: str
    owner: str
    trusted: bool
    slots: int = 0
    banned: bool = False
    uptime: float = 1.0
    own: bool = False
    reserved: bool = False
    revoked: bool = False  # banned by the operator


def owner_name(text: str) -> str:
    """One spelling for each owner, so that "Ada" and "ada " never have two votes."""
    name = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if not name or len(name) > _OWNER_LENGTH or not name.isprintable():
        raise BitdewError(f"an owner's name is 1 to {_OWNER_LENGTH} printable characters")
    if name in (MASTER, OPERATOR):
        raise BitdewError(f"the name {name!r} is the master's own; choose another")
    return name


def _member(row: dict[str, Any]) -> Member:
    return Member(
        row["name"],
        row["owner"],
        bool(row["trusted"]),
        row["slots"],
        bool(row["banned"]),
        row["uptime"],
        revoked=bool(row["revoked"]),
    )


def _unused(stem: str, taken: Callable[[str], bool]) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not taken(name))


class Members:
    def __init__(self, db: Database) -> None:
        self._db = db

    def invite(self, request: InviteRequest, now: float) -> bytes:
        if request.trusted and request.submitter:
            raise BitdewError("--trusted is for hosts; make one invite for each purpose")
        if request.owner_per_host and (request.trusted or request.submitter):
            raise BitdewError("--owner-per-host is for hosts that are to check each other")
        secret = secrets.token_bytes(18)
        self._db.table("invites").insert(
            {
                "secret": sha256(secret).digest(),
                "owner": owner_name(request.owner),
                "trusted": request.trusted,
                "submitter": request.submitter,
                "uses": request.uses,
                "expires": now + request.seconds,
                "owner_per_host": request.owner_per_host,
            }
        )
        return secret

    def join(self, secret: bytes, key: bytes, machine: str, now: float) -> Member:
        with self._db.atomic():
            invite = self._redeem(secret, now, submitter=False)
            if self.host(key):
                raise BitdewError("a host with this key has already joined")
            machine = re.sub(r"[^A-Za-z0-9._-]", "", machine)[:40] or "host"
            owner, trusted = invite["owner"], bool(invite["trusted"])
            if invite["owner_per_host"]:
                stem = f"{owner[: _OWNER_LENGTH - 48]}-{machine.lower()}"
                owner = _unused(stem, self._is_owner)
            elif not trusted and any(row["banned"] for row in self._rows("owners", "owner", owner)):
                raise BitdewError(f"{owner} is banned: ask the operator for a pardon")
            name = _unused(f"{owner}/{machine}", lambda n: bool(self._rows("hosts", "name", n)))
            self._db.table("hosts").insert(
                {"key": key, "name": name, "owner": owner, "trusted": trusted}
            )
        return Member(name, owner, trusted)

    def login(self, secret: bytes, now: float) -> tuple[str, str]:
        """The owner and their new token."""
        token = secrets.token_urlsafe(24)
        with self._db.atomic():
            owner = self._redeem(secret, now, submitter=True)["owner"]
            self._db.table("tokens").insert(
                {"token": sha256(token.encode()).digest(), "owner": owner}
            )
        return owner, token

    def submitter(self, token: bytes) -> str | None:
        rows = self._rows("tokens", "token", sha256(token).digest())
        return rows[0]["owner"] if rows else None

    def submitters(self) -> list[str]:
        return [owner for (owner,) in self._db.execute("SELECT DISTINCT owner FROM tokens")]

    def void_invites(self, now: float) -> int:
        """Returns how many could still have been used."""
        with self._db.atomic():
            (usable,) = self._db.execute(
                "SELECT count(*) FROM invites WHERE uses AND expires > ?", [now]
            ).fetchone()
            self._db.execute("UPDATE invites SET expires = 0")
        return int(usable)

    def host(self, key: bytes) -> Member | None:
        return next(map(_member, self._db.query(f"{_HOSTS} WHERE key = ?", [key])), None)

    def hosts(self, owner: str | None = None) -> list[Member]:
        query = f"{_HOSTS} WHERE owner = coalesce(?, owner) ORDER BY name"
        return list(map(_member, self._db.query(query, [owner])))

    def remove(self, name: str) -> None:
        """Forget a host for good. That it was revoked stays on record."""
        with self._db.atomic():
            self._db.execute("DELETE FROM hosts WHERE name = ? AND NOT revoked", [name])

    def dismiss(self, owner: str) -> list[str]:
        """Forget an owner's hosts and invites. Returns the hosts' names."""
        names = [member.name for member in self.hosts(owner)]
        with self._db.atomic():
            for table in "hosts", "invites":
                self._db.execute(f"DELETE FROM {table} WHERE owner = ?", [owner])
        return names

    def may_submit(self, owner: str) -> bool:
        return any(invite["submitter"] for invite in self._rows("invites", "owner", owner))

    def reinstate(self, owner: str) -> bool:
        """Let revoked hosts in again; says whether there were any."""
        with self._db.atomic():
            statement = "UPDATE hosts SET revoked = 0 WHERE owner = ? AND revoked"
            return bool(self._db.execute(statement, [owner]).rowcount)

    def note_slots(self, key: bytes, slots: int) -> None:
        with self._db.atomic():
            self._db.execute("UPDATE hosts SET slots = ? WHERE key = ?", [slots, key])

    def note_online(self, names: list[str]) -> None:
        """Fold one observation of every host into its average over about a week."""
        with self._db.atomic():
            self._db.execute(
                "UPDATE hosts SET uptime = uptime + "
                "((name IN (SELECT value FROM json_each(?))) - uptime) / ?",
                [json.dumps(names), _UPTIME_MEMORY],
            )

    def revoke(self, owner: str) -> None:
        with self._db.atomic():
            changes = [
                self._db.execute(statement, [owner]).rowcount
                for statement in (
                    "UPDATE hosts SET revoked = 1 WHERE owner = ?",
                    "DELETE FROM tokens WHERE owner = ?",
                    "DELETE FROM invites WHERE owner = ?",
                )
            ]
        if not any(changes):
            raise BitdewError(f"there is no owner named {owner!r}")

    def _is_owner(self, name: str) -> bool:
        return any(self._rows(table, "owner", name) for table in ("hosts", "owners", "invites"))

    def _rows(self, table: str, column: str, value: object) -> list[dict[str, Any]]:
        return list(self._db.query(f"SELECT * FROM {table} WHERE {column} = ?", [value]))

    def _redeem(self, secret: bytes, now: float, *, submitter: bool) -> dict[str, Any]:
        digest = sha256(secret).digest()
        invite = next(iter(self._rows("invites", "secret", digest)), None)
        if invite is None:
            raise BitdewError("the master does not know this invite: it is mistyped or revoked")
        if invite["submitter"] and not submitter:
            raise BitdewError("this invite is for a submitter: use it with `bitdew login`")
        if submitter and not invite["submitter"]:
            raise BitdewError("this invite is for a volunteer: use it with `bitdew-volunteer join`")
        if not invite["uses"]:
            raise BitdewError("this invite has already been used: ask for a new one")
        if invite["expires"] <= now:
            raise BitdewError("this invite has expired: ask for a new one")
        self._db.execute("UPDATE invites SET uses = uses - 1 WHERE secret = ?", [digest])
        return invite
