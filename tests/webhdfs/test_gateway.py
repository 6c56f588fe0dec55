"""The gateway over real sockets, against the specification and against fsspec's WebHDFS client."""

import json
import os
import socket
import subprocess
import tracemalloc
from random import Random
from urllib.parse import quote

import psutil
import pytest
import requests
from fsspec.implementations.webhdfs import WebHDFS

from master.webhdfs.messages import Reply
from master.webhdfs.operations import BATCH_ENTRIES
from support import until
from support.building import needs
from support.cluster import Cluster
from support.gateways import gateway

CONTENT = Random(0).randbytes(3_000_000)


class Client:
    def __init__(self, cluster, process):
        self.cluster, self.process, self.port = cluster, process, process.port
        self.session = requests.Session()
        self.session.trust_env = False

    def __call__(self, method, path, op, body=None, *, follow=True, headers=None, **params):
        url = f"http://127.0.0.1:{self.port}/webhdfs/v1{quote(path)}"
        options = {"params": {"op": op} | params, "headers": headers, "allow_redirects": False}
        response = self.session.request(method, url, **options)
        if follow and response.status_code == 307:
            return self.session.request(method, response.headers["Location"], data=body)
        return response

    def create(self, path, body=b"", **params):
        assert self("PUT", path, "CREATE", body, **params).status_code == 201

    def read(self, path, **params):
        response = self("GET", path, "OPEN", **params)
        assert response.status_code == 200, response.text
        return response.content

    def names(self, path):
        found = self("GET", path, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        return [each["pathSuffix"] for each in found]

    def raw(self, request):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("gateway"))
    try:
        cluster.serve(slots=0)
        with gateway(cluster) as process:
            yield Client(cluster, process)
    finally:
        cluster.close()


@pytest.fixture
def grid(hdfs, monkeypatch):
    monkeypatch.setenv("BITDEW_HOME", str(hdfs.cluster.home))
    return hdfs.cluster.grid


def thrown(response):
    return response.status_code, response.json()["RemoteException"]["exception"]


def test_another_client_writes_what_the_grid_reads(hdfs, grid):
    fs, name = WebHDFS("127.0.0.1", hdfs.port, user="ada"), "a b+é%20*[x]=1;.bin"
    with fs.open(f"/fsspec/{name}", "wb", block_size=1_000_000) as file:
        file.write(CONTENT[:2_000_000])
        file.write(CONTENT[2_000_000:])
    assert grid.fs.cat_file(f"fsspec/{name}") == CONTENT
    assert fs.cat_file(f"/fsspec/{name}", 1_048_000, 2_100_000) == CONTENT[1_048_000:2_100_000]
    (found,) = fs.ls("/fsspec", detail=True)
    assert (found["pathSuffix"], found["size"], found["owner"]) == (name, len(CONTENT), "ada")
    fs.mkdir("/fsspec/empty/too")
    summary = fs.content_summary("/fsspec")
    assert [summary[key] for key in ("directoryCount", "fileCount", "length")] == [3, 1, 3_000_000]
    assert fs.home_directory() == "/user/ada"


def test_creating_and_reading(hdfs):
    hdfs.create("/c/f", iter([b"one", b"two"]))
    for path, params, exception in (
        ("/c/f", {}, (403, "FileAlreadyExistsException")),
        ("/c", {"overwrite": "true"}, (403, "FileAlreadyExistsException")),
        ("/c/f/g", {}, (403, "ParentNotDirectoryException")),
        ("/c/no/g", {"createparent": "false"}, (404, "FileNotFoundException")),
        ("/c/g", {"overwrite": "perhaps"}, (400, "IllegalArgumentException")),
    ):
        assert thrown(hdfs("PUT", path, "CREATE", follow=False, **params)) == exception
    assert thrown(hdfs("PUT", "/c/f/g", "MKDIRS")) == (403, "ParentNotDirectoryException")
    assert thrown(hdfs("PUT", "/c/f", "MKDIRS")) == (403, "FileAlreadyExistsException")
    for method, path, op in ("POST", "/c/no", "APPEND"), ("GET", "/c", "OPEN"):
        assert thrown(hdfs(method, path, op)) == (404, "FileNotFoundException")
    assert thrown(hdfs("GET", "/c/f/g", "GETFILESTATUS")) == (404, "FileNotFoundException")

    opened = hdfs("GET", "/c/f", "open", noredirect="TRUE").json()["Location"]
    assert hdfs("POST", "/c/f", "APPEND", b"three").status_code == 200
    assert hdfs.read("/c/f", offset=3, length=100) == b"twothree"
    assert hdfs.read("/c/f", offset=11) == b""
    assert thrown(hdfs("GET", "/c/f", "OPEN", offset=12)) == (403, "IOException")
    assert thrown(hdfs("GET", "/c/f", "OPEN", offset=-1)) == (400, "IllegalArgumentException")
    assert hdfs("POST", "/c/f", "TRUNCATE", newlength=4).json() == {"boolean": True}
    assert thrown(hdfs("POST", "/c/f", "TRUNCATE", newlength=5))[0] == 400
    assert hdfs.read("/c/f") == b"onet"
    hdfs.create("/c/f", b"anew", overwrite="true")
    assert hdfs.session.get(f"{opened}&offset=3").content == b"two"
    hdfs("DELETE", "/c/f", "DELETE")
    hdfs.create("/c/f", b"another file")
    assert thrown(hdfs.session.get(opened)) == (404, "FileNotFoundException")
    hdfs("PUT", "/c/f", "SETTIMES", modificationtime=1234567, accesstime=-1)
    assert hdfs("GET", "/c/f", "GETFILESTATUS").json()["FileStatus"]["modificationTime"] == 1234567


def test_an_old_version_can_be_read_and_not_changed(hdfs):
    hdfs.create("/v/f@v2", b"a name of its own")
    for content in b"first", b"second", b"third":
        hdfs.create("/v/f", content, overwrite="true")
    assert hdfs.read("/v/f@v1", offset=1) == b"irst"
    assert hdfs.read("/v/f@v2") == b"a name of its own"
    assert not hdfs("POST", "/v/f@v1", "TRUNCATE", newlength=1).ok
    assert not hdfs("POST", "/v/f@v1", "APPEND", b"more").ok
    assert (hdfs.read("/v/f"), hdfs.names("/v")) == (b"third", ["f", "f@v2"])


def test_a_long_reply_is_never_whole_in_memory():
    values = ({"name": f"{number:0100}"} for number in range(60_000))
    tracemalloc.start()
    try:
        reply = Reply.json_list(b"[", values, b"]")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    content = reply.content + b"".join(reply.rest)
    assert peak < len(content) / 2
    assert len(content) == int(reply.headers["Content-Length"])
    assert len(json.loads(content)) == 60_000


def test_of_two_exclusive_creators_one_wins(hdfs):
    steps = [hdfs("PUT", "/race", "CREATE", follow=False).headers["Location"] for _ in "ab"]
    assert hdfs.session.put(steps[0], b"first").status_code == 201
    assert thrown(hdfs.session.put(steps[1], CONTENT)) == (403, "FileAlreadyExistsException")
    assert hdfs.read("/race") == b"first"


@pytest.mark.parametrize(
    "ending", [b"Content-Length: 9\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
)
def test_a_body_that_is_cut_off_changes_nothing(hdfs, ending):
    hdfs.create("/cut/old", b"old", overwrite="true")
    for start in "PUT new CREATE", "PUT old CREATE&overwrite=true", "POST old APPEND":
        head = "{} /webhdfs/v1/cut/{}?op={}&data=true HTTP/1.1\r\n".format(*start.split())
        assert b" 400 " in hdfs.raw(f"{head}Host: localhost\r\n".encode() + ending)
    assert (hdfs.names("/cut"), hdfs.read("/cut/old")) == (["old"], b"old")


def test_renaming_and_deleting(hdfs):
    def rename(source, target, **params):
        response = hdfs("PUT", f"/r/{source}", "RENAME", destination=f"/r/{target}", **params)
        return (
            thrown(response)[1]
            if not response.ok
            else response.content and response.json()["boolean"]
        )

    for name in "a", "b", "d/x", "d/*":
        hdfs.create(f"/r/{name}", name.encode())
    hdfs("PUT", "/r/empty", "MKDIRS")
    refused = ("none", "c"), ("a", "b"), ("a", "no/c"), ("a", "b/c"), ("d", "d/in"), ("d", "a")
    assert [rename(*pair) for pair in refused] == [False] * len(refused)
    assert [rename("a", "a"), rename("a", "d"), rename("d/a", "a")] == [True] * 3
    assert rename("a", "b", renameoptions="NONE") == "FileAlreadyExistsException"
    assert rename("none", "c", renameoptions="NONE") == "FileNotFoundException"
    assert rename("a", "empty", renameoptions="OVERWRITE") == "IOException"
    assert rename("empty", "d", renameoptions="OVERWRITE") == "PathIsNotEmptyDirectoryException"
    assert rename("a", "b", renameoptions="OVERWRITE") == b""
    assert rename("d", "empty", renameoptions="OVERWRITE") == b""
    assert rename("b", "../b") == "IllegalArgumentException"
    assert (hdfs.names("/r"), hdfs.read("/r/b")) == (["b", "empty"], b"a")

    assert hdfs("DELETE", "/r/empty/*", "DELETE").json() == {"boolean": True}
    assert hdfs.names("/r/empty") == ["x"]
    assert thrown(hdfs("DELETE", "/r", "DELETE")) == (403, "PathIsNotEmptyDirectoryException")
    answers = [
        hdfs("DELETE", path, "DELETE", recursive="true").json() for path in ("/", "/r", "/r")
    ]
    assert [answer["boolean"] for answer in answers] == [False, True, False]


def test_a_long_listing_comes_in_batches(hdfs, grid):
    names = sorted(f"{number}é" for number in range(BATCH_ENTRIES + 5))
    grid.fs.pipe({f"many/{name}": b"" for name in names})

    def batch(path, **params):
        found = hdfs("GET", path, "LISTSTATUS_BATCH", **params).json()["DirectoryListing"]
        entries = found["partialListing"]["FileStatuses"]["FileStatus"]
        return [each["pathSuffix"] for each in entries], found["remainingEntries"]

    assert batch("/many") == (names[:-5], 5)
    assert batch("/many", startAfter=names[-6]) == (names[-5:], 0)
    assert batch(f"/many/{names[0]}") == ([""], 0)


def test_blocks_name_their_hosts(hdfs, grid):
    (source := hdfs.cluster.folder / "source").write_bytes(CONTENT[::-1])  # shares no chunk
    ada = hdfs.cluster.volunteer("ada", slots=0)
    grid.put(source, "placed", replica=1, master_copy=False, chunk_size=1_000_000)
    until(lambda: not grid.stat("placed").at_master)
    answer = hdfs("GET", "/placed", "GETFILEBLOCKLOCATIONS", offset=0, length=2**63 - 1).json()
    (block,) = answer["BlockLocations"]["BlockLocation"]
    assert (block["offset"], block["length"]) == (0, len(CONTENT))
    assert block["topologyPaths"] == [f"/{ada.name}:0"]
    answer = hdfs("GET", "/placed", "GET_BLOCK_LOCATIONS", offset=1_500_000, length=1).json()
    (block,) = answer["LocatedBlocks"]["locatedBlocks"]
    assert block["startOffset"] <= 1_500_000 < block["startOffset"] + block["block"]["numBytes"]
    assert [each["hostName"] for each in block["locations"]] == [ada.name.removeprefix("ada/")]
    assert hdfs.read("/placed") == CONTENT[::-1]
    ada.kill()


def test_bad_requests(hdfs):
    assert thrown(hdfs("GET", "/", "DELETE")) == (400, "IllegalArgumentException")
    assert thrown(hdfs("GET", "/", "")) == (400, "IllegalArgumentException")
    assert thrown(hdfs("GET", "/", "GETXATTRS")) == (400, "UnsupportedOperationException")
    for path, code in (
        (b"/webhdfs/v1/%ff", 400),
        (b"/webhdfs/v1/a/../b", 400),
        (b"/webhdfs/v11", 404),
    ):
        reply = hdfs.raw(b"GET %s?op=LISTSTATUS HTTP/1.1\r\nHost: localhost\r\n\r\n" % path)
        assert reply.startswith(b"HTTP/1.1 %d " % code)
    assert hdfs.raw(b"hello\r\n\r\n").startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize(
    "header",
    [
        {"Origin": "null"},
        {"Referer": "http://localhost/"},
        {"Sec-Fetch-Mode": "no-cors"},
        {"User-Agent": "Mozilla/5.0"},
        {"Host": "localhost.example.org:9870"},
    ],
)
def test_web_pages_are_refused(hdfs, header):
    assert thrown(hdfs("PUT", "/page", "MKDIRS", headers=header)) == (403, "AccessControlException")
    assert "page" not in hdfs.names("/")


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to be another user")
def test_other_users_are_refused_unless_asked_for(hdfs):
    def as_nobody(port):
        request = "GET /webhdfs/v1/?op=LISTSTATUS HTTP/1.0\r\nHost: localhost\r\n\r\n"
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; cat <&3"
        return subprocess.check_output(["bash", "-c", script], user=65534, cwd="/", env={})

    needs("bash")
    assert b"only the user who started it" in as_nobody(hdfs.port)
    with gateway(hdfs.cluster, "--any-user") as open_to_all:
        assert b"FileStatuses" in as_nobody(open_to_all.port)
        listening = psutil.Process(open_to_all.pid).net_connections()
        assert [each.laddr.ip for each in listening if each.status == "LISTEN"] == ["127.0.0.1"]
