"""Warm task processes. Each serves one job, and takes its folder with it when it ends."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from twisted.internet.defer import CancelledError

from bitdew import folders
from bitdew.environments.cache import Cache
from bitdew.errors import BitdewError
from volunteer.options import Options, physical_memory
from volunteer.provisions import Provisions
from volunteer.sandbox import view
from volunteer.sandbox.base import Limits, Sandbox
from volunteer.sandbox.cores import CoreLimit
from volunteer.sandbox.warden.priority import LOWEST
from volunteer.sandbox.watching import DiskCheck, Patrol, check_processes
from volunteer.slots import Slots
from volunteer.task_process import TaskProcess

_REFILL_SECONDS = 0.1
NICENESS_VARIABLE = "BITDEW_TASK_NICENESS"


class ProcessPool:
    def __init__(self, reactor: Any, folder: Path, options: Options) -> None:
        """Raises a BitdewError if the options ask for a sandbox and none works."""
        self.reactor = reactor
        self._folder = folder = folder.parent.resolve() / folder.name
        folders.remove(folder)
        self.confined = options.sandbox
        self.slots = options.slots
        self.turns = Slots(max(options.slots, 1))
        self.cache = Cache(folder.parent / "cache")
        self.disk = DiskCheck(folder, options.disk, self.cache)
        self.provisions: dict[str, Provisions] = {}
        self._limits = self._limits_of(options)
        self._env = options.env
        self._idle: list[TaskProcess] = []
        self._all: set[TaskProcess] = set()
        self._closed = False
        self._suspended = False
        self._spent = 0.0  # CPU seconds of the processes that have ended
        self._cores = CoreLimit(options.slots)
        checks = partial(check_processes, self._cores), self.disk
        self._patrols = [Patrol(reactor, self._watched, check) for check in checks]
        self._refill = reactor.callLater(_REFILL_SECONDS, self._warm_up)
        try:
            self.sandbox_name = _sandbox(folder, options, self._warm_up_in).name
        except BitdewError:
            self.rest()
            raise

    @property
    def memory(self) -> int | None:
        return self._limits.memory

    def acquire(self, job: str, *, fresh: bool = False) -> TaskProcess:
        if self._closed:  # which is why the run's last process died
            raise CancelledError
        provisions = self.provisions.get(job)
        environment = provisions.environment if provisions else None
        spare = () if environment else (None,)  # which has the agent's own packages
        process = self._take_idle(spare if fresh else (job, *spare))
        if not process:
            # Two jobs that share the slots should not restart a process at every turn.
            if len(self._all) >= 2 * self.slots and self._idle:
                self._idle.pop(0).kill()
            process = self._spawn(environment)
        if provisions:
            process.side_files = provisions.side_files
        self._wake_patrols()
        return process

    def start_chore(self, environment: Path, arguments: list[str]) -> TaskProcess:
        """A process that is no job's, but is confined, watched and suspended like one."""
        if self._closed:
            raise CancelledError
        process = self._spawn(environment, arguments)
        process.job = "chore"
        self._wake_patrols()
        return process

    def release(self, process: TaskProcess) -> None:
        if process.limits == self._limits:
            self._idle.append(process)
        else:
            process.kill()

    def suspend(self) -> None:
        """Stop every task, with all that it started, and start no other."""
        self._set_suspended(True)

    def resume(self) -> None:
        self._set_suspended(False)

    def apply(self, options: Options) -> None:
        """Take up new limits. Running tasks finish, with the memory that they were given."""
        allowed = self._limits_of(options)
        if allowed != self._limits or options.slots < self.slots:
            self.rest()
        self.slots, self._limits, self.disk.limit = options.slots, allowed, options.disk
        self._cores.slots = options.slots
        self._set_suspended(self._suspended)

    def rest(self) -> None:
        """End the processes that have no task. The next job warms up others."""
        if self._refill.active():
            self._refill.cancel()
        while self._idle:
            self._idle.pop().kill()

    def cpu_seconds(self) -> float:
        """What all tasks have used so far, finished ones included."""
        return self._spent + sum(process.cpu_seconds() for process in self._all)

    def end_job(self, job: str) -> None:
        for process in [process for process in self._all if process.job == job]:
            process.kill()
        if provisions := self.provisions.pop(job, None):
            provisions.end()
        self._warm_up()

    async def close(self) -> None:
        self._closed = True
        self.rest()
        for patrol in self._patrols:
            patrol.stop()
        processes = list(self._all)
        for process in processes:
            process.kill()
        for process in processes:
            await process.ended
        while self.provisions:
            self.provisions.popitem()[1].end()

    def _limits_of(self, options: Options) -> Limits:
        memory = options.memory
        if self.confined and not memory:
            memory = physical_memory() // 2 // max(options.slots, 1) or None
        return Limits(memory, options.disk, _niceness())

    def _take_idle(self, jobs: Iterable[str | None]) -> TaskProcess | None:
        self._idle = [process for process in self._idle if process.alive]
        for wanted in jobs:
            for process in reversed(self._idle):
                if process.job == wanted:
                    self._idle.remove(process)
                    if wanted is None and not self._refill.active():
                        self._refill = self.reactor.callLater(_REFILL_SECONDS, self._warm_up)
                    return process
        return None

    def _set_suspended(self, suspended: bool) -> None:
        self._suspended = suspended
        for process in self._all:
            process.set_suspended(suspended)
        self._wake_patrols()
        self.turns.resize(0 if suspended else max(self.slots, 1))

    def _watched(self) -> list[TaskProcess]:
        """Between tasks too, a job's code may be running."""
        if self._suspended or not (self.confined or self.memory or self.disk.limit):
            return []
        return [one for one in self._all if one.alive and (one.job or one not in self._idle)]

    def _wake_patrols(self) -> None:
        for patrol in self._patrols:
            patrol.wake()

    def _warm_up_in(self, sandbox: Sandbox) -> None:
        """Its trial may yet fail, but a process runs no foreign code before its first order."""
        while self._idle:
            self._idle.pop().kill()
        self._sandbox = sandbox
        self._warm_up()

    def _warm_up(self) -> None:
        """Have an unused process for each slot, so that the next job starts at once."""
        self._idle = [process for process in self._idle if process.alive]
        if self._closed or self._suspended:
            return
        with suppress(OSError):  # a task that needs a process will meet this again, and say so
            for _ in range(self.slots - sum(process.job is None for process in self._idle)):
                self._idle.append(self._spawn())

    def _spawn(
        self, environment: Path | None = None, arguments: list[str] | None = None
    ) -> TaskProcess:
        process = TaskProcess(
            self.reactor,
            self._sandbox,
            self._folder,
            self._env,
            self._limits,
            environment,
            arguments,
        )
        process.set_suspended(self._suspended)
        self._all.add(process)
        process.ended.addCallback(lambda _: self._forget(process))
        return process

    def _forget(self, process: TaskProcess) -> None:
        self._all.remove(process)
        self._spent += process.cpu_seconds()


def _sandbox(folder: Path, options: Options, trying: Callable[[Sandbox], None]) -> Sandbox:
    if not options.sandbox:
        trying(sandbox := Sandbox(view.inherited()))
        return sandbox
    from volunteer.sandbox.choosing import choose

    return choose(folder, trying)


def _niceness() -> int:
    text = os.environ.get(NICENESS_VARIABLE, "").strip() or str(LOWEST)
    if not text.isdecimal() or int(text) > LOWEST:
        raise BitdewError(f"{NICENESS_VARIABLE} must be a number from 0 to {LOWEST}")
    return int(text)
