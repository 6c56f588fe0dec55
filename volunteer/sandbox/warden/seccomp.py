"""The system calls of a task, as two libseccomp filters that both have to pass.

The first lists what exists at all, so that whatever a later kernel adds is refused. The second
refuses some of those by their arguments.
"""

import ctypes
import os
import struct
from errno import EACCES, ENOSYS, EOPNOTSUPP, EPERM
from signal import SIGCONT

_ORDINARY = """
    _llseek _newselect access alarm arch_prctl brk cacheflush capget chdir clock_getres
    clock_getres_time64 clock_gettime clock_gettime64 clock_nanosleep clock_nanosleep_time64 close
    close_range copy_file_range creat dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait
    epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit exit_group faccessat faccessat2
    fadvise64 fadvise64_64 fchdir fdatasync flock fork fstat fstat64 fstatat64 fstatfs fstatfs64
    fsync ftruncate ftruncate64 futex futex_time64 get_mempolicy getcpu getcwd getdents getdents64
    getegid getegid32 geteuid geteuid32 getgid getgid32 getgroups getgroups32 getitimer getpeername
    getpgid getpgrp getpid getppid getpriority getrandom getresgid getresgid32 getresuid getresuid32
    getrlimit getrusage getsid getsockname getsockopt gettid gettimeofday getuid getuid32 ioprio_get
    link linkat lseek lstat lstat64 madvise mbind membarrier mkdir mkdirat mknod mknodat mmap mmap2
    mprotect mremap msync munmap nanosleep newfstatat pause pipe pipe2 poll ppoll ppoll_time64
    pread64 preadv preadv2 pselect6 pselect6_time64 pwrite64 pwritev pwritev2 read readahead
    readlink readlinkat readv recvfrom recvmsg rename renameat renameat2 restart_syscall rmdir rseq
    rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait
    rt_sigtimedwait_time64 sched_get_priority_max sched_get_priority_min sched_getaffinity
    sched_getattr sched_getparam sched_getscheduler sched_yield seccomp select sendfile sendfile64
    sendto set_mempolicy set_robust_list set_thread_area set_tid_address set_tls setgid setitimer
    setresgid setresuid setrlimit setsockopt setuid shutdown sigaltstack signalfd signalfd4
    sigreturn splice stat stat64 statfs statfs64 statx symlink symlinkat sysinfo tee time
    timerfd_create timerfd_gettime timerfd_settime times truncate truncate64 ugetrlimit umask uname
    unlink unlinkat vfork wait4 waitid waitpid write writev
"""
# Landlock does not govern these, so they would reach any of the owner's files.
_METADATA = """
    chmod fchmod fchmodat chown chown32 fchown fchown32 fchownat lchown lchown32 utime utimes
    futimesat
"""
_SET_TIMES = "utimensat utimensat_time64"
_UNSUPPORTED = """
    fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr
    fsetxattr removexattr lremovexattr fremovexattr
"""
_SIGNAL_ARGUMENTS = {"kill": 1, "tkill": 1, "tgkill": 2}
# TCGETS, TCGETS2, TIOCGPGRP, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x802C542A, 0x540F, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# F_SETOWN, F_SETSIG, F_SETOWN_EX, F_SETLEASE, F_NOTIFY: ways to send signals, or to stall the agent
_FCNTLS = (8, 10, 15, 1024, 1026)
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4
_CLONE_NEWUSER, _CLONE_SIGNAL = 0x10000000, 0xFF
_AF_UNIX, _SOCK_STREAM, _SOCK_TYPE = 1, 1, 0xF

_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_POINTER = 0xFFFFFFFFFFFFFFFF
_INT = 0xFFFFFFFF  # the kernel ignores the rest of such an argument

_library = ctypes.CDLL("libseccomp.so.2")
_library.seccomp_init.restype = ctypes.c_void_p


def number(call: str) -> int:
    """Negative if this architecture, or this libseccomp, has no such call."""
    found: int = _library.seccomp_syscall_resolve_name(call.encode())
    return found


def _equal(argument: int, value: int, mask: int = _INT) -> bytes:
    return struct.pack("IIQQ", argument, _MASKED_EQUAL, mask, value)


def _other_than(argument: int, value: int) -> bytes:
    return struct.pack("IIQQ", argument, _NOT_EQUAL, value, 0)


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"seccomp: {os.strerror(-result)}")


class Filter:
    def __init__(self, default: int) -> None:
        self._context = ctypes.c_void_p(_library.seccomp_init(ctypes.c_uint32(default)))
        self.calls: set[str] = set()

    def add(self, action: int, calls: str, *conditions: bytes) -> None:
        add = _library.seccomp_rule_add_array
        for call in calls.split():
            if (known := number(call)) >= 0:
                self.calls.add(call)
                _check(add(self._context, action, known, len(conditions), b"".join(conditions)))

    def load(self) -> None:
        _check(_library.seccomp_load(self._context))

    def export(self, descriptor: int) -> None:
        _check(_library.seccomp_export_bpf(self._context, descriptor))


def filters(*, metadata: bool, only_signal_self: bool) -> tuple[Filter, Filter]:
    """`metadata` is whether a task may change files' modes, owners and times."""
    refused = Filter(_ALLOW)
    denied, ignored = _ERRNO | EPERM, _ERRNO

    refused.add(_ERRNO | EACCES, "socket")
    refused.add(denied, "socketpair", _other_than(0, _AF_UNIX))
    for kind in range(_SOCK_TYPE + 1):  # half of a datagram pair can write to any address
        if kind != _SOCK_STREAM:
            refused.add(denied, "socketpair", _equal(1, kind, _SOCK_TYPE))

    # One process group holds the whole tree, and nothing in it can send SIGCONT.
    refused.add(ignored, "setsid setpgid")
    refused.add(denied, "kill", _equal(0, 0))  # timeout(1) believes that it has a group of its own
    refused.add(denied, "clone", _equal(0, SIGCONT, _CLONE_SIGNAL))
    refused.add(denied, "prctl", _equal(0, _PR_SET_PDEATHSIG))
    for command in _FCNTLS:
        refused.add(denied, "fcntl fcntl64", _equal(1, command))
    for call, argument in _SIGNAL_ARGUMENTS.items():
        refused.add(denied, call, _equal(argument, SIGCONT))
        if only_signal_self:
            refused.add(denied, call, _other_than(0, os.getpid()))

    refused.add(denied, "prlimit64", _other_than(0, 0))
    refused.add(ignored, "sched_setaffinity")
    refused.add(ignored, "setpriority ioprio_set sched_setscheduler sched_setparam sched_setattr")
    refused.add(denied, "clone", _equal(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    refused.add(denied, "prctl", _equal(0, _PR_SET_DUMPABLE))  # it would hide from the agent

    # A path descriptor is a hold on a file that the agent cannot see when it takes an output.
    for call, argument in ("open", 1), ("openat", 2):
        condition = _equal(argument, os.O_PATH, os.O_PATH | os.O_DIRECTORY)
        refused.add(_ERRNO | EOPNOTSUPP, call, condition)
    refused.add(_ERRNO | EOPNOTSUPP, _UNSUPPORTED)
    if not metadata:
        refused.add(ignored, _METADATA)  # or cp, sed -i and shutil.copy would fail
        refused.add(ignored, _SET_TIMES, _other_than(2, 0))
        refused.add(ignored, _SET_TIMES, _equal(1, 0, _POINTER), _equal(2, 0, _POINTER))
        # Path.touch creates its file only if this fails.
        refused.add(denied, _SET_TIMES, _other_than(1, 0), _equal(2, 0, _POINTER))

    existing = Filter(_ERRNO | ENOSYS)
    existing.add(_ALLOW, " ".join([_ORDINARY, _METADATA, _SET_TIMES, *refused.calls]))
    for command in _IOCTLS:
        existing.add(_ALLOW, "ioctl", _equal(1, command))
    return existing, refused
