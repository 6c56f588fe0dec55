"""The two doctors. tests/full has them behind real NATs and on a full disk."""

import signal
import socket
import sys

import pytest
from msgspec import structs

from bitdew.errors import BitdewError
from bitdew.wire import credentials
from bitdew.wire.operating import CHECKUP, Checkup, Reflection
from certify.keys import Identity, Purpose
from support import ROOT, until
from support.cluster import VOLUNTEER, command
from support.monitoring import findings
from support.servers import http_proxy
from volunteer import control

NO_TRIAL = {"BITDEW_SANDBOX": "none such"}  # a trial takes a while


def doctor(home, prefix=(), **env):
    env = {"BITDEW_VOLUNTEER_HOME": str(home), **env}
    return findings(command([*prefix, *VOLUNTEER, "doctor", "--json"], env=env, check=False))


def verdicts(found):
    return {check: finding["verdict"] for check, finding in found.items()}


def test_a_volunteers_doctor_names_each_trouble_and_leaves_the_agent_alone(cluster):
    cluster.serve(slots=0, program=[sys.executable, ROOT / "tests/support/jumping.py", "master"])
    agent = cluster.volunteer("ada")
    until(lambda: control.read_status(agent.home).connected)
    found = doctor(agent.home)
    assert "without a sandbox" in found.pop("agent")["found"]
    assert found.pop("disk")["verdict"] != "fail"
    passed = "master", "clock", "versions", "member", "nat", "sandbox", "files"
    assert verdicts(found) == dict.fromkeys(passed, "ok")

    cluster.master.process.send_signal(signal.SIGUSR1)
    with http_proxy("ada", "pa55word") as proxy:
        through = {"HTTPS_PROXY": f"http://ada:pa55word@127.0.0.1:{proxy.port}"}
        found = doctor(agent.home, ["prlimit", "--nofile=200"], **through, **NO_TRIAL)
        assert "through the proxy" in found["master"]["found"] and "pa55" not in str(found)
        assert found["nat"]["found"].startswith("proxy") and "behind" in found["clock"]["found"]
        assert (found["files"]["verdict"], found["sandbox"]["verdict"]) == ("warn", "fail")
        through = {"HTTPS_PROXY": f"http://ada:wrong@127.0.0.1:{proxy.port}"}
        assert "407" in doctor(agent.home, **through, **NO_TRIAL)["master"]["found"]
    assert "offline" not in cluster.master.said()

    cluster.api.send("POST", "/revocations", "ada")
    assert "revoked" in doctor(agent.home, **NO_TRIAL)["member"]["found"]
    path = agent.home / credentials.MEMBERSHIP_FILE
    member = credentials.load(path, credentials.Membership)
    credentials.save(path, structs.replace(member, pin=bytes(32)))
    assert "another certificate" in doctor(agent.home, **NO_TRIAL)["master"]["found"]

    # A stranger learns no version, and gets no second port.
    stranger = Identity()
    signature = stranger.sign(Purpose.HELLO, CHECKUP + cluster.login.pin)
    checkup = Checkup(stranger.public, signature, second_port=True)
    answer = cluster.api.call("POST", "/checkups", Reflection, checkup)
    assert (answer.standing, answer.second_port, answer.version) == ("unknown", None, "")
    with pytest.raises(BitdewError, match="signature"):
        cluster.api.call("POST", "/checkups", Reflection, Checkup(Identity().public, signature))


def test_the_operators_doctor_finds_an_address_that_leads_nowhere(cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cluster.serve("--advertise", f"127.0.0.1:{unused.getsockname()[1]}")
        found = findings(cluster.bitdew("doctor", "--json", check=False))
    assert [c for c, verdict in verdicts(found).items() if verdict == "fail"] == ["advertised"]
    assert "--advertise" in found["advertised"]["remedy"]
    assert "--no-sandbox" in found["sandbox"]["remedy"]
    assert found["hosts"]["found"] == "no volunteer has joined"

    cluster.master.kill()
    done = cluster.bitdew("doctor", check=False)
    text = done.stdout.decode()
    assert done.returncode == 1 and "-> nothing listens there" in text
    assert "confines a trial task" in text
