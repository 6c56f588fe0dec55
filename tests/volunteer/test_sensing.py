"""Finding out whether somebody is at the machine."""

import os
import shutil
import socket
import threading
import time

import pytest

from support import until
from support.desktops import private_bus, serve_logind, session
from support.owner import no_desktop
from volunteer.policy.deciding import Presence
from volunteer.sensing import linux, reports
from volunteer.sensing.others import seconds_between
from volunteer.sensing.watching import Watcher

OTHER = os.getuid() + 1


@pytest.fixture(autouse=True)
def nobody(tmp_path, monkeypatch):
    for name, value in no_desktop(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(linux.psutil, "users", list)


def presence():
    return linux.Sessions().presence(True)


def test_a_container_is_idle_even_if_it_names_a_display(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":7431")
    monkeypatch.setenv("WAYLAND_DISPLAY", "wayland-9")
    assert presence() == Presence()


def test_a_desktop_that_hangs_or_does_not_tell_counts_as_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYLAND_DISPLAY", "wayland-0")
    with socket.socket(socket.AF_UNIX) as compositor:
        compositor.bind(str(tmp_path / "wayland-0"))
        compositor.listen()
        watcher = Watcher()
        until(lambda: "does not answer" in watcher.presence.doubt)
        assert watcher.presence.idle == 0
        with compositor.accept()[0] as client:
            client.sendall(bytes([3, 0, 0, 0, 0, 0, 12, 0, 0, 0, 0, 0]))  # it has no extensions
            until(lambda: "this Wayland desktop does not tell it" in watcher.presence.doubt)
        watcher.close()


def test_a_probe_that_breaks_counts_as_in_use_until_it_works_again():
    mended = threading.Event()
    watcher = Watcher(lambda _: Presence() if mended.is_set() else {}["Type"])
    until(lambda: "cannot be read" in watcher.presence.doubt)
    mended.set()
    watcher.set_eager(True)
    until(lambda: watcher.presence == Presence())
    watcher.close()


@pytest.mark.skipif(not shutil.which("dbus-daemon"), reason="needs dbus-daemon")
def test_what_logind_knows(tmp_path, monkeypatch):
    with private_bus(tmp_path) as address:
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
        monkeypatch.setenv(reports.VARIABLE, str(tmp_path))
        assert presence() == Presence()  # a bus without logind
        sessions = [
            session(OTHER, "wayland", Class="greeter"),
            session(OTHER, "x11", State="online"),  # switched away from
            session(OTHER, "tty", TTY="pts/0", Remote=True),
            session(OTHER, "unspecified", Class="manager"),
        ]
        serve_logind(address, sessions)
        assert presence() == Presence()

        sessions[:] = [session(OTHER, "wayland")]
        reports.write(tmp_path, Presence.since(900))  # one user cannot speak for another
        assert f"user {OTHER} cannot be read" in presence().doubt
        since = int((time.monotonic() - 5) * 1e6)
        sessions[:] = [session(OTHER, "wayland", IdleHint=True, IdleSinceHintMonotonic=since)]
        assert 5 <= presence().idle < 800

        sessions[:] = [session(os.getuid(), "wayland")]
        reports.write(tmp_path, Presence.since(900))
        assert presence().idle == pytest.approx(900)

        (console := tmp_path / "tty3").touch()
        os.utime(console, (time.time() - 100, 0))
        sessions[:] = [session(OTHER, "tty", TTY=str(console))]
        assert 100 <= presence().idle < 800


def test_only_a_users_own_fresh_report_counts(tmp_path):
    mine = tmp_path / str(os.getuid())
    (tmp_path / str(OTHER)).touch()
    (tmp_path / "junk").touch()
    os.mkfifo(mine)
    assert reports.read(tmp_path, []) == {}
    mine.unlink()
    reports.write(tmp_path, Presence.unknown("why"))
    assert reports.read(tmp_path, [])[os.getuid()].doubt
    os.utime(mine, (0, time.time() - 60))
    assert reports.read(tmp_path, []) == {}


def test_a_mouses_battery_is_not_the_machines(tmp_path):
    def supply(name, **files):
        (tmp_path / name).mkdir(exist_ok=True)
        for file, content in files.items():
            (tmp_path / name / file).write_text(f"{content}\n")

    supply("hidpp_battery_0", type="Battery", scope="Device", status="Discharging")
    assert not linux.on_battery(tmp_path)
    supply("BAT0", type="Battery", status="Discharging")
    supply("AC", type="Mains", online=0)
    assert linux.on_battery(tmp_path)
    supply("AC", online=1)
    assert not linux.on_battery(tmp_path)


def test_windows_ticks_wrap_around():
    assert seconds_between(2**32 - 1000, 2000) == 3
    assert seconds_between(2**31 - 1000, -(2**31) + 1000) == 2  # as ctypes returns it
    assert seconds_between(5010, 5000) == 0
