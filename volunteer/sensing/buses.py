"""What logind, GNOME and the user's service manager say over D-Bus."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_TIMEOUT_SECONDS = 10
_PROPERTIES = "org.freedesktop.DBus.Properties"
_LOGIND = "org.freedesktop.login1"
_SYSTEMD = "org.freedesktop.systemd1"
_MUTTER = "org.gnome.Mutter.IdleMonitor"
_NOBODY = ("ServiceUnknown", "NameHasNoOwner", "UnknownObject")


class Absent(OSError):
    """There is no such bus, service or object."""


def runtime_folder() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")


class Bus:
    def __init__(self, variable: str, usual: Path) -> None:
        self._address = os.environ.get(variable) or f"unix:path={usual}"
        self._connection: Any = None

    def call(self, service: str, path: str, member: str, *strings: str) -> Any:
        connection = self._connection or self._connect()
        import jeepney  # type: ignore[import-untyped]

        interface, _, method = member.rpartition(".")
        target = jeepney.DBusAddress(path, service, interface)
        message = jeepney.new_method_call(target, method, "s" * len(strings) or None, strings)
        message.header.flags |= jeepney.MessageFlag.no_auto_start
        try:
            reply = connection.send_and_get_reply(message, timeout=_TIMEOUT_SECONDS)
        except OSError:
            self.close()
            raise
        if error := reply.header.fields.get(jeepney.HeaderFields.error_name):
            raise (Absent if error.endswith(_NOBODY) else OSError)(f"{service} answers {error}")
        return reply.body[0]

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> Any:
        place = self._address.split(",")[0]
        on_disk = place.startswith("unix:path=") and Path(unquote(place[10:])).exists()
        if not (on_disk or place.startswith("unix:abstract=")):
            raise Absent
        from jeepney.io.blocking import open_dbus_connection  # type: ignore[import-untyped]

        try:
            self._connection = open_dbus_connection(self._address, auth_timeout=_TIMEOUT_SECONDS)
        except ConnectionRefusedError:
            raise Absent from None
        return self._connection


def system_bus() -> Bus:
    return Bus("DBUS_SYSTEM_BUS_ADDRESS", Path("/run/dbus/system_bus_socket"))


def session_bus() -> Bus:
    return Bus("DBUS_SESSION_BUS_ADDRESS", runtime_folder() / "bus")


def logind_sessions(system: Bus) -> list[dict[str, Any]]:
    sessions = []
    for *_, path in system.call(
        _LOGIND, "/org/freedesktop/login1", f"{_LOGIND}.Manager.ListSessions"
    ):
        try:
            found = system.call(_LOGIND, path, f"{_PROPERTIES}.GetAll", f"{_LOGIND}.Session")
        except Absent:  # it has just ended
            continue
        sessions.append({name: value for name, (_, value) in found.items()})
    return sessions


def service_environment(session: Bus) -> dict[str, str]:
    """A desktop announces itself here, also to services that were started before it."""
    path, manager = "/org/freedesktop/systemd1", f"{_SYSTEMD}.Manager"
    try:
        _, entries = session.call(_SYSTEMD, path, f"{_PROPERTIES}.Get", manager, "Environment")
    except Absent:
        return {}
    return dict(entry.split("=", 1) for entry in entries)


class Gnome:
    """GNOME's compositor has no Wayland protocol for idle time."""

    def __init__(self) -> None:
        self._bus = session_bus()

    def idle(self) -> float:
        path = "/org/gnome/Mutter/IdleMonitor/Core"
        try:
            return float(self._bus.call(_MUTTER, path, f"{_MUTTER}.GetIdletime")) / 1000
        except Absent:
            raise OSError("this Wayland desktop does not tell it") from None

    def close(self) -> None:
        self._bus.close()
