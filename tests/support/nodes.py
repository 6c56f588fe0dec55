"""Providers driven by hand, against a real master whose leases the test sets."""

import contextlib
import secrets
import sys
import time

import psutil
import pytest
import tomlkit

from bitdew.wire import credentials
from bitdew.wire.addresses import Address
from bitdew.wire.api import HostStatus
from master.burst import config, providers
from master.core.sites import Presence
from support import ROOT, until
from support.cluster import pairs

GRID = secrets.token_hex(6)  # tests that run side by side must not see, or stop, each other's nodes
NOWHERE = credentials.Invite(Address("127.0.0.1", 1), bytes(32), b"secret")

# A site of this machine's background processes.
SHELL_COMMANDS = {
    "boot": "shell",
    "start": 'sh <"$BITDEW_BOOT_FILE" >>"$NODES/$BITDEW_NAME.log" 2>&1 &'
    ' echo $! >"$NODES/$BITDEW_NAME.pid"',
    "list": 'cd "$NODES"; for file in *.pid; do'
    ' if grep -qs "^State:.[^Z]" "/proc/$(cat "$file")/status"; then echo "${file%.pid} running";'
    ' else echo "${file%.pid} gone"; fi; done',
    "stop": 'kill "$(cat "$NODES/$BITDEW_NAME.pid")"',
}


def burst_toml(sites, budget=20, **top):
    sites = {name: {"price_per_hour": 0.1} | keys for name, keys in sites.items()}
    return tomlkit.dumps({"budget": budget, **top, "sites": sites})


def site(provider, name="here", **keys):
    return config.parse(burst_toml({name: {"provider": provider, **keys}})).sites[name]


def launch_to_nowhere(name="n1", **options):
    return providers.Launch(name, NOWHERE, "token", 600, **options)


def standing(provider, name):
    listed = provider.list().get(name)
    return listed.presence if listed else Presence.GONE


def arguments(process):
    """Empty for one that has just ended, as a job's processes do when it is done."""
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def node_processes(scratch):
    """Whatever works in a node's folder, in any namespace."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(f"{scratch}/"):
                found.append(process)
    return found


class Desk:
    """Stands in for the fleet."""

    def __init__(self, cluster, python=sys.executable):
        self.cluster = cluster
        self.scratch = cluster.folder / "scratch"
        self.scratch.mkdir()
        self.launches = []
        self._started = []
        cluster.serve(slots=0, program=[python, ROOT / "tests" / "support" / "lending.py"])

    def connect(self, provider, name="here", grid=GRID, **keys):
        keys = {"scratch": str(self.scratch), "stop_seconds": 6} | keys
        return providers.connect(site(provider, name, **keys), grid, self.cluster.home)

    def launch(self, lease=600, **options):
        name = f"node-{len(self.launches) + 1}"
        invite = credentials.Invite.parse(self.cluster.invite(name, trusted=True))
        launch = providers.Launch(name, invite, secrets.token_urlsafe(), lease, **options)
        self.launches.append(launch)
        self.pay(launch, lease)
        return launch

    def start(self, provider, launch=None, **options):
        launch = launch or self.launch(**options)
        self._started.append((provider, launch.name))
        provider.start(launch)
        return launch

    def pay(self, launch, seconds):
        path = self.cluster.home / "leases" / launch.token
        credentials.write_private(path, str(time.monotonic() + seconds).encode())

    def host(self, launch):
        hosts = self.cluster.api.call("GET", "/hosts", list[HostStatus])
        return next((host for host in hosts if host.owner == launch.name), None)

    def online(self, launch):
        host = self.host(launch)
        assert f"node {launch.name}: " not in self.cluster.master.said()
        return host and host.state == "online"

    def where_tasks_run(self):
        """The file that a task imports bitdew from, and its variables."""
        job = self.cluster.job_file(
            """
            import bitdew, os
            job = Job(map=lambda _: [(os.path.realpath(bitdew.__file__), dict(os.environ))])
            """
        )
        (pair,) = pairs(self.cluster.bitdew("submit", job, "--range", 1))
        return pair

    def close(self):
        for provider, name in self._started:
            with contextlib.suppress(providers.ProviderError):
                provider.stop(name)
            getattr(provider, "close", lambda: None)()
        for log in self.cluster.folder.rglob("*node-*.log"):
            print(f"--- {log.name}\n{log.read_text()}")
        until(lambda: not node_processes(self.scratch))


@pytest.fixture
def desk(cluster, monkeypatch):
    monkeypatch.setenv("NODES", str(cluster.folder))
    cluster.sandbox = True
    with contextlib.closing(Desk(cluster)) as opened:
        yield opened


def keeps_the_contract(desk, kind, **keys):
    """A node's whole life, as the fleet sees it. Returns where its task found bitdew."""
    keys["env"] = {"GREETING": 'it\'s $(all) "text"\n\N{SNOWMAN}'}
    provider = desk.connect(kind, **keys)
    assert provider.list() == {}
    launch = desk.start(provider)
    assert standing(provider, launch.name) in (Presence.PENDING, Presence.RUNNING)
    until(lambda: desk.online(launch), 120)
    source, variables = desk.where_tasks_run()
    assert variables["GREETING"] == keys["env"]["GREETING"]

    assert node_processes(desk.scratch)
    shown = " ".join(word for process in psutil.process_iter() for word in arguments(process))
    assert "--invite-file" in shown
    assert [secret in shown for secret in (launch.token, str(launch.invite))] == [False, False]

    strangers = [desk.connect(kind, grid=GRID[::-1], **keys), desk.connect(kind, "other", **keys)]
    for stranger in strangers:
        assert stranger.list() == {}
        stranger.stop(launch.name)
    restarted = desk.connect(kind, **keys)
    restarted.stop("never-started")
    assert standing(restarted, launch.name) is Presence.RUNNING
    assert desk.online(launch)

    restarted.stop(launch.name)
    until(lambda: standing(restarted, launch.name) is Presence.GONE)
    restarted.stop(launch.name)
    until(lambda: not node_processes(desk.scratch))
    until(lambda: not list(desk.scratch.iterdir()))
    assert not desk.online(launch)
    for connected in *strangers, restarted:
        getattr(connected, "close", lambda: None)()
    return source
