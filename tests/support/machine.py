"""The first process of a throw-away machine. It runs the `bootcmd` on its standard input as
cloud-init would, and then the unit that this started as systemd would.

It needs new mount and PID namespaces. The real files are read-only in them, the real systemd's
sockets are covered, and no process may reboot. It exits with POWERED_OFF if the machine did that.
"""

import configparser
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

POWERED_OFF = 42

_MOUNTS = """
mount -t tmpfs -o mode=755 none /run
cp -a /etc /run/etc
mount --bind /run/etc /etc
for folder in /var/lib /var/log; do mount -t tmpfs -o mode=755 none $folder; done
mount -t tmpfs none /tmp
mount -o remount,bind,ro /
mkdir -p /run/systemd/system /run/stand-ins
for name in systemctl shutdown poweroff halt reboot apt-get dnf cloud-init; do
    printf '#!/bin/sh\\necho "%s $*" | tee -a /run/calls >&2\\n' $name >/run/stand-ins/$name
    chmod +x /run/stand-ins/$name
done
"""


def start(argv, **options):
    env = {"PATH": "/run/stand-ins:/usr/sbin:/usr/bin"}
    harmless = ["setpriv", "--bounding-set=-sys_boot,-sys_admin", "--"]
    return subprocess.Popen([*harmless, *argv], env=env, cwd="/", **options)


def main():
    assert os.getpid() == 1
    services = []
    signal.signal(signal.SIGTERM, lambda *_: services[0].terminate() if services else sys.exit())
    subprocess.run(["sh", "-ec", _MOUNTS], check=True)
    Path("/run/bootcmd").write_text(sys.stdin.read())
    assert start(["sh", "/run/bootcmd"]).wait() == 0
    last = Path("/run/calls").read_text().splitlines()[-1].split()
    assert last[:2] == ["systemctl", "start"], last

    path, unit = Path("/run/systemd/system", last[-1]), configparser.ConfigParser()
    unit.read(path)
    checked = subprocess.run(
        ["systemd-analyze", "verify", "--recursive-errors=no", path], capture_output=True
    )
    assert not checked.returncode and not checked.stderr, checked.stderr
    services.append(start(shlex.split(unit["Service"]["ExecStart"])))
    action = unit["Unit"]["FailureAction" if services[0].wait() else "SuccessAction"]
    sys.exit(POWERED_OFF if action == "poweroff" else 1)


if __name__ == "__main__":
    main()
