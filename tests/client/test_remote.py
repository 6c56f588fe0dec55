import gzip
import socket
import sys
import traceback
from random import Random
from urllib.parse import quote

import pytest

from bitdew.client import remote as remotes
from bitdew.client.remote import is_url, open_url, redacted
from bitdew.errors import BitdewError
from support.servers import Fault, certificate, ftp_server, http_proxy, http_server

DATA = Random(0).randbytes(1_000_000)
PASSWORD = "hunter2 @:/#?%é"
LOGIN = f"ada:{quote(PASSWORD, safe='')}"


@pytest.fixture(autouse=True)
def plain_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"]:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "data").write_bytes(DATA)
    return tmp_path / "served"


@pytest.fixture(params=[http_server, ftp_server])
def serve(request):
    return request.param


@pytest.fixture
def server(serve, folder):
    with serve(folder) as started:
        yield started


@pytest.fixture
def web(folder):
    with http_server(folder) as started:
        yield started


def content(url):
    with open_url(url) as remote:
        return b"".join(iter(lambda: remote.read(300_000), b""))


def shared(url):
    with open_url(url) as remote:
        return remote.shareable()


def complaint(action, *arguments):
    with pytest.raises(BitdewError) as raised:
        action(*arguments)
    assert "\n" not in str(raised.value)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def with_login(url, login=LOGIN):
    return url.replace("://", f"://{login}@")


def redirect(to, **headers):
    return Fault(status=302, headers={"Location": to, **headers})


def test_urls_are_told_from_paths():
    assert all(map(is_url, ["http://a/b", "HTTPS://a", "ftp://a/b", "s3://a/b"]))
    assert not any(map(is_url, ["data", "http:data", "C://data", "file:///a", "a/http://b"]))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://host:8/a/b", "https://host:8/a/b"),
        ("https://host/a@2x.png", "https://host/a@2x.png"),
        ("ftp://ada:hunter2@host/a", "ftp://***@host/a"),
        ("https://hunter2@host/a", "https://***@host/a"),
        ("https://ada:hun/t@er2@host/a", "https://***@host/a"),
        ("https://ada:hun#ter2@host/a", "https://***"),
        ("https://host/a?key=hunter2", "https://host/a?***"),
        ("https://host:8/a?me=a@b&key=hunter2", "https://***"),
        ("ada:hunter2@host", "***@host"),
        ("http://[host\n\x1b", "http://[host\\n\\x1b"),
    ],
)
def test_redacting(url, shown):
    assert redacted(url) == shown


def test_reads_are_full_until_the_end(server):
    with open_url(f"{server.url}/data") as remote:
        assert (remote.name, remote.size) == ("data", len(DATA))
        assert remote.protocol == server.url.partition(":")[0]
        assert remote.read(0) == b""
        blocks = [remote.read(400_000) for _ in range(5)]
        assert blocks == [DATA[:400_000], DATA[400_000:800_000], DATA[800_000:], b"", b""]
        assert remote.shareable() == f"{server.url}/data"


def test_an_empty_file_with_an_escaped_name(server, folder):
    (folder / "in").mkdir()
    (folder / "in" / "déjà vu").touch()
    with open_url(f"{server.url}/in%2Fd%C3%A9j%C3%A0%20vu#top") as remote:
        assert (remote.name, remote.size, remote.read(1)) == ("déjà vu", 0, b"")
        assert remote.shareable() == f"{server.url}/in%2Fd%C3%A9j%C3%A0%20vu"


def test_a_cut_is_never_taken_for_the_end(server):
    server.faults.append(Fault(cut=500_000))
    with open_url(f"{server.url}/data") as remote:
        for _ in range(2):
            assert "cut off" in complaint(remote.read, len(DATA))


@pytest.mark.parametrize("cut", [None, 500_000])
def test_without_a_size(serve, folder, cut):
    options = {"without": ["SIZE"]} if serve is ftp_server else {}
    with serve(folder, **options) as server:
        server.faults.append(Fault(cut=cut, chunked=True))
        with open_url(f"{server.url}/data") as remote:
            assert remote.size == 0
            if cut:
                for _ in range(2):
                    assert "cut off" in complaint(remote.read, 2 * len(DATA))
            else:
                assert remote.read(2 * len(DATA)) == DATA


def test_an_encoding_is_not_undone(web, folder):
    (folder / "data").write_bytes(packed := gzip.compress(b"word " * 1000))
    web.faults.append(Fault(headers={"Content-Encoding": "gzip"}))
    assert content(f"{web.url}/data") == packed
    assert web.requests[0].headers["Accept-Encoding"] == "identity"


def test_the_callers_own_errors_pass(server):
    with pytest.raises(FileNotFoundError), open_url(f"{server.url}/data"):
        raise FileNotFoundError


def test_a_login_is_used_but_not_shared(serve, folder):
    with serve(folder, "ada", PASSWORD) as server:
        url = f"{server.url}/data"
        assert content(with_login(url)) == DATA
        assert "password" in complaint(shared, with_login(url))
        refused = "401 Unauthorized" if serve is http_server else "login was refused"
        assert refused in complaint(content, with_login(url, "ada:hunter2"))
        assert refused in complaint(content, url)


def test_what_netrc_opened_is_not_shared(folder, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ada password hunter2\n")
    with http_server(folder, "ada", "hunter2") as server:
        assert content(f"{server.url}/data") == DATA
        assert ".netrc" in complaint(shared, f"{server.url}/data")


def test_a_query_is_not_shared(server):
    assert "query" in complaint(shared, f"{server.url}/data?key=hunter2")


def test_the_url_after_redirects_is_shared(web):
    web.faults.append(redirect("/data"))
    with open_url(f"{web.url}/latest?version=2") as remote:
        assert (remote.name, remote.shareable()) == ("latest", f"{web.url}/data")
        assert remote.read(len(DATA)) == DATA


def test_secrets_that_a_redirect_adds_are_not_shared(web):
    for fault, reason in [
        (redirect("/data?key=hunter2"), "query"),
        (redirect(with_login(f"{web.url}/data", "ada:hunter2")), "password"),
        (redirect("/data", **{"Set-Cookie": "key=hunter2"}), "cookie"),
    ]:
        web.faults.append(fault)
        assert reason in complaint(shared, f"{web.url}/latest")


def test_a_missing_file(server):
    said = complaint(content, f"{server.url}/missing?key=hunter2")
    assert said.startswith(f"cannot read {server.url}/missing?***: the server answered ")
    assert said.endswith(("404 Not Found", "550 (no such file)"))


def test_servers_that_make_no_sense(web):
    url = with_login(f"{web.url}/data")
    web.faults.append(Fault(raw=[b"hunter2\r\n"]))
    complaint(content, url)
    web.faults.append(redirect("gopher://ada:hunter2@127.0.0.1/"))
    complaint(content, url)
    web.faults += [redirect("/data")] * 40
    assert "redirects without end" in complaint(content, url)


@pytest.mark.parametrize("scheme", ["http", "https", "ftp"])
def test_servers_that_do_not_answer(scheme, monkeypatch):
    monkeypatch.setattr(remotes, "SILENCE", 0.1)
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        url = f"{scheme}://{LOGIN}@127.0.0.1:{mute.getsockname()[1]}/data"
        assert "refused" in complaint(content, url)
        mute.listen()
        assert "in time" in complaint(content, url)


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("file:///data", "only http"),
        ("http://", "malformed"),
        ("http://ada:hunter2@[::1/data", "malformed"),
        ("ftp://ada:hunter2/x@127.0.0.1/data", "malformed"),
        ("s3://ada:hunter2@bucket/key", "not in the URL"),
        ("s3://bucket", "s3://BUCKET/KEY"),
        ("s3://bucket/key", "pip install 'bitdew[s3]'"),
    ],
)
def test_urls_that_cannot_be_opened(url, reason, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    assert reason in complaint(content, url)


def test_https_through_a_proxy(folder, tmp_path, monkeypatch):
    tls = certificate(tmp_path / "tls.pem")
    password = PASSWORD.removesuffix("é")  # requests sends a proxy's login as latin-1
    with http_server(folder, tls=tls) as server, http_proxy("ada", password) as proxy:
        url, through = f"{server.url}/data", f"http://127.0.0.1:{proxy.port}"
        assert "certificate" in complaint(content, url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls))
        monkeypatch.setenv("https_proxy", with_login(through, "ada:hunter2"))
        assert "the proxy refused the login (407)" in complaint(content, url)
        monkeypatch.setenv("https_proxy", with_login(through, f"ada:{quote(password, safe='')}"))
        assert content(url) == DATA
        assert proxy.tunnels == [("localhost", server.port)]
