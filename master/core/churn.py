"""How often hosts go away, and whether that makes a result worth a second copy."""

import math

# As if one host had been watched for three hours, and had then left.
_PRIOR_SECONDS = 3 * 3600.0
_MEMORY_DEPARTURES = 200
_COPY_BYTES_PER_SECOND = 5e6
_COPY_OVERHEAD_SECONDS = 0.02


class Churn:
    def __init__(self) -> None:
        self._departures = 1.0
        self._host_seconds = _PRIOR_SECONDS
        self._counted_to: float | None = None

    def watch(self, hosts: int, now: float) -> None:
        if self._counted_to is not None:
            self._host_seconds += hosts * (now - self._counted_to)
        self._counted_to = now

    def departed(self) -> None:
        # A pool in which hosts keep dying is soon believed to be one.
        self._host_seconds *= 0.5 if self._departures < 6 else 1.0
        self._departures += 1
        if self._departures > _MEMORY_DEPARTURES:
            self._departures /= 2
            self._host_seconds /= 2

    def worth_copying(self, size: int, seconds_to_make: float, seconds_needed: float) -> bool:
        risk = -math.expm1(-seconds_needed * self._departures / self._host_seconds)
        return size / _COPY_BYTES_PER_SECOND + _COPY_OVERHEAD_SECONDS < risk * seconds_to_make
