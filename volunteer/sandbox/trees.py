"""A task process and all that it starts, as one thing to stop, continue and end."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from volunteer.sandbox.warden import priority


class Tree:
    """Without a sandbox: the task's process group and descendants, which it is free to leave."""

    transport: Any = None

    def __init__(self, command: list[str], env: dict[str, str], home: Path, niceness: int) -> None:
        self.command, self.env = command, env
        self._home = home
        self._niceness = niceness
        self._root = 0

    def spawn(self, reactor: Any, protocol: Any) -> None:
        command, home = self.command, str(self._home)
        # On Windows, Twisted adds the agent's own variables. The worker drops the empty ones.
        env = (dict.fromkeys(os.environ, "") if sys.platform == "win32" else {}) | self.env
        self.transport = reactor.spawnProcess(protocol, command[0], command, env, home)
        self._root = self.transport.pid or 0
        if self._root:
            with suppress(OSError, psutil.Error):
                _lower(psutil.Process(self._root), self._niceness)

    def members(self) -> list[psutil.Process]:
        if sys.platform == "win32":
            return self._descendants()
        return self._sharing(os.getpgid)

    def set_suspended(self, suspended: bool) -> None:
        if sys.platform != "win32":
            self._signal_group(signal.SIGSTOP if suspended else signal.SIGCONT)
        done: set[psutil.Process] = set()
        while pending := {*self._descendants(), *self.members()} - done:
            for process in pending:
                with suppress(psutil.Error):
                    process.suspend() if suspended else process.resume()
            done |= pending
            if not suspended:  # otherwise look again, for children born meanwhile
                return

    def kill(self) -> None:
        for process in self._descendants() if sys.platform == "win32" else ():
            with suppress(psutil.Error):
                process.kill()
        if self.transport.pid is not None:
            self.transport.signalProcess("KILL")

    def finish(self) -> None:
        """The first process has ended. End whatever it left running."""
        if sys.platform != "win32":
            self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: int) -> None:
        if self._root:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._root, number)

    def _descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if pid := self.transport.pid:
                root = psutil.Process(pid)
                return [root, *root.children(recursive=True)]
        return []

    def _sharing(self, leader_of: Callable[[int], int]) -> list[psutil.Process]:
        """Far cheaper than following parents, and orphans are found too."""
        found = []
        for pid in psutil.pids() if self._root else ():
            try:
                if pid and leader_of(pid) == self._root:
                    found.append(psutil.Process(pid))
            except (OSError, psutil.Error):
                continue
        return found


def _lower(process: psutil.Process, niceness: int) -> None:
    lowest = niceness == priority.LOWEST
    if sys.platform == "win32":
        process.nice(psutil.IDLE_PRIORITY_CLASS if lowest else psutil.BELOW_NORMAL_PRIORITY_CLASS)
        if lowest:
            process.ionice(psutil.IOPRIO_VERYLOW)
    else:
        priority.lower(process.pid, niceness)
    if sys.platform == "linux" and lowest:
        process.ionice(psutil.IOPRIO_CLASS_IDLE)
