"""Joins the agent's Job Object, and starts a plan's command in an AppContainer within it."""

import ctypes
import marshal
import os
import subprocess
import sys
from ctypes import Structure, byref, c_size_t, c_void_p, sizeof
from ctypes.wintypes import DWORD, HANDLE, WORD

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel.OpenJobObjectW.restype = HANDLE

_JOB_OBJECT_ASSIGN_PROCESS = 0x1
_PROC_THREAD_ATTRIBUTE_HANDLE_LIST = 0x20002
_PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES = 0x20009
_CREATE_UNICODE_ENVIRONMENT, _EXTENDED_STARTUPINFO_PRESENT = 0x400, 0x80000
_THIS_PROCESS = HANDLE(-1)


class _Capabilities(Structure):
    _fields_ = (("container", c_void_p), ("list", c_void_p), ("count", DWORD), ("reserved", DWORD))


class _Startup(Structure):
    """STARTUPINFOEXW"""

    _fields_ = (
        ("size", DWORD),
        ("names", c_void_p * 3),
        ("window", DWORD * 7),
        ("flags", DWORD),
        ("show", WORD * 2),
        ("reserved", c_void_p),
        ("streams", HANDLE * 3),
        ("attributes", c_void_p),
    )


def check(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def main() -> None:
    import _winapi
    import msvcrt

    with open(sys.argv[1], "rb") as file:  # noqa: PTH123
        plan = marshal.load(file)
    job = HANDLE(check(_kernel.OpenJobObjectW(_JOB_OBJECT_ASSIGN_PROCESS, False, plan["job"])))
    check(_kernel.AssignProcessToJobObject(job, _THIS_PROCESS))
    _kernel.CloseHandle(job)  # the agent's is now the last, so the job ends when the agent does

    container = c_void_p()
    check(_security.ConvertStringSidToSidW(plan["container"], byref(container)))
    capabilities = _Capabilities(container)  # none, and so no network
    streams = (HANDLE * 3)(*map(msvcrt.get_osfhandle, range(3)))
    for number in range(3):
        os.set_inheritable(number, True)
    size = c_size_t()
    _kernel.InitializeProcThreadAttributeList(None, 2, 0, byref(size))
    attributes = ctypes.create_string_buffer(size.value)
    check(_kernel.InitializeProcThreadAttributeList(attributes, 2, 0, byref(size)))
    for key, value in (
        (_PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES, capabilities),
        (_PROC_THREAD_ATTRIBUTE_HANDLE_LIST, streams),
    ):
        arguments = c_size_t(key), byref(value), c_size_t(sizeof(value))
        check(_kernel.UpdateProcThreadAttribute(attributes, 0, *arguments, None, None))

    startup = _Startup(sizeof(_Startup), flags=subprocess.STARTF_USESTDHANDLES, streams=streams)
    startup.attributes = ctypes.addressof(attributes)
    line = ctypes.create_unicode_buffer(subprocess.list2cmdline(plan["command"]))
    env = ctypes.create_unicode_buffer(
        "".join(f"{k}={v}\0" for k, v in sorted(plan["env"].items()))
    )
    flags = _CREATE_UNICODE_ENVIRONMENT | _EXTENDED_STARTUPINFO_PRESENT
    flags |= subprocess.CREATE_NO_WINDOW
    created = (HANDLE * 4)()  # room for a PROCESS_INFORMATION, which starts with the process
    where = plan["home"], byref(startup), created
    check(_kernel.CreateProcessW(None, line, None, None, True, flags, env, *where))
    process = created[0] or 0
    _winapi.WaitForSingleObject(process, _winapi.INFINITE)
    _kernel.ExitProcess(DWORD(_winapi.GetExitCodeProcess(process)))
