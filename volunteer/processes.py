"""Warm task processes. Each serves one job, and takes its folder with it when it ends."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from msgspec import msgpack
from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from bitdew import limits
from bitdew.jobs import orders, suspects
from bitdew.jobs.orders import Answer, Order
from bitdew.jobs.spec import Checkpoint
from volunteer.options import Options
from volunteer.slots import Slots

# Tasks inherit nothing. These make their results the same on every host.
_FIXED_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
_REFILL_SECONDS = 0.1
_NICENESS = 10
_NEEDED_TO_START = ("SYSTEMROOT", "LD_LIBRARY_PATH")


class Crashed(Exception):
    def __init__(
        self, how: str, last_words: str, suspect: suspects.Suspect | None, *, by_system: bool
    ) -> None:
        super().__init__(f"the task's process {how}\n{last_words}".strip())
        self.how = how
        self.last_words = last_words
        self.suspect = suspect
        self.by_system = by_system  # a SIGKILL that was not ours


class TimedOut(Exception):
    pass


class TaskProcess(ProcessProtocol):
    transport: Any

    def __init__(self, reactor: Any, parent: Path, env: dict[str, str], memory: int | None) -> None:
        self._reactor = reactor
        self.home = Path(tempfile.mkdtemp(dir=parent))
        self.job: str | None = None
        self.alive = True
        self.suspended = False
        self.ended: Deferred[None] = Deferred()
        self._received = bytearray()
        self._answer: Deferred[Answer] | None = None
        self._pid: int | None = None
        self._early_words = b""
        self._timer: Any = None
        self._saved: Callable[[Checkpoint], object] = lambda _: self.go_on()
        environment = {
            **{name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
            **_FIXED_ENVIRONMENT,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            **env,
        }
        command = [
            sys.executable,
            "-P",
            "-m",
            "bitdew.jobs.worker",
            *([str(memory)] if memory else []),
        ]
        reactor.spawnProcess(self, command[0], command, environment, str(self.home))

    def execute(
        self, order: Order, timeout: float | None, saved: Callable[[Checkpoint], object]
    ) -> Deferred[Answer]:
        """After each call of `saved`, the process waits for `go_on`."""
        self._saved = saved
        self.job = order.task.job
        self._answer = Deferred(lambda _: self.kill())
        self.transport.write(orders.frame(order))
        if timeout:
            self._count_down(timeout)
        return self._answer.addBoth(self._stop_timer)

    def go_on(self) -> None:
        if self.alive:
            self.transport.write(orders.GO_ON)

    def _count_down(self, left: float) -> None:
        """In ticks, so that the time for which the host sleeps does not count."""
        if left > 0:
            spent = 0 if self.suspended else 1
            self._timer = self._reactor.callLater(min(left, 1), self._count_down, left - spent)
        elif self._answer and not self._answer.called:
            self.kill()
            self._answer.errback(TimedOut())

    def _stop_timer(self, result: Any) -> Any:
        if self._timer and self._timer.active():
            self._timer.cancel()
        return result

    def take_log(self) -> str:
        """What the last task printed; of a long text, the start and the end."""
        path, half = self.home / orders.LOG_FILE, limits.RUN_LOG_BYTES // 2 - 100
        try:
            if not (size := path.stat().st_size):
                return ""
            with path.open("r+b") as file:
                text = file.read(2 * half if size <= 2 * half else half)
                if size > 2 * half:
                    file.seek(size - half)
                    text += b"\n[%d bytes left out]\n%s" % (size - 2 * half, file.read(half))
                file.truncate(0)
        except OSError:
            text = self._early_words[-half:]
        return text.decode(errors="replace")

    def _last_words(self) -> str:
        """The log, less our own frames in the interpreter's dying traceback."""
        lines = self.take_log().replace(f"{self.home / 'code'}{os.sep}", "").splitlines()
        ours = (f'  File "{Path(orders.__file__).parent}', '  File "<frozen', "Extension modules")
        return "\n".join(line for line in lines if line and not line.startswith(ours))

    def tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.transport.pid is not None:
                root = psutil.Process(self.transport.pid)
                return [root, *root.children(recursive=True)]
        return []

    def set_suspended(self, suspended: bool) -> None:
        if suspended != self.suspended:
            self.suspended = suspended
            for process in self.tree():
                with suppress(psutil.Error):
                    process.suspend() if suspended else process.resume()

    def kill(self) -> None:
        self.alive = False
        if self.transport.pid is not None:
            self.transport.signalProcess("KILL")

    def connectionMade(self) -> None:
        self._pid = self.transport.pid
        if sys.platform != "win32":  # the agent must answer pings however busy its tasks are
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self.transport.pid, _NICENESS)

    def errReceived(self, data: bytes) -> None:
        self._early_words = (self._early_words + data)[-limits.RUN_LOG_BYTES :]

    def outReceived(self, data: bytes) -> None:
        self._received += data
        length = int.from_bytes(self._received[: orders.LENGTH_BYTES])
        if length > limits.FRAME_BYTES or not self._answer:
            self.kill()
        elif len(self._received) >= orders.LENGTH_BYTES + length:
            body, self._received = self._received[orders.LENGTH_BYTES :], bytearray()
            try:
                answer = msgpack.decode(body, type=Answer)
            except ValueError:
                self.kill()
                return
            if answer.saved:
                self._saved(answer.saved)
                return
            waiting, self._answer = self._answer, None
            if not waiting.called:
                waiting.callback(answer)

    def processExited(self, reason: Failure) -> None:
        ours, self.alive = not self.alive, False
        if sys.platform != "win32" and self._pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)  # whatever the task left running
        status: Any = reason.value
        if self._answer and not self._answer.called:
            how = f"exited with {status.exitCode}"
            if status.signal:
                how = f"was killed by a signal ({signal.strsignal(status.signal)})"
            suspect = None if ours else suspects.noted(self.home / orders.SUSPECT_FILE)
            by_system = not ours and sys.platform != "win32" and status.signal == signal.SIGKILL
            self._answer.errback(Crashed(how, self._last_words(), suspect, by_system=by_system))
        self.transport.loseConnection()
        shutil.rmtree(self.home, ignore_errors=True)
        self.ended.callback(None)


class ProcessPool:
    def __init__(self, reactor: Any, folder: Path, options: Options) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self.reactor = reactor
        self._folder = folder
        self.slots = options.slots
        self._env = options.env
        self.memory = options.memory
        self._idle: list[TaskProcess] = []
        self._all: set[TaskProcess] = set()
        self._closed = False
        self._suspended = False
        self.sandbox_name = "none"
        self.turns = Slots(max(options.slots, 1))
        self._refill = reactor.callLater(_REFILL_SECONDS, self._warm_up)
        self._warm_up()

    def acquire(self, job: str, *, fresh: bool = False) -> TaskProcess:
        self._idle = [process for process in self._idle if process.alive]
        for wanted in [None] if fresh else [job, None]:
            for process in reversed(self._idle):
                if process.job == wanted:
                    self._idle.remove(process)
                    if wanted is None and not self._refill.active():
                        self._refill = self.reactor.callLater(_REFILL_SECONDS, self._warm_up)
                    return process
        # Two jobs that share the slots should not restart a process at every turn.
        if len(self._all) >= 2 * self.slots and self._idle:
            self._idle.pop(0).kill()
        return self._spawn()

    def release(self, process: TaskProcess) -> None:
        self._idle.append(process)

    def suspend(self) -> None:
        """Stop every task, with all that it started, and start no other."""
        self._set_suspended(True)

    def resume(self) -> None:
        self._set_suspended(False)

    def apply(self, options: Options) -> None:
        """Take up new limits. Running tasks finish."""
        if options.memory != self.memory:
            self.rest()
        self.slots, self.memory = options.slots, options.memory
        self._set_suspended(self._suspended)

    def rest(self) -> None:
        """End the processes that have no task. The next job warms up others."""
        if self._refill.active():
            self._refill.cancel()
        while self._idle:
            self._idle.pop().kill()

    def cpu_seconds(self) -> float:
        """What all tasks have used so far, finished ones included."""
        times = os.times()
        total = times.children_user + times.children_system
        for process in [member for task in self._all for member in task.tree()]:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
        return total

    def _set_suspended(self, suspended: bool) -> None:
        self._suspended = suspended
        for process in self._all:
            process.set_suspended(suspended)
        self.turns.resize(0 if suspended else max(self.slots, 1))

    def end_job(self, job: str) -> None:
        for process in [process for process in self._all if process.job == job]:
            process.kill()
        self._warm_up()

    async def close(self) -> None:
        self._closed = True
        if self._refill.active():
            self._refill.cancel()
        processes = list(self._all)
        for process in processes:
            process.kill()
        for process in processes:
            await process.ended

    def _warm_up(self) -> None:
        """Have an unused process for each slot, so that the next job starts at once."""
        self._idle = [process for process in self._idle if process.alive]
        missing = 0 if self._closed else self.slots - sum(p.job is None for p in self._idle)
        with suppress(OSError):  # a task that needs a process will meet this again, and say so
            for _ in range(missing):
                self._idle.append(self._spawn())

    def _spawn(self) -> TaskProcess:
        self._folder.mkdir(parents=True, exist_ok=True)
        process = TaskProcess(self.reactor, self._folder, self._env, self.memory)
        process.set_suspended(self._suspended)
        self._all.add(process)
        process.ended.addCallback(lambda _: self._all.remove(process))
        return process
