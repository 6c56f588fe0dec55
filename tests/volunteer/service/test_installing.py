"""`install` and `uninstall`, with a real master. tests/full has the real systemd and Wine."""

import os
import sys
from pathlib import Path

import pytest

from bitdew.errors import BitdewError
from support import until
from support.cluster import VOLUNTEER, command, one_line
from volunteer.service import installing
from volunteer.service.commands import split
from volunteer.service.launchd import Launchd

# The part of launchctl that is used, as its manual describes it.
LAUNCHCTL = """
import os, plistlib, subprocess, sys
from pathlib import Path

import psutil

verb, target, *rest = sys.argv[1:]
loaded = Path.home() / "loaded"
assert target.split("/")[:2] == ["gui", str(os.getuid())]
if verb == "bootstrap":
    assert not loaded.exists(), "Bootstrap failed: 5: Input/output error"
    argv = plistlib.loads(Path(rest[0]).read_bytes())["ProgramArguments"]
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    loaded.write_text(str(subprocess.Popen(argv, env={"PYTHONPATH": %r}, **quiet).pid))
elif verb == "bootout":
    try:
        (agent := psutil.Process(int(loaded.read_text()))).terminate()
        while agent.status() != psutil.STATUS_ZOMBIE:
            psutil.wait_procs([agent], 0.05)
    except psutil.NoSuchProcess:
        pass
    loaded.unlink()
elif verb == "print":
    sys.exit(113 if target.count("/") == 2 and not loaded.exists() else 0)
else:
    assert verb == "enable"
"""


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """The agent's property list."""
    launchctl = tmp_path / "launchctl"
    launchctl.write_text(f"#!{sys.executable}" + LAUNCHCTL % os.pathsep.join(sys.path))
    launchctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(installing, "_manager", Launchd)
    yield tmp_path / "Library" / "LaunchAgents" / "bitdew-volunteer.plist"
    Launchd(tmp_path).stop()


def hosts(cluster):
    return [(host["state"], host["slots"]) for host in cluster.json("hosts")]


def test_the_same_line_can_be_pasted_again_until_uninstall(cluster, mac):
    cluster.serve(slots=0)
    home, invite = cluster.folder / "it's $HOME %h", cluster.invite("ada")
    with pytest.raises(BitdewError, match="slots"):
        installing.install(home, invite, ["--slots", "many"], replace=False, force=False)
    assert not mac.exists()

    for slots in 1, 2:
        options = ["--always", "--slots", str(slots), "--env", "TOKEN=secret"]
        installing.install(home, invite, options, replace=False, force=False)
        until(lambda slots=slots: hosts(cluster) == [("online", slots)])
    assert b"secret" not in mac.read_bytes()

    installing.uninstall(home)
    assert ("online", 2) not in hosts(cluster)
    assert [path for path in (mac, home, Path.home() / "loaded") if path.exists()] == []


def test_force_moves_a_machine_whose_master_is_gone_although_it_has_data(cluster, mac):
    cluster.serve(slots=0)
    cluster.join(cluster.invite("ada"), "ada")
    (held := cluster.folder / "ada" / "store" / "00").mkdir(parents=True)
    (held / ("0" * 64)).touch()
    cluster.master.kill()
    (cluster.home / "secrets.json").unlink()
    cluster.serve(slots=0)
    home, invite = cluster.folder / "ada", cluster.invite("bob")
    installing.install(home, invite, ["--always", "--slots", "0"], replace=True, force=True)
    until(lambda: ("online", 0) in hosts(cluster))
    assert not held.exists()


def test_an_agent_that_was_started_by_hand_is_not_taken_for_the_service(cluster, mac):
    cluster.serve(slots=0)
    with pytest.raises(BitdewError, match="started by hand"):
        installing.install(cluster.volunteer("ada").home, None, [], replace=False, force=False)


def test_a_refusal_leaves_the_invite_unspent(cluster, tmp_path):
    cluster.serve(slots=0)
    invite = cluster.invite("ada")
    for words, cause in [
        ([invite], "have something else start"),
        ([invite, "--slot"], "--slot"),
        ([], "install INVITE"),
    ]:
        done = command([*VOLUNTEER, "install", *words], env={"PATH": str(tmp_path)}, check=False)
        assert cause in one_line(done)
    cluster.join(invite, "ada")


@pytest.mark.parametrize(
    ("typed", "invite", "options"),
    [
        ("bitdew1-ab --slots 2", "bitdew1-ab", "--slots 2"),
        ("--slots 2 <bitdew1-ab>", "<bitdew1-ab>", "--slots 2"),
        ("bitdew1-ab -cd ef --always", "bitdew1-ab-cdef", "--always"),
        ("--slots 2", None, "--slots 2"),
        ("nonsense", "nonsense", ""),
    ],
)
def test_the_invite_is_found_among_the_options(typed, invite, options):
    assert split(typed.split()) == (invite, options.split())
