"""Real desktops without a screen, and real key presses."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from bitdew import Job
from support import until
from support.cluster import VOLUNTEER
from support.desktops import private_bus, running, serve_logind, session
from support.owner import first_task, is_frozen, no_desktop, press, started, status, waiting_job
from volunteer.sensing import reports

pytestmark = pytest.mark.full

POLICY = "--set", "idle=2s", "--set", "busy=off", "--set", "on_battery=true"
NOBODY = {"user": 65534, "group": 65534} if os.getuid() == 0 else {}  # sway will not run as root
GNOME_KEY = """
import sys, jeepney, jeepney.io.blocking
bus, name = jeepney.io.blocking.open_dbus_connection(), "org.gnome.Mutter.RemoteDesktop"
def call(path, interface, *what):
    message = jeepney.new_method_call(jeepney.DBusAddress(path, name, interface), *what)
    return jeepney.wrappers.unwrap_msg(bus.send_and_get_reply(message))
(path,) = call("/org/gnome/Mutter/RemoteDesktop", name, "CreateSession")
call(path, name + ".Session", "Start")
for down in (True, False) * 20:
    call(path, name + ".Session", "NotifyKeyboardKeycode", "ub", (30, down))
"""


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture
def stack():
    with ExitStack() as endings:
        yield endings


@pytest.fixture
def env(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    if NOBODY:
        shutil.chown(folder, **NOBODY)
    return no_desktop(folder) | {"HOME": str(folder), "PATH": os.environ["PATH"]}


def x11(stack, env):
    need("Xvfb", "xdotool")
    argv = "Xvfb", "-displayfd", 1, "-nolisten", "tcp", "-noreset"
    server = stack.enter_context(running(*argv, stdout=subprocess.PIPE))
    env["DISPLAY"] = f":{int(server.stdout.readline())}"
    stack.callback(server.wait)
    stack.callback(server.terminate)  # so that it removes its socket
    stack.callback(server.send_signal, signal.SIGCONT)
    return server, ["xdotool", "key", "a"]


def compositor(stack, env, *argv, **variables):
    folder = Path(env["XDG_RUNTIME_DIR"])
    address = stack.enter_context(private_bus(folder))
    env["DBUS_SESSION_BUS_ADDRESS"] = env["DBUS_SYSTEM_BUS_ADDRESS"] = address
    given = {name: value for name, value in env.items() if value} | variables
    server = stack.enter_context(running(*argv, env=given, cwd=folder, **NOBODY))
    env["WAYLAND_DISPLAY"] = until(lambda: list(folder.glob("wayland-?")))[0].name
    return server


def sway(stack, env):
    need("sway", "wtype", "dbus-daemon")
    (config := Path(env["HOME"], "config")).write_text("xwayland disable\nswaybg_command -\n")
    variables = {"WLR_BACKENDS": "headless", "WLR_RENDERER": "pixman"}
    return compositor(stack, env, "sway", "-c", config, **variables), ["wtype", "a"]


def gnome(stack, env):
    need("mutter", "dbus-daemon")
    argv = "mutter", "--wayland", "--headless", "--no-x11", "--virtual-monitor", "640x480"
    return compositor(stack, env, *argv), [VOLUNTEER[0], "-c", GNOME_KEY]


def kde(stack, env):
    need("kwin_wayland", "dbus-daemon")
    # A copy, because a container may not start a program that has file capabilities.
    program = shutil.copy(shutil.which("kwin_wayland"), env["HOME"])
    return compositor(stack, env, program, "--virtual", "--no-lockscreen"), None


def begin(cluster, env):
    cluster.serve(slots=0)
    agent = cluster.volunteer("ada", *POLICY, trusted=True, always=False, env=env)
    handle = cluster.grid.submit(waiting_job(cluster.folder), range(1))
    return agent, handle, first_task(cluster.folder)


def interrupt(cluster, agent, task, key, env):
    subprocess.run(key, env=os.environ | env, check=True)
    pressed = time.monotonic()
    until(lambda: is_frozen(task))
    delay = time.monotonic() - pressed
    print(f"suspended {delay:.2f} s after the key")
    assert delay < 1
    until(lambda: cluster.host(agent).reason == "the machine is in use")
    while time.monotonic() < pressed + 3:
        subprocess.run(key, env=os.environ | env, check=True)
        assert is_frozen(task)
    until(lambda: not is_frozen(task))


def end(cluster, handle):
    (cluster.folder / "go").touch()
    assert list(handle.result(60)) == [(0, b"")]
    assert len(started(cluster.folder)) == handle.status().runs == 1


@pytest.mark.parametrize("desktop", [x11, sway, gnome, kde])
def test_keys_or_a_hung_desktop_suspend_a_task_and_it_goes_on(cluster, stack, env, desktop):
    server, key = desktop(stack, env)
    agent, handle, task = begin(cluster, env)
    for _ in range(3 if key else 0):
        interrupt(cluster, agent, task, key, env)
    server.send_signal(signal.SIGSTOP)
    until(lambda: is_frozen(task) and "does not answer" in (status(agent).reason or ""))
    server.send_signal(signal.SIGCONT)
    until(lambda: not is_frozen(task))
    server.terminate()  # logging out does not take the agent along
    server.wait()
    end(cluster, handle)


def test_keys_suspend_a_task_in_its_sandbox(cluster, stack, env):
    def spin(n):
        while time.process_time() < 4:
            pass
        yield n, n

    def spinning():
        return [process for process in agent.family()[1:] if process.cpu_times().user > 0.8]

    _, key = x11(stack, env)
    cluster.serve(slots=0)
    cluster.sandbox = True
    agent = cluster.volunteer("ada", *POLICY, trusted=True, always=False, env=env)
    handle = cluster.grid.submit(Job(spin), range(1))
    interrupt(cluster, agent, until(spinning)[0], key, env)
    assert list(handle.result(120)) == [(0, 0)] and handle.status().runs == 1
    assert status(agent).sandbox in ("bubblewrap", "landlock")


def test_an_agent_finds_a_desktop_that_starts_after_it(cluster, stack, env):
    need("dbus-daemon")
    address, sessions, announced = stack.enter_context(private_bus(cluster.folder)), [], []
    serve_logind(address, sessions, announced)
    env["DBUS_SESSION_BUS_ADDRESS"] = env["DBUS_SYSTEM_BUS_ADDRESS"] = address
    agent, handle, task = begin(cluster, dict(env))
    sessions.append(session(os.getuid(), "x11"))
    until(lambda: is_frozen(task) and "cannot be read" in (status(agent).reason or ""))
    _, key = x11(stack, env)
    announced.append(f"DISPLAY={env['DISPLAY']}")
    until(lambda: not is_frozen(task))
    interrupt(cluster, agent, task, key, env)
    end(cluster, handle)


def test_a_busy_program_suspends_a_task(cluster, env):
    cluster.serve(slots=0)
    share = 50 / os.cpu_count()  # half of one core
    agent = cluster.volunteer("ada", "--set", f"busy={share:.1f}%", trusted=True, env=env)
    press(agent, "resume", "--always")
    cluster.grid.submit(waiting_job(cluster.folder), range(1))
    task = first_task(cluster.folder)
    with running(VOLUNTEER[0], "-c", "while True: pass"):
        press(agent, "resume")
        until(lambda: is_frozen(task) and status(agent).reason == "other programs are busy")


def test_a_system_service_hears_of_keys_from_the_helper(cluster, stack, env):
    service = env | {reports.VARIABLE: str(cluster.folder)}
    server, key = x11(stack, env)
    argv = *VOLUNTEER, "report-activity", cluster.folder
    helper = stack.enter_context(running(*argv, env=os.environ | env))
    until(lambda: reports.read(cluster.folder, []))
    agent, handle, task = begin(cluster, service)
    for _ in range(3):
        interrupt(cluster, agent, task, key, env)
    server.terminate()
    assert helper.wait(30) == 0
    end(cluster, handle)
