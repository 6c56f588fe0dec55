"""Runs a master or an agent in the foreground until it is told to stop."""

import os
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
from twisted.logger import LogLevel
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.wire.logs import Log

_LOCK_SECONDS = 3  # a predecessor that was just told to stop needs a moment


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
    main: Callable[[Any], Coroutine[Any, Any, None]],
    *,
    supervised: bool,
    log: Path | None = None,
    log_bytes: int = limits.MIB,
) -> None:
    """Run until `main` ends or a signal arrives; if supervised, also until standard input stirs."""
    from twisted.internet import reactor as installed

    reactor: Any = installed
    reactor.seconds = time.monotonic  # timers must not follow the wall clock when it is set
    Factory.noisy = False
    lines = Log(log, log_bytes)
    lines.begin(LogLevel.error if supervised else LogLevel.info)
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
        lines.note_end(failure.getErrorMessage())
    lines.close()
    for failure in failures:
        failure.raiseException()
