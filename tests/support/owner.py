"""What a volunteer does at their own machine, and a job that shows whether it is running."""

import json
import os
import time

import psutil

from bitdew import Job
from support import until
from support.cluster import VOLUNTEER, command
from volunteer import control


def no_desktop(folder):
    """Variables that hide the desktop and the logins of whoever runs the tests."""
    return {
        "DISPLAY": "",
        "WAYLAND_DISPLAY": "",
        "XDG_SESSION_TYPE": "",
        "XDG_RUNTIME_DIR": str(folder),
        "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/no-bus",
    }


def press(agent, *arguments, check=True):
    env = {"BITDEW_VOLUNTEER_HOME": str(agent.home)}
    return command([*VOLUNTEER, *arguments], env=env, check=check)


def status_json(agent):
    return json.loads(press(agent, "status", "--json").stdout)


def status(agent):
    return control.read_status(agent.home)


def waiting_job(folder, size=0):
    """Each map leaves a mark with its process id, and waits for the file `go`."""

    def wait(n):
        (folder / f"started-{n}-{os.getpid()}").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
        yield n, bytes(size)

    return Job(wait)


def started(folder):
    return [int(path.name.split("-")[2]) for path in folder.glob("started-*")]


def first_task(folder):
    return psutil.Process(until(lambda: started(folder))[0])


def is_frozen(process):
    return process.status() == psutil.STATUS_STOPPED
