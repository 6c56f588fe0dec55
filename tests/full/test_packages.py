"""The archive and the .deb, on a throw-away Debian that has systemd and no Python."""

import json
import platform
import random
import shutil
from collections import Counter

import pytest

from support import EXAMPLES, ROOT, until
from support.building import build
from support.cluster import one_line, pairs
from support.debian import Machine, base
from support.lab import Lab
from support.wheels import make_wheel, serve_index

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

UNIT = "bitdew-volunteer.service"
STATE = "/var/lib/bitdew-volunteer"
AWKWARD = '/home/ada/it\'s "100%h" $HOME ${USER} \\x41 déjà'
PROGRAM = f"{AWKWARD}/bitdew-volunteer/bitdew-volunteer"
AWAY = """
from volunteer import cli
from volunteer.policy.deciding import Presence
from volunteer.sensing.desktops import Desktop

Desktop.presence = lambda _: Presence.since(3600)
cli.main()
"""
DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    base()
    return build(tmp_path_factory.mktemp("archive"), "archive")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    base()
    return build(tmp_path_factory.mktemp("deb"), "deb", "--with", "numpy")


@pytest.fixture
def machine(cluster, tmp_path):
    """It shares a loopback, and no other network, with a master that has no slot of its own."""
    base()
    with Lab() as lab, lab.isolated("office").entered(), Machine(tmp_path) as booted:
        cluster.serve(slots=0)
        booted.run("! command -v python3; useradd --create-home ada")
        yield booted


def log_in(machine, *options):
    machine.run('systemd-run --unit=login --uid=ada -p PAMName=login "$@" sleep infinity', *options)
    until(lambda: not as_ada(machine, "systemctl", "--user", "show", check=False).returncode)


def as_ada(machine, *argv, check=True):
    become = "setpriv --reuid ada --regid ada --clear-groups"
    variables = 'HOME=/home/ada XDG_RUNTIME_DIR=/run/user/1000 BITDEW_VOLUNTEER_HOME="$home"'
    script = f'home=$1; shift; {become} env {variables} "$@"'
    return machine.run(script, f"{AWKWARD}/state", *argv, check=check)


def unpack(machine, archive):
    shutil.copy(archive, machine.path("/srv/archive.tar.gz"))
    as_ada(machine, "mkdir", AWKWARD)
    as_ada(machine, "tar", "xzf", "/srv/archive.tar.gz", "-C", AWKWARD)


def online(cluster):
    return [host["name"] for host in cluster.json("hosts") if host["state"] == "online"]


def counts_words(cluster):
    done = cluster.bitdew("submit", EXAMPLES / "wordcount.py", ROOT / "README.md")
    return dict(pairs(done)) == Counter((ROOT / "README.md").read_text().split())


def is_confined(cluster, secret):
    job = cluster.job_file(f"""
        import os

        def pry(_):
            yield "sees the key", os.path.exists({secret!r})
            yield "processes", len([name for name in os.listdir("/proc") if name.isdigit()])

        job = Job(pry)
    """)
    seen = dict(pairs(cluster.bitdew("submit", job, "--range", 1)))
    return not seen["sees the key"] and seen["processes"] < 5


def gets_its_own_wheel(cluster, monkeypatch):
    """The agent's Python is 3.13, whichever the submitter's is."""
    for tag in "py3-none-any", f"cp313-cp313-linux_{platform.machine()}":
        make_wheel(cluster.folder / "shelf", "lens", "1.0", tag=tag)
    job = cluster.job_file("""
        # /// script
        # dependencies = ["lens"]
        # ///
        import lens

        job = Job(lambda _: [("tag", lens.TAG)])
    """)
    with serve_index(cluster.folder / "shelf") as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("BITDEW_CACHE", str(cluster.folder / "cache"))
        return pairs(cluster.bitdew("submit", job, "--range", 1)) == [("tag", tag)]


def store_a_replica(cluster):
    """Returns once the one volunteer holds it."""
    (cluster.folder / "data").write_bytes(DATA)
    cluster.bitdew("put", "data", "kept", "--replica", 1)
    until(lambda: cluster.json("ls")[0]["replicas"] == 1)


def has_the_replica(cluster):
    cluster.bitdew("get", "kept", "back")
    return (cluster.folder / "back").read_bytes() == DATA


def test_a_user_installs_from_the_archive_and_uninstalls(archive, machine, cluster, monkeypatch):
    unpack(machine, archive)
    invite = cluster.invite("ada", trusted=True)
    refused = as_ada(machine, PROGRAM, "install", invite, check=False)
    assert "no systemd user manager" in one_line(refused)

    log_in(machine)
    as_ada(machine, PROGRAM, "install", invite, "--always", "--env", f"WORD={AWKWARD}")
    assert counts_words(cluster)
    assert gets_its_own_wheel(cluster, monkeypatch)
    assert is_confined(cluster, f"{AWKWARD}/state/membership.json")
    job = cluster.job_file("""
        import importlib, os, sys

        def survey(_):
            yield "word", os.environ["WORD"]
            yield "prefix", sys.prefix
            for name in "bz2 ctypes decimal lzma sqlite3 ssl uuid xml.parsers.expat zlib".split():
                importlib.import_module(name)

        job = Job(survey)
    """)
    seen = dict(pairs(cluster.bitdew("submit", job, "--range", 1)))
    assert seen == {"word": AWKWARD, "prefix": f"{AWKWARD}/bitdew-volunteer/python"}

    (name,) = online(cluster)
    as_ada(machine, PROGRAM, "install", "--always", "--slots", 3)
    until(lambda: [(host["name"], host["slots"]) for host in cluster.json("hosts")] == [(name, 3)])

    machine.halt()
    until(lambda: not online(cluster))
    machine.boot()
    log_in(machine)
    assert until(lambda: online(cluster)) == [name]

    store_a_replica(cluster)
    as_ada(machine, PROGRAM, "uninstall")
    assert has_the_replica(cluster)
    assert not online(cluster)
    assert "bitdew" not in as_ada(machine, "systemctl", "--user", "--all").stdout.decode()
    assert machine.says("find /home/ada/.config ! -type d") == ""
    assert not machine.path(f"{AWKWARD}/state").exists()


def test_install_says_why_the_agent_cannot_run(archive, machine, cluster):
    unpack(machine, archive)
    log_in(machine)
    as_ada(machine, PROGRAM, "join", cluster.invite("ada"))
    cluster.bitdew("revoke", "ada")
    assert "revoked" in one_line(as_ada(machine, PROGRAM, "install", check=False))
    assert machine.says("find /home/ada/.config ! -type d") == ""


def install_deb(machine, deb, invite=""):
    shutil.copy(deb, machine.path("/srv/agent.deb"))
    return machine.run('BITDEW_INVITE="$1" dpkg --install /srv/agent.deb', invite)


def test_the_deb_serves_from_install_to_purge(deb, machine, cluster, monkeypatch):
    install_deb(machine, deb, cluster.invite("office", trusted=True, uses=10))
    assert machine.run(f"systemd-analyze verify {UNIT}").errors == ""
    machine.run("echo OPTIONS=--always >> /etc/default/bitdew-volunteer")
    (name,) = until(lambda: online(cluster))
    assert as_ada(machine, "cat", "/etc/bitdew-volunteer/invite", check=False).returncode
    assert "use sudo" in one_line(as_ada(machine, "bitdew-volunteer", "pause", check=False))

    machine.run("rm /etc/bitdew-volunteer/invite")
    install_deb(machine, deb)  # as an upgrade does
    assert counts_words(cluster)
    assert is_confined(cluster, f"{STATE}/membership.json")
    job = cluster.job_file("import numpy\njob = Job(lambda n: [(n, int(numpy.arange(5).sum()))])")
    assert pairs(cluster.bitdew("submit", job, "--range", 1)) == [(0, 10)]
    assert gets_its_own_wheel(cluster, monkeypatch)
    assert name in machine.says("bitdew-volunteer status")
    assert machine.says(f"find {STATE} ! -user bitdew-volunteer") == ""

    machine.halt()
    until(lambda: not online(cluster))
    machine.boot()
    assert until(lambda: online(cluster)) == [name]

    store_a_replica(cluster)
    machine.run("dpkg --purge bitdew-volunteer")
    assert has_the_replica(cluster)
    assert not online(cluster)
    assert machine.says("find /etc /opt /run /usr /var -xdev -name '*bitdew*'") == ""
    assert "bitdew" not in machine.says("getent passwd")


def test_the_deb_learns_who_is_at_the_machine(deb, machine, cluster):
    def state():
        return json.loads(machine.says("bitdew-volunteer status --json"))["state"]

    install_deb(machine, deb, cluster.invite("office", uses=10, owner_per_host=True))
    until(lambda: online(cluster))
    machine.run("bitdew-volunteer policy busy=off")
    until(lambda: state() == "ready")
    log_in(machine, "--setenv=XDG_SESSION_TYPE=x11")
    until(lambda: state() == "waiting")

    # The helper that desktops start, with a desktop that has been idle for an hour.
    entry = machine.path("/etc/xdg/autostart/bitdew-volunteer.desktop").read_text()
    _, *arguments = entry.partition("\nExec=")[2].splitlines()[0].split()
    python = "/opt/bitdew-volunteer/python/bin/python3"
    machine.run('systemd-run --unit=helper --uid=ada "$@"', python, "-c", AWAY, *arguments)
    until(lambda: state() == "ready")
    machine.run("systemctl stop helper")
    until(lambda: state() == "waiting")


def test_a_purge_keeps_data_that_it_could_not_hand_over(deb, machine, cluster):
    assert b"put an invite into" in install_deb(machine, deb).stdout
    assert machine.says(f"systemctl show {UNIT} -P ActiveState") == "inactive"
    typed = f"\ufeff{cluster.invite('office')}\r\n"
    machine.path("/etc/bitdew-volunteer/invite").write_text(typed)
    machine.run(f"systemctl start {UNIT}")
    store_a_replica(cluster)

    cluster.master.kill()
    assert "was kept" in machine.run("dpkg --purge bitdew-volunteer").errors
    assert not machine.path("/opt/bitdew-volunteer").exists()
    stored = machine.path(STATE).glob("store/??/*")
    assert sum(path.stat().st_size for path in stored) >= len(DATA)
