"""The sandbox of Windows: for each task process, an AppContainer of its own in a Job Object."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from ctypes import Structure, byref, c_size_t, c_uint64, c_void_p, c_wchar_p, sizeof
from ctypes.wintypes import DWORD, HANDLE
from pathlib import Path
from secrets import token_hex

import psutil

from volunteer.sandbox import base
from volunteer.sandbox.base import MOST_THREADS, Launch, Sandbox
from volunteer.sandbox.trees import Tree
from volunteer.sandbox.view import Runtime, view_of
from volunteer.sandbox.warden import windows as warden
from volunteer.sandbox.warden.priority import LOWEST

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_profiles = ctypes.OleDLL("userenv")  # its calls raise OSError
_kernel.CreateJobObjectW.restype = HANDLE

_ALL_APPLICATION_PACKAGES = "S-1-15-2-1"
_PROCESS_ID_LIST, _UI_RESTRICTIONS, _EXTENDED_LIMITS = 3, 4, 9
_ACTIVE_PROCESS, _PRIORITY_CLASS, _JOB_MEMORY = 0x8, 0x20, 0x200
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_NO_USER_INTERFACE = 0xFF  # the clipboard, other programs' windows, settings, shutting down


class _Limits(Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = (
        ("times", c_uint64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("priority", DWORD),
        ("scheduling", DWORD),
        ("io", c_uint64 * 6),
        ("process_memory", c_size_t),
        ("job_memory", c_size_t),
        ("peaks", c_size_t * 2),
    )


class _Members(Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("ids", c_size_t * MOST_THREADS))


class Contained(Tree):
    def __init__(self, command: list[str], launch: Launch, name: str, container: str) -> None:
        allowed = launch.limits
        super().__init__(command, base.starting_environment(), launch.cell.root, allowed.niceness)
        self._name, self._container, self._environment = name, container, launch.environment
        self._job = HANDLE(warden.check(_kernel.CreateJobObjectW(None, name)))
        flags = _ACTIVE_PROCESS | _DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE
        flags |= _JOB_MEMORY if allowed.memory else 0
        flags |= _PRIORITY_CLASS if allowed.niceness == LOWEST else 0
        limits = _Limits(flags=flags, processes=MOST_THREADS, job_memory=allowed.memory or 0)
        limits.priority = psutil.IDLE_PRIORITY_CLASS
        for kind, value in (
            (_EXTENDED_LIMITS, limits),
            (_UI_RESTRICTIONS, DWORD(_NO_USER_INTERFACE)),
        ):
            warden.check(
                _kernel.SetInformationJobObject(self._job, kind, byref(value), sizeof(value))
            )

    def members(self) -> list[psutil.Process]:
        found, ids = [], _Members()
        ask = _kernel.QueryInformationJobObject
        if self._job and ask(self._job, _PROCESS_ID_LIST, byref(ids), sizeof(ids), None):
            for pid in ids.ids[: ids.listed]:
                with suppress(psutil.Error):
                    found.append(psutil.Process(pid))
        return found

    def finish(self) -> None:
        job, self._job = self._job, HANDLE()
        _kernel.CloseHandle(job)
        with suppress(OSError):
            _profiles.DeleteAppContainerProfile(self._name)
        if self._environment:  # or its list of who may read it would grow without end
            with suppress(OSError):
                _icacls(self._environment, "/remove", f"*{self._container}")


class AppContainer(Sandbox):
    name = "appcontainer"
    confined = True

    def __init__(self, runtime: Runtime, private: Iterable[Path]) -> None:
        super().__init__(runtime)
        for path in view_of(runtime, private).paths:
            with suppress(OSError):  # Program Files is not ours to change, and is readable already
                _grant(path, _ALL_APPLICATION_PACKAGES, "RX")

    def prepare(self, launch: Launch) -> Tree:
        name, cell = f"bitdew-{token_hex(8)}", launch.cell
        container = _new_container(name)
        env = self._environment(launch) | {"LOCALAPPDATA": os.environ.get("LOCALAPPDATA", "")}
        plan = {
            "command": self._command(launch),
            "env": env,
            "home": str(cell.home),
            "job": name,
            "container": container,
        }
        try:
            _grant(cell.home, container, "M")
            _grant(cell.inputs, container, "R")
            if launch.environment:  # to this container alone, since it may be a submitter's own
                _grant(launch.environment, container, "RX")
            command = base.warden_command(warden.__name__, cell, plan)
            return Contained(command, launch, name, container)
        except OSError:
            _profiles.DeleteAppContainerProfile(name)
            raise


def _new_container(name: str) -> str:
    sid, text = c_void_p(), c_wchar_p()
    _profiles.CreateAppContainerProfile(name, name, "A bitdew task", None, 0, byref(sid))
    try:
        warden.check(_security.ConvertSidToStringSidW(sid, byref(text)))
        return str(text.value)
    finally:
        _kernel.LocalFree(text)
        _security.FreeSid(sid)


def _grant(path: Path, sid: str, rights: str) -> None:
    _icacls(path, "/grant", f"*{sid}:{'(OI)(CI)' if path.is_dir() else ''}({rights})")


def _icacls(path: Path, *arguments: str) -> None:
    program = Path(os.environ["SYSTEMROOT"], "System32", "icacls.exe")
    command = [str(program), str(path), *arguments, "/Q"]
    done = subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    if done.returncode:
        raise OSError(0, "icacls could not change who has access", str(path))
