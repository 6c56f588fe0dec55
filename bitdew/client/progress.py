"""Shows a job's progress on standard error."""

import sys
import time
from typing import Any

from bitdew.durations import clock
from bitdew.wire.api import JobStatus
from bitdew.wire.renting import Prospect

_PLAIN_LINE_SECONDS = 5
_BAD_NEWS = Prospect.LATE, Prospect.UNREACHABLE


def outlook(status: JobStatus) -> str:
    return f"{_pace(status)}; {status.outlook.note}" if status.outlook else _pace(status)


def _pace(status: JobStatus) -> str:
    if status.waiting:
        return status.waiting
    if status.remaining_seconds is None:
        return "time remaining not known yet"
    return f"about {clock(status.remaining_seconds)} remaining"


class Progress:
    """A bar on a terminal or in a notebook; elsewhere a line now and then."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar: Any = None
        self._note: str | None = None
        self._prospect: Prospect | None = None
        self._printed = time.monotonic() - _PLAIN_LINE_SECONDS + 1

    def show(self, status: JobStatus, trouble: str | None = None) -> None:
        text, note = trouble or outlook(status), trouble or status.waiting
        prospect, before = status.outlook.prospect if status.outlook else None, self._prospect
        self._prospect = prospect
        if status.outlook and prospect in _BAD_NEWS and prospect != before:
            self.close()
            print(status.outlook.note, file=sys.stderr)
        elif self._live:
            self._draw(status, text)
        elif note != self._note or (
            not note and time.monotonic() - self._printed > _PLAIN_LINE_SECONDS
        ):
            print(f"{status.certified}/{status.tasks} tasks certified, {text}", file=sys.stderr)
            self._note, self._printed = note, time.monotonic()

    def close(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None

    def _draw(self, status: JobStatus, text: str) -> None:
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}% |{bar}| {n}/{total} tasks certified{postfix}"
            self._bar = tqdm(total=status.tasks, bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.n = status.certified
        self._bar.set_postfix_str(text)
