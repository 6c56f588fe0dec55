"""The settings of a policy, and how each is spelt."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bitdew import commands, limits
from bitdew.errors import BitdewError, printable, shorten
from volunteer.policy import hours

SLOWEST_RATE = 100_000  # below it, a host's transfers would be given up as stalled
_LEAST_MEMORY = 64 * limits.MIB
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
_UNLIMITED = ("unlimited", "none")


class Amount(NamedTuple):
    """So much, or else a share of what the machine has."""

    fixed: int | None = None
    share: float = 0.0

    def of(self, whole: int) -> int:
        return int(self.share * whole) if self.fixed is None else self.fixed


class LoadLimit(NamedTuple):
    share: float
    only_with_users: bool = False


@dataclass(frozen=True)
class Policy:
    idle: int  # seconds; 0 to work while the machine is in use
    on_battery: bool
    busy: LoadLimit | None
    hours: tuple[hours.Period, ...]  # none: at all times
    slots: Amount
    memory: Amount
    disk: Amount
    upload: int | None
    download: int | None
    relay: bool
    keep_suspended: int


class BadSetting(BitdewError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(printable(problem))
        self.key = key


def _word(value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError
    return str(value).strip().lower()


def _is_zero(text: str) -> bool:
    return bool(re.fullmatch(r"0+ ?[a-z]{0,3}", text))


def _switch(value: object) -> bool:
    if _word(value) not in (*_YES, *_NO, "0", "1"):
        raise ValueError
    return _word(value) in (*_YES, "1")


def _measure(kind: commands.Quantity, text: str, least: int = 1) -> int:
    # A bare number could mean seconds or minutes, bytes or gigabytes.
    if text[-1:].isdigit() or (amount := kind.amount(text)) < least:
        raise ValueError
    return amount


def duration(value: object) -> int:
    units = r"(?<![a-z])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r|(d)ay|(w)eek)s?$"
    text = re.sub(units, r"\1\2\3\4\5", _word(value))
    return 0 if text in _NO or _is_zero(text) else _measure(commands.DURATION, text)


def _share(text: str) -> float:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?%", text)
    if not found or float(found[1]) > 100:
        raise ValueError
    return float(found[1]) / 100


def _busy(value: object) -> LoadLimit | None:
    if (text := _word(value)) == "auto":
        return LoadLimit(0.25, only_with_users=True)
    if text not in _NO and not _share(text):
        raise ValueError
    return None if text in _NO else LoadLimit(_share(text))


def _hours(value: object) -> tuple[hours.Period, ...]:
    texts = [_word(each) for each in value] if isinstance(value, list) else _word(value).split(";")
    if texts == ["always"]:
        return ()
    if not texts:
        raise ValueError
    return tuple(period for text in texts for period in hours.parse(text))


def _slots(value: object) -> Amount:
    if (text := _word(value)).endswith("%"):
        return Amount(share=_share(text))
    if not 0 <= int(text) <= limits.SLOTS_PER_HOST:
        raise ValueError
    return Amount(int(text))


def _size(value: object, least: int) -> Amount:
    if (text := _word(value)).endswith("%"):
        return Amount(share=_share(text))
    if text.isdigit() and int(text) >= limits.MIB:  # so many can only be bytes
        text += "b"
    return Amount(0 if _is_zero(text) else _measure(commands.SIZE, text, least))


def _memory(value: object) -> Amount:
    if not any(amount := _size(value, _LEAST_MEMORY)):
        raise ValueError
    return amount


def _disk(value: object) -> Amount:
    return Amount(share=1.0) if _word(value) in _UNLIMITED else _size(value, 1)


def _rate(value: object) -> int | None:
    if (text := _word(value)) in _UNLIMITED:
        return None
    if str(value).rstrip().endswith("Bps"):
        text = text.removesuffix("ps")
    if bits := re.fullmatch(r"(.*[kmg])(?:bps|bits?(?:/s)?)", text):
        return _measure(commands.SIZE, bits[1], 8 * SLOWEST_RATE) // 8
    if re.search(r"[MG]b(/s)?\s*$", str(value)):  # bits to some people, bytes to others
        raise ValueError
    return _measure(commands.SIZE, text.removesuffix("/s"), SLOWEST_RATE)


class Setting(NamedTuple):
    default: str | bool
    parse: Callable[[object], Any]
    forms: str
    comment: str


_TIME = 'a time such as "90s", "3m" or "1h", or "off"'
_RATE = '"unlimited", or a rate of at least "100kB/s" such as "2MB/s" or "20Mbit/s"'
_SWITCH = "true or false"

SETTINGS = {
    "idle": Setting(
        "3m", duration, _TIME, "Work only after so long without a key press or a mouse move."
    ),
    "on_battery": Setting(False, _switch, _SWITCH, "Work on battery too."),
    "busy": Setting(
        "auto",
        _busy,
        'a share such as "25%", "off", or "auto" (25% while somebody is logged in)',
        "Stop while other programs use more than this share of all the cores.",
    ),
    "hours": Setting(
        "always",
        _hours,
        '"always", or a list such as ["mon-fri 18:00-08:00", "sat,sun"]',
        "When to work, in local time. A night belongs to the day on which it begins.",
    ),
    "slots": Setting(
        "50%",
        _slots,
        f'a number from 0 to {limits.SLOTS_PER_HOST}, or a share of the cores such as "50%"',
        "Tasks to run at once; each uses one core. With 0, the machine only stores data.",
    ),
    "memory": Setting(
        "50%",
        _memory,
        'a size for each task of at least "64MiB", or a share of the machine\'s for all, as "50%"',
        "The most memory that tasks may use.",
    ),
    "disk": Setting(
        "25%",
        _disk,
        'a size such as "20GB", a share of the disk such as "25%", or "unlimited"',
        "The most for stored data and tasks' files. With 0, the machine only computes.",
    ),
    "upload": Setting("unlimited", _rate, _RATE, "How fast to send data."),
    "download": Setting("unlimited", _rate, _RATE, "How fast to fetch data."),
    "relay": Setting(
        True,
        _switch,
        _SWITCH,
        "Pass on traffic between hosts that cannot reach each other, unless bandwidth is limited.",
    ),
    "keep_suspended": Setting(
        "10m", duration, _TIME, "How long a stopped task may wait in memory for its turn to go on."
    ),
}


def name_of(key: str) -> str:
    name = re.sub(r"[- ]", "_", key.strip().lower())
    if name not in SETTINGS:
        near = difflib.get_close_matches(name, SETTINGS, 1)
        hint = f"did you mean {near[0]}?" if near else f"there are {', '.join(SETTINGS)}"
        raise BadSetting(key, f"there is no setting {shorten(key, 40)!r}; {hint}")
    return name


def checked(values: Mapping[str, object]) -> dict[str, object]:
    """The same values under their proper names, if all of them make sense."""
    named: dict[str, object] = {}
    for key, value in values.items():
        if (name := name_of(key)) in named:
            raise BadSetting(key, f"{name} is set twice")
        try:
            SETTINGS[name].parse(value)
        except ValueError:
            shown = shorten(repr(value), 80)
            raise BadSetting(
                key, f"{name} cannot be {shown}: give {SETTINGS[name].forms}"
            ) from None
        named[name] = value
    return named


def completed(values: Mapping[str, object]) -> dict[str, object]:
    return {name: values.get(name, setting.default) for name, setting in SETTINGS.items()}


def policy_of(values: Mapping[str, object]) -> Policy:
    return Policy(**{name: SETTINGS[name].parse(v) for name, v in completed(values).items()})
