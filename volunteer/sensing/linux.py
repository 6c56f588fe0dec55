"""Who is at a Linux machine, from all that can be asked; and its power."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from volunteer.policy.deciding import Presence
from volunteer.sensing import buses, reports
from volunteer.sensing.desktops import Desktop

_POWER_SUPPLIES = Path("/sys/class/power_supply")
_GRAPHICAL = ("x11", "wayland", "mir")
_EAGER_SECONDS = 0.3
_CALM_SECONDS = 10


class Login(NamedTuple):
    """Somebody at a screen of this machine. A login over ssh only counts by the load it makes."""

    uid: int
    kind: str
    terminal: str = ""
    idle_since: float | None = None  # on the monotonic clock, if logind knows it to be idle


def _from_logind(session: dict[str, Any]) -> Login | None:
    graphical = session["Type"] in _GRAPHICAL
    present = session["Class"].startswith("user") and session["State"] == "active"
    if not present or not (graphical or (session["TTY"] and not session["Remote"])):
        return None
    idle_since = session["IdleSinceHintMonotonic"] / 1e6 if session["IdleHint"] else None
    if session.get("LockedHint") and idle_since is None:
        idle_since = 0.0
    return Login(session["User"][0], session["Type"], session["TTY"], idle_since)


def _from_utmp() -> list[Login]:
    import pwd

    logins = []
    for user in psutil.users():
        terminal = user.terminal or ""
        graphical = terminal.startswith((":", "seat")) or (
            terminal.startswith("tty") and (user.host or "").startswith((":", "localhost"))
        )
        with suppress(KeyError):
            if graphical or terminal.startswith("tty"):
                kind = "x11" if graphical else "tty"
                logins.append(Login(pwd.getpwnam(user.name).pw_uid, kind, terminal))
    return logins


def _judge(login: Login, desktop: Presence | None) -> Presence:
    if login.kind not in _GRAPHICAL:
        with suppress(OSError):
            return Presence.since(time.time() - Path("/dev", login.terminal).stat().st_atime)
    elif desktop and not desktop.doubt:
        return desktop
    if login.idle_since is not None:
        return Presence.since(time.monotonic() - login.idle_since)
    # Many desktops never tell logind that they are idle.
    return desktop or Presence.unknown(f"the idle time of user {login.uid} cannot be read")


def combine(logins: list[Login], desktops: Mapping[int, Presence]) -> Presence:
    """`desktops` are by user. Each speaks for its own user's sessions, and for no others."""
    claimed = {login.uid for login in logins if login.kind in _GRAPHICAL}
    each = [_judge(login, desktops.get(login.uid)) for login in logins]
    return Presence.of_all(each + [seen for uid, seen in desktops.items() if uid not in claimed])


class Sessions:
    def __init__(self) -> None:
        self._system, self._session = buses.system_bus(), buses.session_bus()
        self._desktop = Desktop()
        self._reports = os.environ.get(reports.VARIABLE)
        self._logins: list[Login] = []
        self._listed: float | None = None

    def presence(self, eager: bool) -> Presence:
        now, patience = time.monotonic(), _EAGER_SECONDS if eager else _CALM_SECONDS
        if self._listed is None or now - self._listed > patience:
            self._logins, self._listed = self._list(), now
        users = [login.uid for login in self._logins]
        desktops = reports.read(Path(self._reports), users) if self._reports else {}
        if own := self._desktop.presence(self._announced):
            desktops[os.getuid()] = own
        return combine(self._logins, desktops)

    def _list(self) -> list[Login]:
        try:
            return list(filter(None, map(_from_logind, buses.logind_sessions(self._system))))
        except buses.Absent:
            return _from_utmp()

    def _announced(self) -> dict[str, str]:
        for login in self._logins:
            if login.uid == os.getuid() and login.kind in _GRAPHICAL:
                return buses.service_environment(self._session) | {"XDG_SESSION_TYPE": login.kind}
        return {}


def on_battery(supplies: Path = _POWER_SUPPLIES) -> bool:
    """psutil would take a wireless mouse's battery for the machine's."""

    def says(supply: Path, name: str) -> str:
        try:
            return (supply / name).read_text().strip()
        except OSError:
            return ""

    own = [supply for supply in supplies.glob("*") if says(supply, "scope") != "Device"]
    if any(says(supply, "online") == "1" for supply in own if says(supply, "type") == "Mains"):
        return False
    return any(says(supply, "status") == "Discharging" for supply in own)
