"""Runs a master or an agent in the foreground until it is told to stop."""

import logging.handlers
import os
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from twisted.internet.defer import maybeDeferred
from twisted.internet.error import ReactorNotRunning
from twisted.internet.protocol import Factory
from twisted.logger import (
    FilteringLogObserver,
    LogLevel,
    LogLevelFilterPredicate,
    formatEvent,
    globalLogBeginner,
)
from twisted.python.failure import Failure

from bitdew.errors import BitdewError, printable

_LOCK_SECONDS = 3  # a predecessor that was just told to stop needs a moment
_LOG_BYTES = 1 << 20
_OLD_LOGS = 3

_file_log = logging.Logger(__name__, logging.INFO)


@contextmanager
def exclusive(home: Path, what: str) -> Iterator[None]:
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(home / "lock")
    try:
        lock.acquire(_LOCK_SECONDS)
    except Timeout:
        raise BitdewError(f"{what} is already running on {home}") from None
    try:
        yield
    finally:
        lock.release()


def run(
    main: Callable[[Any], Coroutine[Any, Any, None]], *, supervised: bool, log: Path | None = None
) -> None:
    """Run until `main` ends or a signal arrives; if supervised, also until standard input stirs."""
    from twisted.internet import reactor as installed

    reactor: Any = installed
    reactor.seconds = time.monotonic  # timers must not follow the wall clock when it is set
    Factory.noisy = False
    _begin_logging(LogLevel.error if supervised else LogLevel.info, log)
    failures: list[Failure] = []

    def stop(result: object = None) -> None:
        if isinstance(result, Failure):
            failures.append(result)
        try:
            reactor.stop()
        except ReactorNotRunning:
            return

    def watch_supervisor() -> None:
        os.read(0, 1)
        reactor.callFromThread(stop)

    if supervised:
        threading.Thread(target=watch_supervisor, daemon=True).start()
    reactor.callWhenRunning(lambda: maybeDeferred(main, reactor).addBoth(stop))
    reactor.run()
    for failure in failures:
        _note(failure.getErrorMessage(), to_stderr=False)  # the command prints it
    for handler in _file_log.handlers:
        handler.close()  # Windows could not remove it otherwise
    for failure in failures:
        failure.raiseException()


def _note(text: str, *, to_stderr: bool = True) -> None:
    line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}"
    if to_stderr:
        print(line, file=sys.stderr, flush=True)
    _file_log.info("%s", line)


def _begin_logging(level: Any, path: Path | None) -> None:
    if path:
        logging.raiseExceptions = False  # a full disk costs lines, and nothing else
        _file_log.addHandler(
            logging.handlers.RotatingFileHandler(
                path, maxBytes=_LOG_BYTES, backupCount=_OLD_LOGS, encoding="utf-8", delay=True
            )
        )

    def write(event: dict[str, Any]) -> None:
        text = formatEvent(event)
        if failure := event.get("log_failure"):
            text += f"\n{failure.getTraceback()}"
        _note(text)

    predicate = LogLevelFilterPredicate(LogLevel.error)
    for namespace in "bitdew", "master", "volunteer":
        predicate.setLogLevelForNamespace(namespace, level)
    observer = FilteringLogObserver(write, [predicate])  # type: ignore[arg-type]
    globalLogBeginner.beginLoggingTo([observer], redirectStandardIO=False)
