"""Shows a job's progress on standard error."""

import sys
import time
from typing import Any

from bitdew.wire.api import JobStatus

_PLAIN_LINE_SECONDS = 5


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        if minutes >= 60
        else f"{minutes}:{seconds:02}"
    )


def outlook(status: JobStatus) -> str:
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
        self._printed = time.monotonic() - _PLAIN_LINE_SECONDS + 1

    def show(self, status: JobStatus, trouble: str | None = None) -> None:
        text, note = trouble or outlook(status), trouble or status.waiting
        if self._live:
            self._draw(status, text)
        elif note != self._note or (
            not note and time.monotonic() - self._printed > _PLAIN_LINE_SECONDS
        ):
            print(f"{status.certified}/{status.tasks} tasks certified, {text}", file=sys.stderr)
            self._note, self._printed = note, time.monotonic()

    def close(self) -> None:
        if self._bar:
            self._bar.close()

    def _draw(self, status: JobStatus, text: str) -> None:
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}% |{bar}| {n}/{total} tasks certified{postfix}"
            self._bar = tqdm(total=status.tasks, bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.n = status.certified
        self._bar.set_postfix_str(text)
