"""Times of the week, such as "mon-fri 18:00-08:00". A night belongs to the day it begins on."""

import re
from datetime import datetime
from typing import NamedTuple

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"weekday": "mon-fri", "weekend": "sat-sun", "daily": "mon-sun"}
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES
_TIME = r"(\d{1,2})(?:[:.h](\d\d))? ?([ap]m)?"
_PERIOD = re.compile(rf"([a-z, -]*?)(?:{_TIME}-{_TIME})?")


class Period(NamedTuple):
    start: int  # minutes after Monday's first
    length: int


def parse(text: str) -> list[Period]:
    tidy = re.sub(r" ?(?:[-\u2013\u2014]| to ) ?", "-", " ".join(text.lower().split()))
    found = _PERIOD.fullmatch(tidy)
    if not (found and tidy):
        raise ValueError
    start, length = 0, _DAY_MINUTES
    if found[2]:
        start, end = _minute(*found.group(2, 3, 4)), _minute(*found.group(5, 6, 7))
        if start == end or (found[7] and not found[4] and start < 13 * 60):
            raise ValueError  # no time or all of it? "6-11pm": in the morning or in the evening?
        bare_end = not (found[6] or found[7]) and 0 < end < min(start, 13 * 60)
        if bare_end and (found[4] or start < 13 * 60):
            raise ValueError  # "10-6" and "6pm-11" can each be read in two ways
        start, length = start % _DAY_MINUTES, (end - start) % _DAY_MINUTES or _DAY_MINUTES
    parts = found[1].replace(",", " ").split() or ["daily"]
    return [Period(day * _DAY_MINUTES + start, length) for part in parts for day in _days(part)]


def includes(periods: tuple[Period, ...], moment: datetime) -> bool:
    minute = moment.weekday() * _DAY_MINUTES + moment.hour * 60 + moment.minute
    return any((minute - start) % _WEEK_MINUTES < length for start, length in periods)


def _minute(hour: str, minute: str | None, half: str | None) -> int:
    hours, minutes = int(hour), int(minute or 0)
    if minutes >= 60 or (half and not 1 <= hours <= 12) or hours * 60 + minutes > _DAY_MINUTES:
        raise ValueError
    return (hours % 12 + 12 * (half == "pm") if half else hours) * 60 + minutes


def _days(text: str) -> list[int]:
    first, dash, last = _GROUPS.get(text.removesuffix("s"), text).partition("-")
    start, end = _day(first), _day(last if dash else first)
    return [(start + step) % 7 for step in range((end - start) % 7 + 1)]


def _day(name: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(name) >= 2 and (day.startswith(name) or name == f"{day}s"):
            return number
    raise ValueError
