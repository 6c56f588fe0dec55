"""Transfers between agents on loopback. tests/full has the same behind real NATs."""

import hashlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import pytest

from bitdew import Job
from bitdew.wire.addresses import Address
from support import ROOT, until
from support.cluster import one_line
from support.servers import http_proxy
from volunteer.peers.sockets import may_dial

MISLEADING = [sys.executable, ROOT / "tests" / "support" / "misleading.py"]


def shuffle(cluster):
    """Runs a job whose maps each leave 3 MB on their host; returns the share that was relayed."""
    marks = Path(tempfile.mkdtemp(dir=cluster.folder))

    def blocks(n):
        return [(key, random.Random(n + key).randbytes(375_000)) for key in range(8)]

    def in_step(n):
        # Both hosts must have a map under way, or the quicker could do the whole job alone.
        (marks / str(os.getpid())).touch()
        while len(list(marks.iterdir())) < 2:
            time.sleep(0.01)
        time.sleep(0.3)
        return blocks(n)

    job = Job(in_step, reduce=lambda key, found: [(key, hashlib.sha256(b"".join(found)).digest())])
    result = cluster.grid.run(job, range(8))
    assert dict(result) == {
        key: hashlib.sha256(b"".join(dict(blocks(n))[key] for n in range(8))).digest()
        for key in range(8)
    }
    return result.status.relayed_bytes / 24e6


@pytest.mark.parametrize("second", [[], ["--no-listen"]], ids=["both listen", "one dials back"])
def test_the_shuffle_goes_from_host_to_host(cluster, second):
    cluster.serve(slots=0)
    agents = [cluster.volunteer("a"), cluster.volunteer("b", *second)]
    assert shuffle(cluster) == 0
    until(lambda: not any(agent.stored() for agent in agents))


def test_agents_that_listen_on_nothing_tunnel_through_the_master(cluster):
    cluster.serve(slots=0)
    agents = [cluster.volunteer(name, "--no-listen", trusted=True) for name in "ab"]
    assert shuffle(cluster) > 0
    assert all("through master" in agent.said() for agent in agents)


@pytest.mark.parametrize("willing", [True, False])
def test_a_reachable_volunteer_relays_if_its_owner_lets_it(cluster, willing):
    cluster.serve(slots=0)
    relay = cluster.volunteer("r", "--slots", 0, *([] if willing else ["--no-relay"]))
    agents = [cluster.volunteer(name, "--no-listen", trusted=True) for name in "ab"]
    assert (shuffle(cluster) == 0) == willing
    assert all((f"through {relay.name}" in agent.said()) == willing for agent in agents)
    assert not relay.stored()


def test_agents_that_advertise_a_dead_port_still_finish(cluster):
    cluster.serve(slots=0)
    for name in "ab":
        cluster.volunteer(name, trusted=True, program=MISLEADING)
    assert shuffle(cluster) > 0


def test_a_proxy_whose_login_needs_escaping(cluster):
    cluster.serve(slots=0)
    with http_proxy("ada@lab", "p@ss:w/rd#%") as proxy:

        def setting(password):
            return {"HTTPS_PROXY": f"http://ada%40lab:{password}@127.0.0.1:{proxy.port}"}

        agents = [
            cluster.volunteer("a", env=setting("p%40ss%3Aw%2Frd%23%25")),
            cluster.volunteer("b", env=setting("p@ss:w/rd#%")),
        ]
        shuffle(cluster)
        assert proxy.tunnels == [tuple(cluster.login.address)] * 4

        wrong = setting("hunter2")
        refusal = one_line(cluster.join(cluster.invite("c"), "c", env=wrong, check=False))
        agents[0].kill()
        agents[0].start(wrong)
        until(lambda: "407" in agents[0].said())
    for text in refusal, agents[0].said():
        assert "refused the login" in text and "hunter2" not in text and "w/rd" not in text


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "127.8.8.8",
        "::1",
        "::ffff:127.0.0.1",
        "169.254.0.9",
        "fe80::1",
        "0.0.0.0",
        "::",
        "224.0.0.1",
        "localhost",
        "0x7f.1",
    ],
)
def test_special_addresses_are_not_dialled_on_a_peers_word(host):
    assert not may_dial(Address(host, 80), on_loopback=False)
    assert may_dial(Address("192.168.1.2", 80), on_loopback=False)
