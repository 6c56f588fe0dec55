"""What `command` makes of the operator's commands and their output."""

import os
import subprocess

import psutil
import pytest

from master.burst import config
from master.burst.providers import ProviderError, connect
from master.burst.providers.base import label_prefix
from master.core.sites import Presence, Trouble
from support import EXAMPLES, until
from support.nodes import GRID, launch_to_nowhere, site

OURS = label_prefix(GRID, "here")


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quiet = {"start": "true", "list": "cat listing", "stop": "true"}
    return lambda **keys: connect(site("command", **quiet | keys), GRID, tmp_path)


@pytest.mark.parametrize(
    ("line", "presence"),
    [
        ("{}", Presence.RUNNING),
        ("\ufeff{}\tVM running\r\n", Presence.RUNNING),
        ("{}\tVM deallocated\r\n", Presence.STOPPING),
        ("{} TERMINATED", Presence.STOPPING),
        ("{} BUILD", Presence.PENDING),
        ('"{}","DELETED"', Presence.GONE),
        ("| 7 | {} | SHUTOFF |", Presence.STOPPING),
        ("{} a-word-of-their-own", Presence.RUNNING),
        ("{} SOFT_DELETED", Presence.RUNNING),
        ("{0} running\n{0} deleted", Presence.RUNNING),
        ('[{{"name": "{}", "deleted": false, "comment": "never gone"}}]', Presence.RUNNING),
    ],
)
def test_listings_as_tools_print_them(commands, tmp_path, line, presence):
    theirs = f"\nNAME STATUS\nwebserver running\n{label_prefix(GRID, 'other')}n2 running\n"
    (tmp_path / "listing").write_text(line.format(f"{OURS}n1") + theirs)
    assert {name: node.presence for name, node in commands().list().items()} == {"n1": presence}


@pytest.mark.parametrize("listing", ["false | cat", "false; true", "no-such-program"])
def test_a_listing_that_fails_is_never_an_empty_one(commands, listing):
    with pytest.raises(ProviderError, match=r"sites\.here\.list"):
        commands(list=listing).list()


def test_stop_is_run_only_for_our_listed_nodes(commands, tmp_path):
    (tmp_path / "listing").write_text(f"{OURS}n1 stopped\n{OURS}n2 deleted\nn3 running\n")
    provider = commands(stop='echo "$BITDEW_NAME" >>stopped')
    for name in "n1", "n2", "n3":
        provider.stop(name)
    assert (tmp_path / "stopped").read_text() == f"{OURS}n1\n"


@pytest.mark.parametrize(
    ("status", "trouble"),
    [(1, Trouble.UNKNOWN), (69, Trouble.NO_CAPACITY), (73, Trouble.QUOTA), (75, Trouble.THROTTLED)],
)
def test_a_failed_start_may_have_made_a_node_unless_it_says_otherwise(commands, status, trouble):
    with pytest.raises(ProviderError, match="sold out") as caught:
        commands(start=f"echo sold out >&2; exit {status}").start(launch_to_nowhere())
    assert caught.value.trouble is trouble


def test_a_command_that_hangs_is_ended_with_its_children(commands, tmp_path):
    provider = commands(start="sleep 150 & echo $! >pid; wait", timeout_seconds=1)
    with pytest.raises(ProviderError) as caught:
        provider.start(launch_to_nowhere())
    assert caught.value.trouble is Trouble.UNKNOWN
    pid = int((tmp_path / "pid").read_text())
    until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_the_boot_file_is_private_and_does_not_stay(commands, tmp_path):
    start = 'stat -c "%a %n" "$BITDEW_BOOT_FILE" >seen; head -n 1 "$BITDEW_BOOT_FILE" >>seen'
    provider = commands(start=start, list="true")
    provider.start(launch_to_nowhere())
    mode, path, heading = (tmp_path / "seen").read_text().split()
    assert (mode, heading) == ("600", "#cloud-config")
    provider.list()
    os.utime(path, (0, 0))
    provider.list()
    assert not (tmp_path / path).exists()


@pytest.mark.parametrize("name", ["azure", "google", "openstack"])
def test_the_examples_hand_their_tool_the_name_and_the_boot_file(tmp_path, monkeypatch, name):
    for tool in "az", "gcloud", "openstack":
        (tmp_path / tool).write_text(f'#!/bin/sh\necho "$@" | tee -a {tmp_path}/calls\n')
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    example = config.load(EXAMPLES / "burst-clouds.toml").sites[name]
    connect(example, GRID, tmp_path).start(launch_to_nowhere())
    calls = (tmp_path / "calls").read_text()
    assert f" {label_prefix(GRID, name)}n1" in calls
    assert "/n1.boot" in calls
    for command in example.keys.list_, example.keys.stop:
        subprocess.run(["bash", "-n", "-c", command], check=True)
