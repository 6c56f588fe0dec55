"""Reads the machine in a thread of its own, since a desktop or a battery may never answer."""

import sys
import threading
import time
from collections.abc import Callable

from volunteer.policy.deciding import Presence

_EAGER_SECONDS = 0.2
_CALM_SECONDS = 3.0
_BATTERY_SECONDS = 5.0
_HUNG_SECONDS = 2.0
_FIRST_READING_SECONDS = 0.5

Probe = Callable[[bool], Presence]
"""It is told whether tasks are running, and may be lazier when none are."""


def _system_probes() -> tuple[Probe, Callable[[], bool]]:
    if sys.platform == "linux":
        from volunteer.sensing import linux

        return linux.Sessions().presence, linux.on_battery
    from volunteer.sensing import others

    return others.presence, others.on_battery


class Watcher:
    def __init__(self, probe: Probe | None = None) -> None:
        self.on_battery = False
        self._probe = probe
        self._presence = Presence.unknown("its idle time has not been read yet")
        self._asked: float | None = None
        self._eager = self._closed = False
        self._nudge, self._read = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        self._read.wait(_FIRST_READING_SECONDS)

    @property
    def presence(self) -> Presence:
        if (asked := self._asked) and time.monotonic() - asked > _HUNG_SECONDS:
            return Presence.unknown("the desktop does not answer when asked for its idle time")
        return self._presence

    def set_eager(self, eager: bool) -> None:
        if eager != self._eager:
            self._eager = eager
            self._nudge.set()

    def close(self) -> None:
        self._closed = True
        self._nudge.set()

    def _watch(self) -> None:
        probe, on_battery = (self._probe, bool) if self._probe else _system_probes()
        battery_due = 0.0
        while not self._closed:
            self._asked = now = time.monotonic()
            try:
                if now >= battery_due:
                    battery_due, self.on_battery = now + _BATTERY_SECONDS, on_battery()
                self._presence = probe(self._eager)
            except Exception as error:  # whatever went wrong, the owner may be there
                why = getattr(error, "strerror", None) or str(error) or type(error).__name__
                self._presence = Presence.unknown(f"its idle time cannot be read: {why}")
            self._asked = None
            self._read.set()
            if self._nudge.wait(_EAGER_SECONDS if self._eager else _CALM_SECONDS):
                self._nudge.clear()
