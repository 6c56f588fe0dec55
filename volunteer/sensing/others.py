"""Idle time and power on macOS and Windows."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

import psutil

from volunteer.policy.deciding import Presence

_CORE_GRAPHICS = "/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics"
_HID_SYSTEM_STATE, _ANY_INPUT = 1, 0xFFFFFFFF
_TICKS = 1 << 32
_SKEW_TICKS = 60_000


def on_battery() -> bool:
    battery = psutil.sensors_battery()
    return battery is not None and battery.power_plugged is False


def seconds_between(earlier_tick: int, tick: int) -> float:
    """Windows counts milliseconds in 32 bits, and may date an input a little in the future."""
    return max(0, (tick - earlier_tick + _SKEW_TICKS) % _TICKS - _SKEW_TICKS) / 1000


@cache
def _core_graphics() -> ctypes.CDLL:
    return ctypes.CDLL(_CORE_GRAPHICS)


def presence(eager: bool) -> Presence:
    if sys.platform == "darwin":
        if Path("/dev/console").stat().st_uid == 0:  # the login window
            return Presence()
        since_input = _core_graphics().CGEventSourceSecondsSinceLastEventType
        since_input.restype, since_input.argtypes = ctypes.c_double, [ctypes.c_uint32] * 2
        return Presence.since(since_input(_HID_SYSTEM_STATE, _ANY_INPUT))
    if sys.platform == "win32":
        # Windows tells a process of the input to its own session alone. Services are in session 0.
        kernel, session = ctypes.windll.kernel32, ctypes.c_uint32()
        kernel.ProcessIdToSessionId(os.getpid(), ctypes.byref(session))
        if session.value != kernel.WTSGetActiveConsoleSessionId():
            users = {user.name.lower() for user in psutil.users()}
            if users - ({os.getlogin().lower()} if session.value else set()):
                return Presence.unknown("the idle time of another user's session cannot be read")
            if not users:
                return Presence()
        last_input = (ctypes.c_uint32 * 2)(8, 0)  # LASTINPUTINFO: its size, and the tick
        if not ctypes.windll.user32.GetLastInputInfo(last_input):
            raise ctypes.WinError()
        return Presence.since(seconds_between(last_input[1], kernel.GetTickCount()))
    raise OSError(f"the agent does not know how to on {sys.platform}")
