"""The sandboxes of Linux and macOS, each under a warden."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from bitdew.errors import BitdewError
from volunteer.sandbox import base
from volunteer.sandbox.base import LIFELINE, MOST_THREADS, Launch, Sandbox
from volunteer.sandbox.trees import Tree
from volunteer.sandbox.view import Runtime, view_of
from volunteer.sandbox.warden import posix as warden

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "random", "urandom")]
_OPEN_FILES = 1024
# The kernel counts all of the user's threads, so the owner's programs need room to grow too.
_SPARE_THREADS = 4 * MOST_THREADS


class Warded(Tree):
    def spawn(self, reactor: Any, protocol: Any) -> None:
        pipes = {0: "w", 1: "r", 2: "r", LIFELINE: "w"}
        command = self.command
        self.transport = reactor.spawnProcess(
            protocol, command[0], command, self.env, childFDs=pipes
        )
        self._root = self.transport.pid or 0

    def members(self) -> list[psutil.Process]:
        return self._sharing(os.getsid)

    def set_suspended(self, suspended: bool) -> None:
        if LIFELINE in self.transport.pipes:
            self.transport.writeToChild(LIFELINE, warden.STOP if suspended else warden.CONTINUE)

    def kill(self) -> None:
        self.transport.closeChildFD(LIFELINE)

    def finish(self) -> None:
        """There is something to do only if the warden itself was killed."""
        for process in self.members():
            with suppress(OSError):
                os.killpg(os.getpgid(process.pid), 9)


class _Posix(Sandbox):
    confined = True

    def __init__(self, runtime: Runtime, private: Iterable[Path]) -> None:
        super().__init__(runtime)
        self._view = view_of(runtime, private)

    def prepare(self, launch: Launch) -> Tree:
        cell, limits = launch.cell, launch.limits
        rlimits = {
            "RLIMIT_CORE": 0,
            "RLIMIT_NOFILE": _OPEN_FILES,
            "RLIMIT_NPROC": _system_threads() + _SPARE_THREADS,
            "RLIMIT_FSIZE": limits.disk or shutil.disk_usage(cell.root).total,
        }
        plan = {
            "command": self._command(launch),
            "env": self._environment(launch),
            "home": str(cell.home),
            "lifeline": launch.lifeline,
            "niceness": limits.niceness,
            "rlimits": rlimits,
            "landlock": 0,
        }
        command = base.warden_command(warden.__name__, cell, plan | self._additions(launch))
        return Warded(command, base.starting_environment(), cell.home, limits.niceness)

    def _additions(self, launch: Launch) -> dict[str, Any]:
        return {}

    def _readable(self, launch: Launch) -> list[str]:
        paths = *self._view.paths, launch.cell.inputs, launch.environment
        return [str(path) for path in paths if path]


def _system_threads() -> int:
    if sys.platform == "linux":
        return int(Path("/proc/loadavg").read_text().split()[3].split("/")[1])
    return len(psutil.pids())


class Bubblewrap(_Posix):
    name = "bubblewrap"

    def __init__(self, runtime: Runtime, private: Iterable[Path]) -> None:
        from volunteer.sandbox.warden.linux import FILTER_DESCRIPTORS

        if not (program := shutil.which("bwrap")):
            raise BitdewError("bwrap is not installed")
        super().__init__(runtime, private)
        self._prefix = [program, "--unshare-all", "--unshare-user", "--die-with-parent"]
        self._prefix += "--cap-drop", "ALL", "--hostname", "bitdew"
        self._prefix += "--proc", "/proc", "--remount-ro", "/proc"
        for descriptor in FILTER_DESCRIPTORS:
            self._prefix += "--add-seccomp-fd", str(descriptor)
        for device in _DEVICES:
            self._prefix += "--dev-bind", device, device
        for name, number in ("fd", ""), ("stdin", "0"), ("stdout", "1"), ("stderr", "2"):
            self._prefix += "--symlink", f"/proc/self/fd/{number}", f"/dev/{name}"
        for link, target in self._view.links.items():
            self._prefix += "--symlink", target, str(link)

    def _command(self, launch: Launch) -> list[str]:
        command, home = list(self._prefix), str(launch.cell.home)
        command += "--bind", home, "/dev/shm"  # for semaphores, within the disk limit
        for path in self._readable(launch):
            command += "--ro-bind-try", path, path
        command += "--bind", home, home, "--chdir", home, "--remount-ro", "/", "--"
        return command + super()._command(launch)


class Landlock(_Posix):
    name = "landlock"

    def __init__(self, runtime: Runtime, private: Iterable[Path], newest: int = 1000) -> None:
        """`newest` holds back the features of later versions of Landlock."""
        from volunteer.sandbox.warden.linux import OLDEST_LANDLOCK, landlock_version

        self._version = min(landlock_version(), newest)
        if self._version < OLDEST_LANDLOCK:
            raise BitdewError("it needs Linux 6.2 or newer, with Landlock enabled")
        super().__init__(runtime, private)

    def _additions(self, launch: Launch) -> dict[str, Any]:
        return {
            "landlock": self._version,
            "readable": [*self._readable(launch), "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"],
            "writable": [str(launch.cell.home), *_DEVICES],
        }


_SEATBELT = """
(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
    (sysctl-name-prefix "kern.os") (sysctl-name "kern.hostname" "kern.version" "kern.argmax"
    "kern.maxfilesperproc" "kern.usrstack64" "kern.secure_kernel" "sysctl.proc_translated"))
(allow file-read-metadata)
(allow file-read* (literal "/") (subpath "/dev/fd"))
(allow file-write-data (subpath "/dev/fd"))
(allow file-read* file-write-data {devices})
(allow file-read* file-map-executable {readable})
(allow file-read* file-write* file-map-executable (subpath (param "HOME")))
(deny file-link file-write-flags)
"""


class Seatbelt(_Posix):
    name = "sandbox-exec"

    def _command(self, launch: Launch) -> list[str]:
        # Paths go in as parameters, so that none is ever read as a part of the profile.
        paths = {f"READ{number}": path for number, path in enumerate(self._readable(launch))}
        profile = _SEATBELT.format(
            devices=" ".join(f'(literal "{device}")' for device in _DEVICES),
            readable=" ".join(f'(subpath (param "{name}"))' for name in paths),
        )
        paths["HOME"] = str(launch.cell.home)
        defined = [word for name, path in paths.items() for word in ("-D", f"{name}={path}")]
        return ["/usr/bin/sandbox-exec", "-p", profile, *defined, *super()._command(launch)]
