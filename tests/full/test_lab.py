"""The network lab behaves like the networks that it stands for."""

import contextlib
import ipaddress
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import until
from support.lab import Lab

pytestmark = pytest.mark.full

PORT = 4000
SILENCE = 0.5  # an answer takes microseconds here


@pytest.fixture
def lab():
    with Lab() as built:
        yield built


@pytest.fixture
def sock():
    """Makes TCP sockets inside nodes."""
    with contextlib.ExitStack() as stack:

        def make(node, port=0, family=socket.AF_INET, listen=False):
            with node.entered():
                made = stack.enter_context(socket.socket(family))
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            made.settimeout(10)
            made.bind(("", port))
            if listen:
                made.listen()
            return made

        yield make


def seen_as(client, server, ip):
    """Connect, and give the address from which the server sees it come."""
    client.connect((ip, server.getsockname()[1]))
    accepted, address = server.accept()
    with accepted:
        accepted.sendall(b"hello")
        assert client.recv(5) == b"hello"
    return address[:2]


def unanswered(client, address, seconds=SILENCE):
    client.settimeout(seconds)
    try:
        client.connect(address)
    except TimeoutError:
        return True
    return False


def pour(client, server, ip, size):
    """The seconds that it takes to send this many bytes."""
    client.connect((ip, PORT))
    started = time.monotonic()
    with server.accept()[0] as accepted, ThreadPoolExecutor() as pool:
        pool.submit(client.sendall, bytes(size))
        accepted.settimeout(30)
        assert len(accepted.makefile("rb").read(size)) == size
    return time.monotonic() - started


def ip_json(*arguments, prefix=()):
    return json.loads(subprocess.check_output([*prefix, "ip", "-json", *arguments]))


def namespace():
    return Path("/proc/thread-self/ns/net").readlink()


def test_public_hosts_reach_each_other_over_both_families(lab, sock):
    a, b = lab.public("a"), lab.public("b")
    assert ipaddress.ip_address(a.ip) in ipaddress.ip_network("198.18.0.0/16")
    assert ipaddress.ip_address(a.ip6) in ipaddress.ip_network("2001:db8::/64")
    server6 = sock(b, family=socket.AF_INET6, listen=True)
    assert seen_as(sock(a, PORT, socket.AF_INET6), server6, b.ip6) == (a.ip6, PORT)
    assert seen_as(sock(a, PORT), sock(b, listen=True), b.ip) == (a.ip, PORT)


@pytest.mark.parametrize("nat", ["ordinary", "symmetric"])
def test_a_home_lets_connections_out_but_not_in(lab, sock, nat):
    outside, home = lab.public("outside"), lab.home("home", nat)
    host = home.host("host")
    assert seen_as(sock(host, PORT), sock(outside, listen=True), outside.ip)[0] == home.ip

    sock(host, PORT, listen=True)
    sock(home.router, PORT, listen=True)
    assert unanswered(sock(outside), (home.ip, PORT))
    assert unanswered(sock(outside), (host.ip, PORT))
    subprocess.run([*outside.prefix, "ip", "route", "add", host.ip, "via", home.ip], check=True)
    assert unanswered(sock(outside), (host.ip, PORT))


def test_each_home_has_its_own_lan_with_the_same_addresses(lab, sock):
    home, other = lab.home("home"), lab.home("other")
    a, b, stranger = home.host("a"), home.host("b"), other.host("stranger")
    assert (a.ip, b.ip, stranger.ip) == ("192.168.1.2", "192.168.1.3", "192.168.1.2")
    assert seen_as(sock(a), sock(b, PORT, listen=True), b.ip)[0] == a.ip
    assert unanswered(sock(stranger), (b.ip, PORT))


@pytest.mark.parametrize(("nat", "works"), [("ordinary", True), ("symmetric", False)])
def test_hole_punching(lab, sock, nat, works):
    meeting = lab.public("meeting")
    server = sock(meeting, listen=True)
    a, b = lab.home("one", nat).host("a"), lab.home("two", nat).host("b")
    seen_a, seen_b = (seen_as(sock(host, PORT), server, meeting.ip) for host in (a, b))
    from_a, from_b = sock(a, PORT), sock(b, PORT)
    with ThreadPoolExecutor() as pool:  # for long enough that each sends its SYN again
        failed = list(pool.map(unanswered, [from_a, from_b], [seen_b, seen_a], [3.5, 3.5]))
    assert failed == [not works] * 2
    if works:
        from_a.sendall(b"through")
        assert from_b.recv(7) == b"through"


def test_a_limit_holds_in_both_directions(lab, sock):
    slow, fast = lab.public("slow", mbit=20), lab.public("fast")
    for sender, receiver in [(slow, fast), (fast, slow)]:
        seconds = pour(sock(sender), sock(receiver, PORT, listen=True), receiver.ip, 2_500_000)
        assert 0.95 < seconds < 5


def test_traffic_is_counted_by_direction(lab, sock):
    host, outside = lab.home("home").host("host"), lab.public("outside")
    pour(sock(host), sock(outside, PORT, listen=True), outside.ip, 1_000_000)
    received, sent = host.traffic()
    assert received < 50_000 < 1_000_000 < sent < 1_200_000
    received, sent = outside.traffic()
    assert sent < 50_000 < 1_000_000 < received < 1_200_000


@pytest.mark.parametrize("at_home", [False, True])
def test_a_host_goes_on_under_a_new_address(lab, sock, at_home):
    outside, home = lab.public("outside"), lab.home("home")
    host = home.host("host") if at_home else lab.public("host")
    old, routes = host.ip, ip_json("route", "show", "default", prefix=host.prefix)
    host.readdress()
    (link,) = ip_json("address", "show", "eth0", prefix=host.prefix)
    held = {a["local"] for a in link["addr_info"] if a["scope"] == "global"}
    assert host.ip != old
    assert held == {host.ip, host.ip6} - {None}
    assert ip_json("route", "show", "default", prefix=host.prefix) == routes != []
    seen, _ = seen_as(sock(host), sock(outside, listen=True), outside.ip)
    assert seen == (home.ip if at_home else host.ip)


def test_a_blocked_host_talks_with_one_address_only(lab, sock):
    host, master, peer = map(lab.public, ["host", "master", "peer"])
    host.block_peers(master.ip)
    server = sock(host, PORT, listen=True)
    sock(peer, PORT, listen=True)
    assert seen_as(sock(host), sock(master, listen=True), master.ip)[0] == host.ip
    assert seen_as(sock(host), server, "127.0.0.1")[0] == "127.0.0.1"
    assert unanswered(sock(host), (peer.ip, PORT))
    assert unanswered(sock(peer), (host.ip, PORT))
    assert unanswered(sock(peer, family=socket.AF_INET6), (host.ip6, PORT))


def test_commands_and_threads_enter_a_node(lab):
    node, outside = lab.isolated("alone"), namespace()
    with pytest.raises(ZeroDivisionError), node.entered():
        inside = namespace()
        assert [link["ifname"] for link in ip_json("link", "show", "up")] == ["lo"]
        raise ZeroDivisionError
    assert namespace() == outside != inside

    script = "echo $$; readlink /proc/self/ns/net"
    with subprocess.Popen([*node.prefix, "sh", "-c", script], stdout=subprocess.PIPE) as child:
        assert child.stdout.read().decode().split() == [str(child.pid), str(inside)]


def test_labs_are_apart_and_leave_nothing_behind(sock):
    def machine():
        links = [link["ifname"] for link in ip_json("link")]
        return links, ip_json("route"), subprocess.check_output(["nft", "-s", "list", "ruleset"])

    before = machine()
    with Lab() as one, Lab() as two:
        one.home("home").host("host")
        two.home("home").host("host")
        a, b = one.public("a"), two.public("a")
        assert a.ip == b.ip
        sock(a, PORT, listen=True)
        with pytest.raises(ConnectionRefusedError):
            sock(b).connect((a.ip, PORT))
        assert machine() == before
        with a.entered():
            witness = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    prefix = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{witness}"]
    until(lambda: "eth0" not in [link["ifname"] for link in ip_json("link", prefix=prefix)])
    os.close(witness)
    assert machine() == before
