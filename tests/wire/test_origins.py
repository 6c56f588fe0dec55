import gzip
import itertools
import socket
import threading
from ipaddress import ip_network
from random import Random

import pytest

from bitdew.wire import origins
from bitdew.wire.origins import OriginError, SourcePolicy, fetch_range
from support.servers import Fault, certificate, ftp_server, http_server

DATA = Random(0).randbytes(1_000_000)
START, LENGTH = 300_000, 400_000
WANTED = DATA[START : START + LENGTH]
LOOPBACK = SourcePolicy(allowed=(ip_network("127.0.0.0/8"),), own=())


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(origins, "FIRST_PAUSE", 0)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "data").write_bytes(DATA)
    return tmp_path / "served"


@pytest.fixture
def part(tmp_path):
    return tmp_path / "part"


@pytest.fixture
def fetch(part):
    def fetched(url, start=START, length=LENGTH, policy=LOOPBACK):
        fetch_range(url, start, length, part, policy)
        return part.read_bytes()

    return fetched


@pytest.fixture
def web(folder):
    with http_server(folder) as started:
        yield started


@pytest.fixture(params=[http_server, ftp_server])
def server(request, folder):
    with request.param(folder) as started:
        yield started


def starts(server):
    return [request.start for request in server.requests]


@pytest.mark.parametrize(
    ("start", "length"), [(0, len(DATA)), (0, 1), (START, LENGTH), (len(DATA) - 1, 1), (5, 0)]
)
def test_a_range_arrives_exactly(server, fetch, start, length):
    assert fetch(f"{server.url}/data", start, length) == DATA[start : start + length]


@pytest.mark.parametrize("spelling", ["d%C3%A9j%C3%A0%20vu", "déjà vu"])
def test_names_may_need_escaping(server, folder, fetch, spelling):
    (folder / "data").rename(folder / "déjà vu")
    assert fetch(f"{server.url}/{spelling}") == WANTED


@pytest.mark.parametrize(
    ("held", "asked"), [(WANTED[:1000], [START + 1000]), (WANTED, []), (DATA, [START])], ids=len
)
def test_it_goes_on_from_what_the_file_holds(server, fetch, part, held, asked):
    part.write_bytes(held)
    assert fetch(f"{server.url}/data") == WANTED
    assert starts(server) == asked


def test_a_cut_download_resumes(server, fetch):
    server.faults += [Fault(cut=1000), Fault(cut=70_000)]
    assert fetch(f"{server.url}/data") == WANTED
    assert starts(server) == [START, START + 1000, START + 71_000]


def test_it_gives_up_and_keeps_what_came(server, fetch, part):
    server.faults += [Fault(cut=10)] * 20
    with pytest.raises(OriginError, match="tried 5 times"):
        fetch(f"{server.url}/data")
    assert part.read_bytes() == WANTED[:50]


def test_a_resume_that_gets_416_restarts(web, fetch):
    web.faults += [Fault(cut=1000), Fault(status=416)]
    assert fetch(f"{web.url}/data") == WANTED
    assert starts(web) == [START, START + 1000, START]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("start", [0, START])
def test_a_resume_that_gets_the_whole_body_restarts(web, fetch, part, start, chunked):
    part.write_bytes(b"stale")
    web.faults += [Fault(cut=1000), Fault(whole=True, chunked=chunked)]
    assert fetch(f"{web.url}/data", start) == DATA[start : start + LENGTH]
    assert starts(web) == [start + 5, start + 1005]


def test_an_ftp_server_need_not_know_sizes_or_offsets(folder, fetch, part):
    part.write_bytes(b"stale")
    with ftp_server(folder, without=["REST", "SIZE"]) as server:
        assert fetch(f"{server.url}/data") == WANTED
    assert starts(server) == [0]


def test_a_busy_server_is_asked_again(web, fetch):
    web.faults += [Fault(status=503), Fault(status=429), Fault(raw=[b"nonsense\r\n"])]
    assert fetch(f"{web.url}/data") == WANTED


def test_an_encoding_is_not_undone(web, folder, fetch):
    packed = gzip.compress(b"word " * 1000)
    (folder / "data").write_bytes(packed)
    web.faults.append(Fault(headers={"Content-Encoding": "gzip"}))
    assert fetch(f"{web.url}/data", 0, len(packed)) == packed
    assert web.requests[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("start", [len(DATA) - 10, len(DATA) + 10])
def test_a_range_past_the_end_fails(server, fetch, start):
    with pytest.raises(OriginError, match="ends before"):
        fetch(f"{server.url}/data", start)


def test_a_missing_file_fails_at_once_without_showing_the_query(server, fetch):
    with pytest.raises(OriginError, match=r"^127.0.0.1 answered (404|550)$"):
        fetch(f"{server.url}/missing?signature=secret")
    assert len(server.requests) == 1


@pytest.mark.parametrize("said", [f"bytes {START + 1}-999999/1000000", "everything"])
def test_another_range_than_the_one_asked_for_fails(web, fetch, part, said):
    web.faults.append(Fault(headers={"Content-Range": said}))
    with pytest.raises(OriginError, match="range"):
        fetch(f"{web.url}/data")
    assert part.read_bytes() == b""


def test_skipping_is_bounded(web, fetch, monkeypatch):
    monkeypatch.setattr(origins, "MOST_SKIPPED", START - 1)
    web.faults.append(Fault(whole=True))
    with pytest.raises(OriginError, match="does not send the range"):
        fetch(f"{web.url}/data")


def test_an_endless_body_is_read_no_further_than_the_range(web, fetch):
    endless = itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b"x" * 999))
    web.faults.append(Fault(raw=endless))
    assert fetch(f"{web.url}/data") == b"x" * LENGTH


def test_endless_headers_are_bounded(web, fetch):
    web.faults.append(
        Fault(raw=itertools.repeat(b"HTTP/1.1 100 Continue\r\nA: %9999d\r\n\r\n" % 0))
    )
    with pytest.raises(OriginError, match="far more"):
        fetch(f"{web.url}/data")


@pytest.mark.parametrize("opening", [b"H", b"HTTP/1.1 200 OK\r\n\r\n" + DATA[:600_000]], ids=len)
def test_a_trickle_is_bounded_in_time(web, fetch, monkeypatch, opening):
    monkeypatch.setattr(origins, "PATIENCE", 0.2)
    over = threading.Event()
    drops = iter(lambda: over.wait(0.02) or b"H", True)
    web.faults.append(Fault(raw=itertools.chain([opening], drops)))
    with pytest.raises(OriginError, match="too slow"):
        fetch(f"{web.url}/data")
    over.set()


@pytest.mark.parametrize("scheme", ["http", "https", "ftp"])
def test_silence_is_bounded(fetch, monkeypatch, scheme):
    monkeypatch.setattr(origins, "SILENCE", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(OriginError, match="timed"):
        fetch(f"{scheme}://127.0.0.1:{mute.getsockname()[1]}/data")


def test_a_file_that_cannot_be_written_fails(web, tmp_path):
    with pytest.raises(OriginError, match="cannot store"):
        fetch_range(f"{web.url}/data", 0, 1, tmp_path / "no" / "part", LOOPBACK)


def test_redirects_are_not_followed(web, fetch):
    web.faults.append(Fault(status=302, headers={"Location": "/data"}))
    with pytest.raises(OriginError, match="redirects are not followed"):
        fetch(f"{web.url}/moved")
    assert len(web.requests) == 1


def test_the_owners_proxy_and_logins_are_not_used(web, folder, fetch, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("default login ada password secret\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "")
    with http_server(folder) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetch(f"{web.url}/data?a=b%2Fc") == WANTED
    assert proxy.requests == []
    assert web.requests[0].path == "/data?a=b%2Fc"
    assert "Authorization" not in web.requests[0].headers


@pytest.mark.parametrize(
    "url",
    [
        "file:///data",
        "s3://127.0.0.1:{}/data",
        "http:///data",
        "http://[::1/data",
        "http://127.0.0.1:port/data",
        "http://ada:secret@127.0.0.1:{}/data",
        "http://127.0.0.1:{}/data\r\nCookie: a",
        "ftp://127.0.0.1:{}/data%0D%0ANOOP",
    ],
)
def test_bad_urls_are_refused(web, fetch, url):
    with pytest.raises(OriginError, match="URL") as raised:
        fetch(url.format(web.port))
    assert "secret" not in str(raised.value)
    assert web.requests == []


def test_certificates_are_checked_against_the_name(folder, fetch, part, tmp_path, monkeypatch):
    with http_server(folder, tls=certificate(tmp_path / "tls.pem")) as server:
        with pytest.raises(OriginError, match="certificate"):
            fetch(f"{server.url}/data")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.pem"))
        with pytest.raises(OriginError, match="certificate"):
            fetch(f"https://127.0.0.1:{server.port}/data")
        assert fetch(f"{server.url}/data") == WANTED
    assert [request.headers["Host"] for request in server.requests] == [f"localhost:{server.port}"]


def test_a_name_is_resolved_once_and_only_permitted_addresses_are_dialled(
    server, fetch, monkeypatch
):
    resolve, asked = socket.getaddrinfo, []

    def fake(host, *arguments, **options):
        asked.append(host)
        found = ["127.0.0.2", "127.0.0.1"] if host == "origin.test" else [host]
        return [entry for ip in found for entry in resolve(ip, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    server.faults.append(Fault(cut=10))
    url = f"{server.url}/data".replace("127.0.0.1", "origin.test")
    assert fetch(url, policy=SourcePolicy((ip_network("127.0.0.1/32"),), ())) == WANTED
    assert asked[0] == "origin.test"
    assert set(asked[1:]) == {"127.0.0.1"}


def test_ftp_data_comes_from_the_address_that_was_checked(folder, fetch):
    with ftp_server(folder, passive_address="127.0.0.2") as server:
        assert fetch(f"{server.url}/data") == WANTED


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_unless_allowed(server, fetch, host):
    with pytest.raises(OriginError, match="not on the public internet"):
        fetch(f"{server.url}/data".replace("127.0.0.1", host), policy=SourcePolicy((), ()))
    assert server.requests == []


# From here on, addresses are only judged and never dialled.


@pytest.mark.parametrize(
    "address",
    [
        *["0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.1", "169.254.1.1", "172.16.0.1"],
        *["192.0.0.192", "192.168.1.1", "198.18.0.2", "224.0.0.251", "255.255.255.255"],
        *["::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff0e::1", "2001:db8::1"],
        *["::ffff:192.168.1.1", "::192.168.1.1", "::ffff:0:192.168.1.1"],
        *["64:ff9b::192.168.1.1", "64:ff9b:1::1", "2002:c0a8:101::1", "2001:0:1::1"],
    ],
)
def test_addresses_that_are_not_global_are_refused(address):
    assert SourcePolicy((), ()).refusal(address) == "is not on the public internet"


@pytest.mark.parametrize(
    ("address", "refused"),
    [
        ("11.2.3.4", True),
        ("::ffff:11.2.3.4", True),
        ("64:ff9b::11.2.3.4", True),
        ("2002:b02:304::1", True),
        ("11.9.9.9", True),
        ("2a00:1:2:3::99", True),
        ("11.2.3.5", False),
        ("::ffff:11.2.3.5", False),
        ("64:ff9b::11.2.3.5", False),
        ("2a00:1:2:4::5", False),
    ],
)
def test_a_hosts_own_addresses_and_their_neighbours_are_refused(address, refused):
    own = ("192.168.1.2", "fe80::1%eth0", "11.2.3.4", "::ffff:11.9.9.9", "2a00:1:2:3::5")
    assert bool(SourcePolicy((), own).refusal(address)) == refused


def test_the_owner_can_allow_networks():
    policy = SourcePolicy((ip_network("10.1.0.0/16"), ip_network("fd00::/64")), ("10.1.0.7",))
    for address in ["10.1.2.3", "10.1.0.7", "::ffff:10.1.2.3", "fd00::1"]:
        assert policy.refusal(address) is None
    assert policy.refusal("10.2.0.1")
