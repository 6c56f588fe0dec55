"""Idle time from an X server's screen saver extension.

Through libxcb, because Xlib ends the whole process when its server goes away.
"""

import ctypes
import socket
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint8, c_uint32, c_void_p
from functools import cache

_QUERY_INFO = 1
_CHECKED = 1
_IDLE_OFFSET = 16


class _Extension(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("global_id", c_int))


class _Request(ctypes.Structure):
    _fields_ = (
        ("count", c_size_t),
        ("extension", POINTER(_Extension)),
        ("opcode", c_uint8),
        ("is_void", c_uint8),
    )


class _Vector(ctypes.Structure):
    _fields_ = (("base", c_void_p), ("length", c_size_t))


class _Screens(ctypes.Structure):
    _fields_ = (("root", POINTER(c_uint32)), ("remaining", c_int), ("index", c_int))


_SCREEN_SAVER = _Extension(b"MIT-SCREEN-SAVER", 0)


@cache
def _xcb() -> ctypes.CDLL:
    xcb = ctypes.CDLL("libxcb.so.1")
    for name, result, arguments in (
        ("xcb_connect", c_void_p, [c_char_p, c_void_p]),
        ("xcb_connection_has_error", c_int, [c_void_p]),
        ("xcb_disconnect", None, [c_void_p]),
        ("xcb_get_setup", c_void_p, [c_void_p]),
        ("xcb_setup_roots_iterator", _Screens, [c_void_p]),
        ("xcb_send_request", c_uint, [c_void_p, c_int, c_void_p, c_void_p]),
        ("xcb_wait_for_reply", c_void_p, [c_void_p, c_uint, c_void_p]),
        ("free", None, [c_void_p]),
    ):
        function = getattr(xcb, name)
        function.restype, function.argtypes = result, arguments
    return xcb


def is_up(display: str) -> bool:
    """Whether a server on this machine listens for the display. One behind ssh is not ours."""
    host, _, number = display.rpartition(":")
    path = f"/tmp/.X11-unix/X{number.partition('.')[0]}"
    for address in (f"\0{path}", path) if host in ("", "unix") else ():
        with socket.socket(socket.AF_UNIX) as attempt:
            if attempt.connect_ex(address) == 0:
                return True
    return False


class X11:
    def __init__(self, display: str) -> None:
        self._display = display
        self._connection = _xcb().xcb_connect(display.encode(), None)
        if _xcb().xcb_connection_has_error(self._connection):
            self.close()
            raise OSError(f"the X display {display} does not let the agent in")
        screens = _xcb().xcb_setup_roots_iterator(_xcb().xcb_get_setup(self._connection))
        self._body = ctypes.create_string_buffer(struct.pack("=4xI", screens.root[0]), 8)

    def idle(self) -> float:
        xcb, vectors = _xcb(), (_Vector * 3)()  # libxcb uses the two before the one it is given
        vectors[2] = _Vector(ctypes.addressof(self._body), len(self._body))
        request = _Request(1, ctypes.pointer(_SCREEN_SAVER), _QUERY_INFO, 0)
        number = xcb.xcb_send_request(self._connection, _CHECKED, byref(vectors[2]), byref(request))
        reply = number and xcb.xcb_wait_for_reply(self._connection, number, None)
        if not reply:
            raise OSError(f"the X display {self._display} does not tell it")
        milliseconds = c_uint32.from_address(reply + _IDLE_OFFSET).value
        xcb.free(reply)
        return milliseconds / 1000

    def close(self) -> None:
        _xcb().xcb_disconnect(self._connection)
