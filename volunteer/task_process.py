"""One task process, as the agent talks to it. Nothing that it says or leaves is trusted."""

import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.internet.threads import deferToThread
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.errors import BitdewError
from bitdew.jobs import orders, suspects
from bitdew.jobs.orders import Answer, Order
from bitdew.jobs.spec import Checkpoint
from volunteer.sandbox import cores
from volunteer.sandbox.base import Launch, Limits, Sandbox
from volunteer.sandbox.cells import Cell
from volunteer.sandbox.watching import Exceeded

_OUR_LINES = re.compile(r'  File "(<frozen|.*[/\\]bitdew[/\\]jobs[/\\])|Extension modules')
_SIGNALLED = 128  # a sandbox, like a shell, adds the signal's number to this


class Crashed(Exception):
    def __init__(
        self,
        how: str,
        last_words: str,
        suspect: suspects.Suspect | None,
        *,
        by_system: bool,
        started: bool,
    ) -> None:
        super().__init__(f"the task's process {how}\n{last_words}".strip())
        self.how = how
        self.last_words = last_words
        self.suspect = suspect
        self.by_system = by_system  # a SIGKILL that was not ours
        self.started = started  # otherwise it died before any of the job's code could run


class TimedOut(Exception):
    pass


class TaskProcess(ProcessProtocol):
    transport: Any

    def __init__(
        self,
        reactor: Any,
        sandbox: Sandbox,
        parent: Path,
        env: dict[str, str],
        allowed: Limits,
        environment: Path | None = None,
        arguments: list[str] | None = None,
    ) -> None:
        """`arguments` are for an interpreter that is to run something else than the worker."""
        self._reactor = reactor
        self.limits = allowed
        self.cell = Cell(parent, confined=sandbox.confined)
        self._code = self.cell.home / "code"  # the worker makes it as it starts
        self.job: str | None = None
        self.side_files: dict[str, Path] = {}  # to share with it when it loads its job
        self.alive = True
        self.ended: Deferred[None] = Deferred()
        self._exited = False
        self._received = bytearray()
        self._answer: Deferred[Answer] | None = None
        self._early_words = b""
        self._saved: Callable[[Checkpoint], object] = lambda _: None
        self._saving = False
        self._breach: Exceeded | None = None
        self._cpu_seconds = 0.0
        self._held = b""  # an order that came while it was suspended
        self._suspended_at: float | None = None
        self._suspended_for = 0.0
        self._time_left: float | None = None
        self._timer: Any = None
        worker = ["-m", "bitdew.jobs.worker", *([str(allowed.memory)] if allowed.memory else [])]
        try:
            launch = Launch(self.cell, arguments or worker, env, allowed, environment=environment)
            self.tree = sandbox.prepare(launch)
            self.tree.spawn(reactor, self)
        except OSError:
            self.cell.close()
            self.cell.remove()
            raise

    def execute(
        self, order: Order, timeout: float | None, saved: Callable[[Checkpoint], object]
    ) -> Deferred[Answer]:
        """After each call of `saved`, the process waits for `go_on`."""
        try:
            frame = orders.frame(self._with_inputs_shown(order))
        except (OSError, BitdewError):
            self.kill()
            raise
        self._saved, self.job = saved, order.task.job
        return self.ask(frame, timeout)

    def ask(self, frame: bytes, timeout: float | None) -> Deferred[Answer]:
        self._time_left, self._suspended_for = timeout, 0.0
        self._answer = Deferred(lambda _: self.kill())
        if self._suspended_at is None:
            self.transport.write(frame)
            self._count_down()
        else:
            self._held, self._suspended_at = frame, self._reactor.seconds()
        return self._answer.addBoth(self._wind_up)

    def go_on(self) -> None:
        self._saving = False
        if self.alive:
            self.transport.write(orders.GO_ON)

    def take_log(self) -> str:
        """What the last task printed."""
        text, self._early_words = self.cell.take_log() or self._early_words, b""
        return text.decode(errors="replace")

    def cpu_seconds(self) -> float:
        if not self._exited:
            self._cpu_seconds = max(self._cpu_seconds, cores.cpu_seconds(self.tree.members()))
        return self._cpu_seconds

    def set_suspended(self, suspended: bool) -> None:
        if not self.alive or suspended == (self._suspended_at is not None):
            return
        if self.job:  # before that it runs no foreign code, and only waits
            self.tree.set_suspended(suspended)
        if self._suspended_at is None:
            self._suspended_at = self._reactor.seconds()
            self._stop_timer()
            return
        if held := self._held:
            self.transport.write(held)
        else:
            self._suspended_for += self._reactor.seconds() - self._suspended_at
        self._held, self._suspended_at = b"", None
        self._count_down()

    def kill(self, breach: Exceeded | None = None) -> None:
        """A task that is running fails with `breach`."""
        if self.alive:
            self.cpu_seconds()
            self.alive, self._breach = False, breach
            self.tree.kill()

    def _with_inputs_shown(self, order: Order) -> Order:
        show = self.cell.show
        spans = dict(zip(order.spans, show(list(order.spans.values())), strict=True))
        compare = order.compare and (show(order.compare[0]), show(order.compare[1]))
        if order.job and self.side_files:
            others = (piece.source for piece in order.job.code.side_files.pieces)
            order = replace(order, shared=self.cell.share(self.side_files, others))
        return replace(order, spans=spans, compare=compare)

    def _count_down(self) -> None:
        """In ticks, so that the time for which the host sleeps does not count."""
        if self._time_left is None:
            return
        if self._time_left > 0:
            tick = min(self._time_left, 1)
            self._time_left -= tick
            self._timer = self._reactor.callLater(tick, self._count_down)
        elif self._answer and not self._answer.called:
            self.kill()
            self._answer.errback(TimedOut())

    def _stop_timer(self) -> None:
        if self._timer and self._timer.active() and self._time_left is not None:
            self._time_left += max(0, self._timer.getTime() - self._reactor.seconds())
            self._timer.cancel()

    def _wind_up(self, result: Any) -> Any:
        self._stop_timer()
        self._time_left = None
        self.cell.withdraw()
        return result

    def _last_words(self) -> str:
        """The log, less our own frames in the interpreter's dying traceback."""
        lines = self.take_log().replace(f"{self._code}{os.sep}", "").splitlines()
        return "\n".join(line for line in lines if line and not _OUR_LINES.match(line))

    def errReceived(self, data: bytes) -> None:
        self._early_words = (self._early_words + data)[-limits.RUN_LOG_BYTES // 2 :]

    def outReceived(self, data: bytes) -> None:
        if not self.alive:
            return
        self._received += data
        length = int.from_bytes(self._received[: orders.LENGTH_BYTES])
        if length > limits.FRAME_BYTES or not self._answer or self._saving:
            self.kill()
        elif len(self._received) >= orders.LENGTH_BYTES + length:
            body, self._received = self._received[orders.LENGTH_BYTES :], bytearray()
            try:
                answer = msgpack.decode(body, type=Answer)
            except (ValueError, RecursionError):
                self.kill()
                return
            if answer.saved:
                self._saving = True
                self._saved(answer.saved)
                return
            answer.seconds = max(0.0, answer.seconds - self._suspended_for)
            waiting, self._answer = self._answer, None
            waiting.callback(answer)

    def processExited(self, reason: Failure) -> None:
        ours, self.alive, self._exited = not self.alive, False, True
        self.tree.finish()
        if self._answer and not self._answer.called:
            self._answer.errback(self._breach or self._crash(reason.value, ours=ours))
        self.transport.loseConnection()
        self.cell.close()
        deferToThread(self.cell.remove).chainDeferred(self.ended)

    def _crash(self, status: Any, *, ours: bool) -> Crashed:
        number, how, killed = status.signal, f"exited with {status.exitCode}", False
        if sys.platform != "win32":
            if 0 < (status.exitCode or 0) - _SIGNALLED < signal.NSIG:
                number = status.exitCode - _SIGNALLED
            if number:
                how = f"was killed by a signal ({signal.strsignal(number)})"
            killed = number == signal.SIGKILL
        suspect = None if ours else self.cell.suspect()
        by_system, started = killed and not ours, os.path.lexists(self._code)
        return Crashed(how, self._last_words(), suspect, by_system=by_system, started=started)
