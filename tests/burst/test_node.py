"""A node ends with its lease, its master or its agent, whatever state it is in."""

import dataclasses
import http.server
import signal
import subprocess
import sys
import threading
import time

import msgspec
import psutil
import pytest

from bitdew.client.api import Api
from bitdew.errors import BitdewError
from master.burst import boot
from master.core.sites import Presence
from support import ROOT, until
from support.nodes import (
    SHELL_COMMANDS,
    desk,  # noqa: F401
    keeps_the_contract,
    launch_to_nowhere,
    node_processes,
    site,
    standing,
)

# ruff: noqa: F811

HANG = "trap '' TERM; touch hanging; sleep 150"


def ended(desk, provider, launch):
    """What the node said, once it has gone and left nothing."""
    until(lambda: standing(provider, launch.name) is Presence.GONE)
    until(lambda: not node_processes(desk.scratch))
    until(lambda: not list(desk.scratch.iterdir()))
    return (desk.cluster.home / "nodes" / "here" / f"{launch.name}.log").read_text()


def hanging(desk):
    return list(desk.scratch.glob("*/hanging"))


def test_a_local_node_runs_the_masters_installation_without_its_credentials(desk, monkeypatch):
    assert keeps_the_contract(desk, "local") == str(ROOT / "bitdew" / "__init__.py")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    desk.start(desk.connect("local", setup="touch hanging; sleep 150"))
    until(lambda: hanging(desk))
    assert not any("AWS_SECRET_ACCESS_KEY" in p.environ() for p in node_processes(desk.scratch))


def test_a_node_of_the_operators_commands_installs_what_the_master_gives_it(desk):
    keys = SHELL_COMMANDS | {"python": sys._base_executable, "pip_options": ["--no-index"]}
    assert keeps_the_contract(desk, "command", **keys).startswith(f"{desk.scratch}/")


def test_a_node_whose_setup_hangs_lives_as_long_as_it_is_paid_for(desk):
    provider, launch = desk.connect("local", setup=HANG, stop_seconds=1), desk.launch(lease=0.1)
    desk.pay(launch, 5)
    desk.start(provider, launch)
    until(lambda: hanging(desk))
    desk.pay(launch, 6)
    paid_until = time.monotonic() + 6
    assert "its lease has run out" in ended(desk, provider, launch)
    assert time.monotonic() > paid_until - 1.5


def test_no_payment_takes_a_node_past_its_limit(desk):
    provider = desk.connect("local", setup=HANG, stop_seconds=1)
    launch = desk.start(provider, lease=1000, limit_seconds=2)
    assert "its lease has run out" in ended(desk, provider, launch)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_node_ends_when_its_master_dies_or_freezes(desk, fate):
    provider = desk.connect("local", setup=HANG, stop_seconds=1, give_up_seconds=2)
    launch = desk.start(provider, lease=1000)
    until(lambda: hanging(desk))
    desk.cluster.master.signal(fate)
    assert "the master is gone" in ended(desk, provider, launch)


def test_a_node_that_the_master_does_not_know_never_joins(desk):
    provider = desk.connect("local")
    launch = desk.start(provider, dataclasses.replace(desk.launch(), token="forgotten"))
    assert "its lease has run out" in ended(desk, provider, launch)
    assert not desk.host(launch)
    api = Api(desk.cluster.login.address, desk.cluster.login.pin)
    for what in "software", "libraries":
        with pytest.raises(BitdewError, match="no node has a lease"):
            api.call("GET", f"/node/forgotten/{what}", bytes)


def test_a_node_takes_neither_lease_nor_software_from_another_server(desk):
    launch = desk.launch(lease=1000)
    invite = msgspec.structs.replace(launch.invite, pin=bytes(32))
    launch = dataclasses.replace(launch, invite=invite, lease_seconds=2)
    script = boot.shell_script(site("local", setup="echo SET UP", stop_seconds=1), launch, "label")
    said = subprocess.run("sh", input=script, text=True, capture_output=True, timeout=60).stderr
    assert "cannot fetch the software: another server answers" in said
    assert "its lease has run out" in said
    assert "SET UP" not in said


def test_a_failed_setup_ends_the_node_and_shows_on_the_master(desk):
    provider = desk.connect("local", setup="echo no such module >&2; (exit 3); echo unreached")
    said = ended(desk, provider, desk.start(provider))
    assert "status 3" in said
    assert "unreached" not in said
    until(lambda: "no such module" in desk.cluster.master.said())


def test_an_agent_does_not_outlive_its_watchdog(desk):
    provider = desk.connect("local")
    launch = desk.start(provider)
    until(lambda: desk.online(launch))
    psutil.Process(int(provider.list()[launch.name].id)).kill()
    until(lambda: not node_processes(desk.scratch))


def test_a_spot_node_leaves_when_it_is_given_notice(tmp_path):
    asked = []

    class Metadata(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.answer(200 if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400)

        def do_GET(self):
            asked.append((self.path, self.headers["X-aws-ec2-metadata-token"]))
            self.answer(404 if len(asked) == 1 else 200)

        def answer(self, status):
            self.send_response(status)
            self.send_header("Content-Length", "3")
            self.end_headers()
            self.wfile.write(b"key")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = site("local", scratch=str(tmp_path))
        program = boot.program(config, launch_to_nowhere(), notices=list(server.server_address))
        command = boot.watchdog_command("label", sys.executable)
        done = subprocess.run(command, input=program, text=True, capture_output=True, timeout=60)
        server.shutdown()
    assert "the provider reclaims it" in done.stderr
    assert asked == [("/latest/meta-data/spot/instance-action", "key")] * 2


@pytest.mark.parametrize(
    ("role", "present", "absent"),
    [
        ("all", ["--slots=1"], ["--disk=0b", "--no-relay", "--no-sandbox"]),
        ("compute", ["--slots=1", "--disk=0b", "--no-relay"], []),
        ("storage", ["--slots=0", "--no-relay"], ["--disk=0b"]),
        ("relay", ["--slots=0", "--disk=0b"], ["--no-relay"]),
    ],
)
def test_a_role_sets_the_agents_options(role, present, absent):
    program = boot.program(site("local", role=role), launch_to_nowhere())
    assert [option for option in present + absent if option in program] == present
