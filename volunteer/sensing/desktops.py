"""The graphical session of the user that this process runs as, on Linux."""

import os
from collections.abc import Callable, Mapping
from typing import Protocol

from volunteer.policy.deciding import Presence
from volunteer.sensing import buses, wayland


class _Source(Protocol):
    def idle(self) -> float: ...

    def close(self) -> None: ...


class Desktop:
    def __init__(self) -> None:
        self._inherited = dict(os.environ)
        self._source: _Source | None = None

    def presence(self, announced: Callable[[], Mapping[str, str]] = dict) -> Presence | None:
        """None if there is no desktop. `announced` has variables that are newer than ours."""
        try:
            self._source = self._source or _connect({**self._inherited, **announced()})
            return Presence.since(self._source.idle()) if self._source else None
        except OSError as error:
            if self._source:
                self._source.close()
                self._source = None
            return Presence.unknown(f"its idle time cannot be read: {error.strerror or error}")


def _connect(variables: Mapping[str, str]) -> _Source | None:
    # Under Wayland, the X server sees only the input that goes to X programs.
    is_wayland = variables.get("XDG_SESSION_TYPE") == "wayland"
    if name := variables.get("WAYLAND_DISPLAY") or (is_wayland and "wayland-0"):
        try:
            return wayland.Wayland(str(buses.runtime_folder() / name))
        except wayland.Unsupported:
            return buses.Gnome()
        except (FileNotFoundError, ConnectionRefusedError):
            if is_wayland:
                return None
    if not (display := variables.get("DISPLAY")):
        return None
    from volunteer.sensing import x11

    if "XAUTHORITY" in variables:
        os.environ["XAUTHORITY"] = variables["XAUTHORITY"]  # libxcb looks nowhere else
    return x11.X11(display) if x11.is_up(display) else None
