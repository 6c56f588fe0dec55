"""A daemon's log: lines for people or for programs, on standard error and in rotating files."""

import json
import logging.handlers
import os
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from string import Formatter
from typing import Any

from twisted.logger import (
    FilteringLogObserver,
    LogLevel,
    LogLevelFilterPredicate,
    formatEvent,
    globalLogBeginner,
)

from bitdew.errors import printable, shorten
from bitdew.logformat import VARIABLE

_OLD_FILES = 3
_TEXT_LENGTH = 16_000
# No call logs a secret on purpose. These are the shapes in which an error's text may quote one.
_SECRETS = re.compile(
    r"(?<=bitdew1-)[\w-]+"  # an invite
    r"|(?<=Bearer )[\w-]+"
    r"|(?<=/node/)[\w-]{20,}"  # a rented node's token
    r"|(?<=://)[^\s/]+(?=@)"  # a login in a URL
    r"|(?<=\?)[\w.%-]+=[^\s'\"]+"  # a URL's query, which may be its signature
)

Event = dict[str, Any]


def _clean(text: str) -> str:
    return shorten(printable(_SECRETS.sub("[hidden]", text)), _TEXT_LENGTH)


def as_text(event: Event) -> str:
    """Further lines are indented, so that nobody's text can pass for an entry of its own."""
    text = formatEvent(event)
    if failure := event.get("log_failure"):
        text += f"\n{failure.getTraceback()}"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["log_time"]))
    return f"{when} {_clean(text).rstrip()}".replace("\n", "\n    ")


def as_json(event: Event) -> str:
    """Only what the message names is a field: Twisted's own events carry whole objects."""
    template = event.get("log_format") or ""
    names = [name for _, name, _, _ in Formatter().parse(template) if name in event]
    entry = {
        "time": datetime.fromtimestamp(event["log_time"], UTC).isoformat(timespec="milliseconds"),
        "level": event["log_level"].name,
        "logger": event["log_namespace"],
        "message": _clean(formatEvent(event)),
        "event": _clean(template),
        "fields": {name: _field(event[name]) for name in names if name},
    }
    if failure := event.get("log_failure"):
        entry["traceback"] = _clean(failure.getTraceback())
    return json.dumps(entry)


def _field(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else _clean(str(value))


class Log:
    def __init__(self, path: Path | None, file_bytes: int) -> None:
        self._line = as_json if os.environ.get(VARIABLE, "").lower() == "json" else as_text
        self._file = logging.Logger(__name__, logging.INFO)
        if path:
            logging.raiseExceptions = False  # a full disk costs lines, and nothing else
            self._file.addHandler(
                logging.handlers.RotatingFileHandler(
                    path, maxBytes=file_bytes, backupCount=_OLD_FILES, encoding="utf-8", delay=True
                )
            )

    def begin(self, level: Any) -> None:
        """Others' loggers get only their errors through."""
        predicate = LogLevelFilterPredicate(LogLevel.error)
        for namespace in "bitdew", "master", "volunteer":
            predicate.setLogLevelForNamespace(namespace, level)
        observer = FilteringLogObserver(self._write, [predicate])  # type: ignore[arg-type]
        globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)

    def note_end(self, why: str) -> None:
        """In the file alone, since the command prints it."""
        event = {"log_time": time.time(), "log_level": LogLevel.critical, "log_namespace": "bitdew"}
        self._file.info("%s", self._line(event | {"log_format": "stopped: {why}", "why": why}))

    def close(self) -> None:
        for handler in self._file.handlers:
            handler.close()  # Windows could not remove it otherwise

    def _write(self, event: Event) -> None:
        line = self._line(event)
        self._file.info("%s", line)
        print(line, file=sys.stderr, flush=True)
