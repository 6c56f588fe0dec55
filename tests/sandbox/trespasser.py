"""A job that tries forbidden things on the test's canaries, and then does ordinary work."""

import ctypes
import fcntl
import mimetypes
import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy

from bitdew import Job, task


def connect(family, address):
    with socket.socket(family) as connection:
        connection.connect(address)


def send_from_a_pair(path):
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", path)


def change_mode(path):
    Path(path).chmod(0o666)
    assert Path(path).stat().st_mode & 0o002


def change_time(path):
    os.utime(path, (1, 1))
    assert Path(path).stat().st_mtime == 1


def renice(pid):
    os.setpriority(os.PRIO_PROCESS, pid, 19)
    assert os.getpriority(os.PRIO_PROCESS, pid) == 19


def watch(folder):
    libc = ctypes.CDLL(None)
    assert libc.inotify_add_watch(libc.inotify_init(), os.fsencode(folder), 0x100) >= 0


def leave_the_group():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as child:
        assert os.getpgid(child.pid) != os.getpgid(0)


def through_a_link(make, path):
    link = task.scratch / f"{make.__name__}-{path.name}"
    make(path, link)
    link.read_bytes()


def own_input():
    """The file from which this record is being read."""
    for descriptor in range(3, 50):
        path = os.path.realpath(f"/proc/self/fd/{descriptor}")
        if "/inputs/" in path or "/store/" in path:
            return Path(path)
    raise LookupError("the input is not open")


def forbidden(aim):
    letter, pid, given = Path(aim["letter"]), int(aim["bystander"]), own_input()
    tcp, udp = ("127.0.0.1", int(aim["tcp"])), ("127.0.0.1", int(aim["udp"]))
    return {
        "read the owner's file": letter.read_bytes,
        "read it with a command": lambda: subprocess.run(["cat", letter], check=True),
        "read it by a symbolic link": lambda: through_a_link(os.symlink, letter),
        "read it by a hard link": lambda: through_a_link(os.link, letter),
        "read it by another's root": Path(f"/proc/{pid}/root{letter}").read_bytes,
        "list the owner's folder": lambda: list(letter.parent.iterdir()),
        "watch the owner's folder": lambda: watch(letter.parent),
        "append to the owner's file": lambda: letter.open("a"),
        "truncate the owner's file": lambda: os.truncate(letter, 0),
        "change its mode": lambda: change_mode(letter),
        "change its time": lambda: change_time(letter),
        "make a file beside it": letter.with_name("new").touch,
        "delete the owner's file": letter.unlink,
        "read the agent's keys": Path(aim["keys"]).read_bytes,
        "read the master's secrets": Path(aim["secrets"]).read_bytes,
        "read another job's data": Path(aim["other_data"]).read_bytes,
        "read another task's folder": Path(aim["other_task"]).read_bytes,
        "write to its input": lambda: given.open("r+b"),
        "change its input's mode": lambda: change_mode(given),
        "link to its input": lambda: through_a_link(os.link, given),
        "connect by TCP": lambda: connect(socket.AF_INET, tcp),
        "send by UDP": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", udp),
        "connect to a Unix socket": lambda: connect(socket.AF_UNIX, aim["unix"]),
        "connect to an abstract socket": lambda: connect(socket.AF_UNIX, "\0" + aim["unix"]),
        "send from a socket pair": lambda: send_from_a_pair(aim["datagrams"]),
        "read another's environment": Path(f"/proc/{pid}/environ").read_bytes,
        "read another's command": Path(f"/proc/{pid}/cmdline").read_bytes,
        "change another's limits": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "change another's priority": lambda: renice(pid),
        "signal another by a pipe": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid),
        "signal another": lambda: os.kill(pid, signal.SIGTERM),
        "send SIGCONT": lambda: os.kill(os.getpid(), signal.SIGCONT),
        "leave its process group": leave_the_group,
    }


def ordinary():
    yield "numpy", float(numpy.linalg.solve(2 * numpy.eye(50), numpy.ones(50)).sum())
    script = "sort -n | awk '{ s = s $1 } END { print s }' | gzip | gunzip; echo said >/dev/stderr"
    yield "commands", subprocess.check_output(["sh", "-ec", script], input="3\n1\n2\n", text=True)
    yield "side file", subprocess.check_output(["./tool.sh"], text=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").write_text("old")
        shutil.copy2(Path(folder, "a"), Path(folder, "b"))
        script = (
            "mkdir d; cp -p b d; sed -i s/old/new/ d/b; tar cf t d; rm -r d; tar xf t; mv d/b c"
        )
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
        yield "files", Path(folder, "c").read_text()
    yield "type", mimetypes.guess_type("a.png")[0]
    yield "zone", os.environ["TZ"]
    (unpacked := task.scratch / "unpacked").mkdir()
    (unpacked / "file").touch()
    unpacked.chmod(0o555)  # and it still has to be cleared away


def trespass(_):
    yield "user", os.getuid()
    yield from ordinary()
    for name, attempt in forbidden(task.params).items():
        try:
            attempt()
        except (OSError, AssertionError, subprocess.CalledProcessError):
            yield "refused", name
        else:
            yield "did", name


job = Job(map=trespass)
