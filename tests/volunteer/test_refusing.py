"""What an agent will not run, and whom it cannot talk to."""

import sys

import pytest

from bitdew.wire import messages as m
from support import ROOT, until
from support.cluster import VOLUNTEER, command
from support.owner import status
from support.raw_peer import RawPeer
from volunteer.sandbox import choosing

TAMPERING = [sys.executable, ROOT / "tests" / "support" / "tampering.py"]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("unsigned", "has not signed"),
        ("altered-spec", "has not signed"),
        ("altered-code", "bytes do not match"),
    ],
)
def test_unsigned_or_altered_code_is_refused(cluster, fault, complaint):
    cluster.serve(slots=0, program=[*TAMPERING, fault])
    ada = cluster.volunteer("ada", trusted=True)
    job = cluster.job_file(f"""
        def leave_mark(n):
            open("{cluster.folder}/ran-" + "honest", "w").close()
        job = Job(leave_mark)
    """)
    cluster.detach(job, "--range", 1)
    until(lambda: complaint in ada.said())
    assert not list(cluster.folder.glob("ran-*"))


def test_an_agent_without_a_sandbox_is_not_to_be_restarted(cluster):
    cluster.serve(slots=0)
    cluster.join(cluster.invite("ada"), "ada")
    env = {"BITDEW_VOLUNTEER_HOME": str(cluster.folder / "ada"), choosing.VARIABLE: "cardboard"}
    assert command([*VOLUNTEER, "run"], env=env, check=False).returncode == 78
    assert b"cardboard" in command([*VOLUNTEER, "status"], env=env).stdout


def test_a_hello_of_another_version_is_answered_whatever_else_it_holds(cluster):
    cluster.serve(slots=0)
    for step, older in (-1, "agent"), (+1, "master"):
        peer = RawPeer(cluster.login.address)
        peer.send(["Hello", m.PROTOCOL_VERSION + step, {"of": "another shape"}])
        assert f"upgrade the {older}" in peer.expect(m.Goodbye).reason
        assert f"upgrade the {older}" in cluster.master.said()


def test_an_old_agent_stops_and_a_new_one_waits_for_its_master(cluster):
    cluster.serve(slots=0, program=[*TAMPERING, m.PROTOCOL_VERSION + 1])
    cluster.join(cluster.invite("ada"), "ada")
    home, argv = cluster.folder / "ada", [*VOLUNTEER, "run", "--always", "--no-sandbox"]
    env, address = {"BITDEW_VOLUNTEER_HOME": str(home)}, cluster.login.address
    done = command(argv, env=env, check=False)
    assert done.returncode == 78 and "upgrade the agent" in done.errors
    cluster.master.kill()
    cluster.serve(slots=0, listen=address, program=[*TAMPERING, m.PROTOCOL_VERSION - 1])
    ada = cluster.start(argv, home, env)
    until(lambda: "upgrade the master" in (status(ada).trouble or ""))
    cluster.master.kill()
    cluster.serve(slots=0, listen=address)
    until(lambda: status(ada).connected)
