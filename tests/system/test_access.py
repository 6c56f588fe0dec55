"""Who may do what."""

import socket
import sqlite3

import pytest
from msgspec import structs

from bitdew import BitdewError
from bitdew.client.api import Api
from bitdew.data.names import DataChunk, DataCollection
from bitdew.jobs.spec import Code, JobSpec, Plan, Split, Submission
from bitdew.wire import credentials
from bitdew.wire.api import JobStatus, Offer
from support import until
from support.cluster import VOLUNTEER, command, one_line, pairs

SQUARES = "job = Job(lambda n: [(n, n * n)])"


def api_of(home):
    login = credentials.load(home / "login.json", credentials.Login)
    return Api(login.address, login.pin, login.token)


def test_bad_invites_name_their_cause(cluster):
    cluster.serve(slots=0)
    used = cluster.bitdew("invite", "ada").stdout.decode()
    assert used.count("\n") == 1
    cluster.join(f' "{used[:30]}\n{used[30:]}".', "first")
    good = credentials.Invite.parse(cluster.invite("bob"))
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nobody = good.address._replace(port=closed.getsockname()[1])
    causes = {
        used: "already been used",
        cluster.invite("cyd", seconds=0.001): "expired",
        cluster.invite("dan", submitter=True): "bitdew login",
        str(good)[:-9]: "not a whole invite",
        "hello wörld": "not a whole invite",
        str(structs.replace(good, secret=b"guess")): "does not know this invite",
        str(structs.replace(good, pin=bytes(32))): "not the master",
        str(structs.replace(good, address=nobody)): "Connection refused",
    }
    for invite, cause in causes.items():
        assert cause in one_line(cluster.join(invite, "second", check=False))
    refused = cluster.bitdew("login", good, home=cluster.folder / "home", check=False)
    assert "bitdew-volunteer join" in one_line(refused)
    cluster.join(good, "second")  # none of that spent it


def test_an_invite_lasts_for_its_uses(cluster):
    cluster.serve(slots=0)
    invite = cluster.bitdew("invite", "lab", "--uses", 2, "--trusted").stdout.decode()
    results = [cluster.join(invite, f"pc{n}", check=False).returncode for n in range(3)]
    assert results == [0, 0, 1]
    hosts = cluster.json("hosts")
    assert len({host["name"] for host in hosts}) == 2
    assert all(host["trusted"] and host["state"] == "offline" for host in hosts)


def test_a_submitter_cannot_administer_or_touch_anothers_job(cluster):
    cluster.serve()
    ada, bob = cluster.submitter("ada"), cluster.submitter("bob")
    job = cluster.detach(cluster.job_file(SQUARES), "--range", 3, home=ada)
    assert pairs(cluster.bitdew("fetch", job, home=ada)) == [(0, 0), (1, 1), (2, 4)]
    for verb in "status", "wait", "fetch", "logs", "cancel", "forget":
        assert "no job" in one_line(cluster.bitdew(verb, job, home=bob, check=False))
    for verb in "invite", "revoke":
        assert "only the operator" in one_line(cluster.bitdew(verb, "ada", home=bob, check=False))
    assert cluster.json("jobs", home=bob) == []
    assert [entry["submitter"] for entry in cluster.json("jobs")] == ["ada"]


def test_knowing_a_digest_grants_nothing(cluster):
    cluster.serve()
    ada, bob = (api_of(cluster.submitter(name)) for name in ("ada", "bob"))
    job = cluster.detach(cluster.job_file(SQUARES), "--range", 1, home=cluster.folder / "home-ada")
    cluster.bitdew("wait", job)
    (output,) = ada.call("GET", f"/jobs/{job}/output", DataCollection).chunks
    ada.upload("u", [b"secret"])
    for chunk in output, DataChunk.of(b"secret"):
        assert ada.call("POST", "/offers", list[str], Offer("u", [chunk])) == []
        assert bob.call("POST", "/offers", list[str], Offer("u", [chunk])) == [chunk.id]
        with pytest.raises(BitdewError, match="no data"):
            bob.download(f"/data/{chunk.id}", cluster.folder / "stolen")
        spec = JobSpec(name="theft", code=Code(Split(), Split(), ""), params=b"", plan=Plan(1))
        with pytest.raises(BitdewError, match="not uploaded"):
            bob.call("POST", "/jobs", JobStatus, Submission(spec, (Split((chunk,)),)))


def test_without_a_login_nothing_is_served(cluster):
    cluster.serve(slots=0)
    secret = credentials.Invite.parse(cluster.invite("ada")).secret.hex()
    for token in "", secret:
        stranger = Api(cluster.login.address, cluster.login.pin, token)
        for method, path in ("GET", "/hosts"), ("POST", "/jobs"), ("POST", "/invites"):
            with pytest.raises(BitdewError, match="does not accept this login"):
                stranger.send(method, path)
        with pytest.raises(BitdewError):
            stranger.send("POST", "/join", bytes(100_000))
    assert cluster.json("hosts") == []


def test_revoking_shuts_out_hosts_logins_and_invites(cluster):
    cluster.serve(slots=0)
    agent, home, spare = cluster.volunteer("eve"), cluster.submitter("eve"), cluster.invite("eve")
    job = cluster.detach(cluster.job_file(SQUARES), "--range", 3, home=home)
    cluster.bitdew("revoke", "Eve")
    assert agent.process.wait(30) == 78 and "revoked" in agent.said()
    assert cluster.host(agent).state == "banned"
    until(lambda: cluster.status(job).state == "cancelled")
    again = command(
        [*VOLUNTEER, "run"], env={"BITDEW_VOLUNTEER_HOME": str(agent.home)}, check=False
    )
    assert "revoked" in one_line(again)
    assert "revoked" in one_line(cluster.join(spare, "new", check=False))
    assert "login" in one_line(cluster.bitdew("jobs", home=home, check=False))
    assert "no owner" in one_line(cluster.bitdew("revoke", "nobody", check=False))


def test_secrets_are_private_and_the_catalog_is_versioned(cluster):
    cluster.serve(slots=0).kill()
    assert cluster.home.stat().st_mode & 0o077 == 0
    for name in "secrets.json", "operator.json":
        assert (cluster.home / name).stat().st_mode & 0o077 == 0
    catalog = sqlite3.connect(cluster.home / "catalog.db")
    assert catalog.execute("PRAGMA user_version").fetchone() == (1,)
    catalog.execute("PRAGMA user_version = 99")
    catalog.close()
    refused = cluster.bitdew("serve", "--listen", "127.0.0.1:0", check=False)
    assert "upgrade bitdew" in one_line(refused)
