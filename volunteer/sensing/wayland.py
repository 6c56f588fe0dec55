"""Idle time from a Wayland compositor, by ext-idle-notify-v1 or KDE's forerunner of it.

message   object: u32, size << 16 | opcode: u32, arguments

Both count a playing video as use.
"""

import socket
import struct
import time
from collections.abc import Iterator

_DISPLAY, _REGISTRY, _CALLBACK, _SEAT, _NOTIFIER, _NOTIFICATION = range(1, 7)
_SYNC, _GET_REGISTRY, _BIND, _GET_NOTIFICATION, _GET_KDE_TIMEOUT = 0, 1, 0, 1, 0
_ERROR = _GLOBAL = _IDLED = 0
_HEADER = struct.Struct("=II")
_QUIET_MILLISECONDS = 500
_TIMEOUT_SECONDS = 10


class Unsupported(OSError):
    pass


class Wayland:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._stream = self._socket.makefile("rb")
        self._quiet_since: float | None = None
        try:
            self._socket.settimeout(_TIMEOUT_SECONDS)
            self._socket.connect(path)
            self._subscribe()
        except BaseException:
            self.close()
            raise

    def idle(self) -> float:
        for sender, opcode, _ in self._round_trip():
            if sender == _NOTIFICATION:
                quiet = time.monotonic() - _QUIET_MILLISECONDS / 1000
                self._quiet_since = quiet if opcode == _IDLED else None
        return 0.0 if self._quiet_since is None else time.monotonic() - self._quiet_since

    def close(self) -> None:
        self._stream.close()
        self._socket.close()

    def _subscribe(self) -> None:
        self._send(_DISPLAY, _GET_REGISTRY, _REGISTRY)
        offered: dict[bytes, int] = {}
        for sender, opcode, body in self._round_trip():
            if (sender, opcode) == (_REGISTRY, _GLOBAL):
                name, length = _HEADER.unpack_from(body)
                offered.setdefault(body[_HEADER.size :][: length - 1], name)
        standard = b"ext_idle_notifier_v1" in offered
        notifier = b"ext_idle_notifier_v1" if standard else b"org_kde_kwin_idle"
        if notifier not in offered or b"wl_seat" not in offered:
            raise Unsupported("this Wayland desktop does not tell it")
        for interface, number in (b"wl_seat", _SEAT), (notifier, _NOTIFIER):
            self._send(_REGISTRY, _BIND, offered[interface], interface, 1, number)
        if standard:
            self._send(_NOTIFIER, _GET_NOTIFICATION, _NOTIFICATION, _QUIET_MILLISECONDS, _SEAT)
        else:
            self._send(_NOTIFIER, _GET_KDE_TIMEOUT, _NOTIFICATION, _SEAT, _QUIET_MILLISECONDS)

    def _send(self, target: int, opcode: int, *arguments: int | bytes) -> None:
        body = b"".join(
            struct.pack("=I", each)
            if isinstance(each, int)
            else struct.pack(f"=I{len(each) // 4 * 4 + 4}s", len(each) + 1, each)
            for each in arguments
        )
        self._socket.sendall(_HEADER.pack(target, _HEADER.size + len(body) << 16 | opcode) + body)

    def _round_trip(self) -> Iterator[tuple[int, int, bytes]]:
        """All events up to now. A frozen compositor would otherwise pass for a quiet one."""
        self._send(_DISPLAY, _SYNC, _CALLBACK)
        while len(header := self._stream.read(_HEADER.size)) == _HEADER.size:
            sender, word = _HEADER.unpack(header)
            opcode, body = word & 0xFFFF, self._stream.read(max(0, (word >> 16) - _HEADER.size))
            if sender == _CALLBACK:
                return
            if (sender, opcode) == (_DISPLAY, _ERROR):
                break
            yield sender, opcode, body
        raise OSError("the Wayland desktop ended the connection")
