"""A throw-away Debian machine with systemd and no Python. Needs root."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from support import until
from support.building import PROXIES, needs
from support.cluster import command

_RELEASE = "bookworm"
_PACKAGES = "systemd,dbus,dbus-user-session,libpam-systemd,bubblewrap"
_BOOTED = b"running\n", b"degraded\n"


def base():
    """The files of a fresh installation, which are kept in the user's cache."""
    if os.geteuid():
        pytest.skip("a throw-away machine needs root")
    needs("debootstrap")
    root = user_cache_path("bitdew-tests", ensure_exists=True) / _RELEASE
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            partial = root.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            argv = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", _RELEASE, partial]
            # What it mounts goes with the namespace, however it ends.
            subprocess.run(["unshare", "--mount", *argv], env=os.environ | PROXIES, check=True)
            partial.rename(root)
    return root


def _own_cgroups():
    """This process's place in each hierarchy by which systemd keeps track of its units."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    places = dict(line.split(":", 2)[1:] for line in lines)
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup2":
            yield Path(mount.mountpoint + places[""])
        elif mount.fstype == "cgroup" and "name=systemd" in mount.opts:
            yield Path(mount.mountpoint + places["name=systemd"])


class Machine:
    """Booted in the caller's network namespace, and in cgroups of its own."""

    def __init__(self, folder, files=None):
        needs("systemd-nspawn")
        self.root = folder / "machine"
        command(["cp", "-a", files or base(), self.root])
        self.boot()

    def boot(self):
        argv = ["systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--console=passive"]
        name = f"bitdew-{secrets.token_hex(4)}"  # systemd wants the same in each hierarchy
        self._cgroups = [parent / name for parent in _own_cgroups()]
        for cgroup in self._cgroups:
            cgroup.mkdir()
            cgroup.chmod(0o755)
        self._container = subprocess.Popen(
            [*argv, "--resolv-conf=off", "--link-journal=no", "--directory", self.root],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: [(each / "cgroup.procs").write_text("0") for each in self._cgroups],
        )
        self._init = until(self._find_init)
        until(lambda: self.run("systemctl is-system-running", check=False).stdout in _BOOTED)

    def _find_init(self):
        assert self._container.poll() is None, "the machine did not boot"
        children = psutil.Process(self._container.pid).children()
        return next((child for child in children if child.name() == "systemd"), None)

    def run(self, script, *arguments, check=True):
        enter = ["nsenter", "--target", self._init.pid, "--all", "--root", "--wd"]
        clean = ["env", "-i", "PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8", "HOME=/root"]
        return command([*enter, *clean, "sh", "-ec", script, "-", *arguments], check=check)

    def says(self, script, *arguments):
        return self.run(script, *arguments).stdout.decode().strip()

    def path(self, inside):
        return self.root / Path(inside).relative_to("/")

    def halt(self):
        self._container.terminate()
        self._container.wait()
        for cgroup in self._cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._container.poll() is None:
            print(self.says("journalctl --no-pager --lines 40"))
            self.halt()
        shutil.rmtree(self.root)
