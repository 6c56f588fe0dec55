"""Real agents behind real NATs, in network namespaces."""

import random
import time

import pytest

from bitdew import Job
from support import until
from support.lab import Lab
from support.s3 import s3  # noqa: F401 - a fixture

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


@pytest.fixture
def lab():
    with Lab() as built:
        yield built


@pytest.fixture
def server(lab):
    """The master's machine, from which the test also submits."""
    node = lab.public("master")
    with node.entered():
        yield node


def sort(cluster, megabytes=40, while_running=lambda handle: None):
    """Sorts, checks the result, and returns the job's status."""
    rng = random.Random(3)
    lines = [rng.randbytes(50).hex().encode() for _ in range(megabytes * 10_000)]
    (path := cluster.folder / "lines").write_bytes(b"\n".join(lines))
    job = Job(lambda line: [(line, None)], read="byte_lines", sort=True)
    handle = cluster.grid.submit(job, path)
    while_running(handle)
    result = handle.result(300)
    assert [line for line, _ in result] == sorted(lines)
    return result.status


def homes(lab, cluster, nats):
    return [
        cluster.volunteer(f"home{n}", prefix=lab.home(f"home{n}", nat).host("pc").prefix)
        for n, nat in enumerate(nats)
    ]


def routes(cluster, agents):
    return {cluster.host(agent).route for agent in agents}


def test_a_sort_behind_ordinary_nats_bypasses_the_master(lab, server, cluster):
    cluster.serve(slots=0, listen=f"{server.ip}:7420")
    agents = homes(lab, cluster, ["ordinary"] * 4)
    status = sort(cluster)
    received, sent = server.traffic()
    print(f"relayed {status.relayed_bytes} of 40 MB; the master received {received}, sent {sent}")
    assert status.relayed_bytes < 0.05 * 40e6
    assert received < 41e6 * 1.05  # the output, and no more: the link's own count agrees
    assert not any("through" in agent.said() for agent in agents)
    until(lambda: routes(cluster, agents) == {"punched"})


def test_a_sort_behind_symmetric_nats_is_still_right(lab, server, cluster):
    cluster.serve(slots=0, listen=f"{server.ip}:7420")
    agents = homes(lab, cluster, ["symmetric"] * 4)
    assert sort(cluster).relayed_bytes > 20e6
    assert all("through master" in agent.said() for agent in agents)
    assert routes(cluster, agents) == {"relayed"}


def test_a_public_volunteer_relays_for_symmetric_nats(lab, server, cluster):
    cluster.serve(slots=0, listen=f"{server.ip}:7420")
    relay = cluster.volunteer("relay", prefix=lab.public("relay").prefix)
    agents = homes(lab, cluster, ["symmetric"] * 3)
    assert sort(cluster).relayed_bytes < 0.05 * 40e6
    assert any(f"through {relay.name}" in agent.said() for agent in agents)


def test_hosts_of_one_home_use_their_lan(lab, server, cluster):
    cluster.serve(slots=0, listen=f"{server.ip}:7420")
    home = lab.home("office", "symmetric")
    agents = [cluster.volunteer(name, prefix=home.host(name).prefix) for name in "ab"]
    assert sort(cluster, 10).relayed_bytes < 1000  # the bounds of the partitions
    assert any("dialled 192.168.1." in agent.said() for agent in agents)
    assert routes(cluster, agents) == {"direct"}


def test_over_ipv6(lab, server, cluster):
    cluster.serve("--advertise", f"[{server.ip6}]:7420", slots=0, listen="[::]:7420")
    agents = [cluster.volunteer(name, prefix=lab.public(name).prefix) for name in "ab"]
    assert sort(cluster, 10).relayed_bytes < 1000  # the bounds of the partitions
    assert any("dialled 2001:db8:" in agent.said() for agent in agents)


def test_an_agent_whose_address_changes_is_the_same_host(lab, server, cluster):
    cluster.serve("--lease", "4s", slots=0, listen=f"{server.ip}:7420")
    mover = lab.public("laptop", mbit=100)
    agent = cluster.volunteer("a", prefix=mover.prefix)
    cluster.volunteer("b", prefix=lab.public("b").prefix)

    def move(handle):
        until(lambda: handle.status().certified >= 3)
        mover.readdress()

    sort(cluster, while_running=move)
    assert agent.said().count(f"connected as {agent.name}") >= 2
    assert len(cluster.json("hosts")) == 2


def test_a_broadcast_takes_little_longer_than_one_copy(lab, cluster):
    master = lab.public("master", mbit=100)
    with master.entered():
        cluster.serve(slots=0, listen=f"{master.ip}:7420")
        agents = [
            cluster.volunteer(f"h{n}", prefix=lab.public(f"h{n}", mbit=100).prefix)
            for n in range(8)
        ]
        grid, seconds = cluster.grid, {}
        for name, wish in {"one": {"pin": agents[0].name}, "eight": {"replica": "all"}}.items():
            (cluster.folder / name).write_bytes(random.Random(name).randbytes(100_000_000))
            grid.put(cluster.folder / name, name)
            began, sent = time.monotonic(), master.traffic()[1]
            status = grid.set(name, wait=True, **wish)
            seconds[name], sent = time.monotonic() - began, master.traffic()[1] - sent
    print(f"{seconds}: {seconds['eight'] / seconds['one']:.2f}x; the master sent {sent}")
    assert status.replicas == 8 and sent < 150e6


def test_data_outlives_every_host_that_first_held_it(lab, server, cluster):
    cluster.serve("--grace", "1s", slots=0, listen=f"{server.ip}:7420")
    first, grid = homes(lab, cluster, ["ordinary"] * 4), cluster.grid
    (cluster.folder / "data").write_bytes(content := random.Random(4).randbytes(30_000_000))
    assert grid.put(cluster.folder / "data", "d", replica=3, master_copy=False).replicas == 3
    for number, agent in enumerate(first):
        until(lambda: not cluster.master.stored())
        cluster.volunteer(f"new{number}", prefix=lab.home(f"new{number}").host("pc").prefix)
        agent.kill()
        until(lambda agent=agent: agent.name not in grid.stat("d").hosts)
        assert grid.settled("d", 120).replicas == 3
    assert grid.get("d", cluster.folder / "copy").read_bytes() == content


def test_hosts_fetch_from_s3_without_its_secret(s3, cluster):  # noqa: F811
    url = s3.put("data", content := random.Random(5).randbytes(2_000_000))
    cluster.serve(slots=0)
    agent = cluster.volunteer("a", "--allow-source", "127.0.0.1")
    grid = cluster.grid
    grid.put(url, "d", protocol="s3", replica=1, master_copy=False)
    assert "did not deliver" not in agent.said()
    catalog = b"".join(path.read_bytes() for path in cluster.home.glob("catalog.db*"))
    assert b"X-Amz-Signature=" in catalog
    assert s3.client._request_signer._credentials.secret_key.encode() not in catalog
    assert grid.get("d", cluster.folder / "copy").read_bytes() == content
