"""A peer that breaks a rule or a limit is dropped, and the master carries on."""

import socket
import ssl
import struct

import pytest

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.wire import messages as m
from certify.keys import Identity
from certify.receipts import Claim, Outcome, Receipt
from support.cluster import pairs
from support.raw_peer import RawPeer

SOME_DATA = DataChunk.of(b"secret")


def frame(body, length=None, stream=0):
    return struct.pack(">II", len(body) if length is None else length, stream) + body


def still_works(cluster):
    job = cluster.job_file('job = Job(lambda n: [("n", n)], combine=sum)')
    return pairs(cluster.bitdew("submit", job, "--range", 10, "--certify", "trusted")) == [
        ("n", 45)
    ]


def test_strangers_are_turned_away(cluster):
    cluster.serve()
    address = cluster.login.address
    for content, cause in [
        (frame(b"", limits.GREETING_BYTES + 1), "outside the limit"),
        (frame(b"\xc1garbage"), "malformed"),
        (frame(b"bytes", stream=7), "before the greeting"),
    ]:
        peer = RawPeer(address)
        peer.connection.sendall(content)
        assert cause in peer.expect(m.Goodbye).reason
    for message, cause in [
        (lambda peer: m.Get(1, SOME_DATA.id), "out of place"),
        (lambda peer: peer.hello(Identity()), "does not know this host"),
        (lambda peer: peer.hello(Identity(), version=99), "upgrade the master"),
        (lambda peer: RawPeer(address).hello(Identity()), "bad hello signature"),
    ]:
        peer = RawPeer(address)
        peer.send(message(peer))
        assert cause in peer.expect(m.Goodbye).reason
    old = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    old.check_hostname, old.verify_mode = False, ssl.CERT_NONE
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with socket.create_connection(address) as plain, pytest.raises(ssl.SSLError):
        old.wrap_socket(plain)
    assert still_works(cluster)


def test_members_that_exceed_a_limit_are_dropped(cluster):
    cluster.serve()
    receipt = Receipt.sign(Identity(), [])
    abuses = {
        "outside the limit": lambda p: p.connection.sendall(frame(b"", limits.FRAME_BYTES + 1)),
        "malformed": lambda p: p.connection.sendall(frame(b"\x91" * 100_000)),
        "transfers at once": lambda p: p.send(*(m.Get(n, SOME_DATA.id) for n in range(1, 100))),
        "length <= 32768": lambda p: p.send(m.Report(receipt, {}, {1: "x" * 40_000})),
        "matching regex": lambda p: p.send(m.Get(1, "../secrets.json")),
        "bad receipt": lambda p: p.send(m.Report(receipt, {}, {})),
    }
    for number, (cause, abuse) in enumerate(abuses.items()):
        peer = RawPeer.member(cluster, f"owner{number}", slots=0)
        abuse(peer)
        assert cause in peer.expect(m.Goodbye).reason
    assert still_works(cluster)


def test_a_volunteer_reads_only_what_it_was_given(cluster):
    cluster.serve(slots=0)
    cluster.api.upload("u", [b"secret"])
    peer = RawPeer.member(cluster, "eve")
    peer.send(m.Have([SOME_DATA.id]), m.Get(1, SOME_DATA.id))
    assert peer.expect(m.Missing | m.End) == m.Missing(1)


def test_claiming_anothers_data_as_a_result_does_not_release_it(cluster):
    cluster.serve(slots=0)
    cluster.api.upload("u", [b"secret"])
    peer = RawPeer.member(cluster, "eve")
    job_file, home = cluster.job_file("job = Job(lambda n: None)"), cluster.submitter("mal")
    job = cluster.detach(job_file, "--range", 1, "--certify", "off", home=home)
    assign = peer.expect(m.Assign)
    claim = Claim(assign.run, assign.task.digest(), Outcome(SOME_DATA.id, SOME_DATA.size), 0)
    peer.send(m.Report(Receipt.sign(peer.identity, [claim]), {}, {}))
    peer.send(m.Missing(peer.expect(m.Get).stream))
    assert "not delivered" in peer.expect(m.Goodbye).reason
    assert cluster.status(job).certified == 0
