"""Data by s3:// URL, from the submitter's read to a volunteer's range."""

# ruff: noqa: F811 - the fixture is imported

import gzip
import socket
from ipaddress import ip_network
from random import Random
from urllib.parse import parse_qs, urlsplit

import pytest

from bitdew.client.remote import open_url
from bitdew.errors import BitdewError
from bitdew.wire.origins import OriginError, SourcePolicy, fetch_range
from support.s3 import SECRET, s3  # noqa: F401
from support.servers import Fault, http_server

pytestmark = pytest.mark.full

DATA = Random(0).randbytes(1_000_000)


def fetched(url, path):
    fetch_range(url, 1000, 500_000, path, SourcePolicy((ip_network("127.0.0.1/32"),), ()))
    return path.read_bytes()


def complaint(url):
    with pytest.raises(BitdewError) as raised, open_url(url) as remote:
        remote.read(2 * len(DATA))
    return str(raised.value).removeprefix(f"cannot read {url}: ")


def test_a_private_object_is_shared_by_a_presigned_url(s3, tmp_path):
    assert "eth0" not in dict(socket.if_nameindex()).values()
    with open_url(s3.put("in/a b+é?%20#.bin", DATA)) as remote:
        assert (remote.name, remote.size, remote.protocol) == ("a b+é?%20#.bin", len(DATA), "s3")
        assert [remote.read(600_000) for _ in range(3)] == [DATA[:600_000], DATA[600_000:], b""]
        link = remote.shareable()
    assert parse_qs(urlsplit(link).query)["X-Amz-Expires"] == ["604800"]
    assert SECRET not in link
    assert fetched(link, tmp_path / "part") == DATA[1000:501_000]
    with pytest.raises(OriginError, match="403"):
        fetched(link.partition("?")[0], tmp_path / "other")


def test_a_url_is_signed_for_the_region_of_its_bucket(s3):
    s3.bucket, place = "far", {"LocationConstraint": "eu-west-3"}
    s3.client.create_bucket(Bucket=s3.bucket, CreateBucketConfiguration=place)
    with open_url(s3.put("empty", b"")) as remote:
        assert (remote.size, remote.read(1)) == (0, b"")
        assert "%2Feu-west-3%2F" in remote.shareable()


def test_a_public_object_is_shared_by_its_plain_url(s3, tmp_path, monkeypatch):
    public, private = s3.put("public", DATA, public=True), s3.put("private", DATA)
    with open_url(public) as remote:
        assert remote.shareable() == f"{s3.endpoint}/bucket/public"

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with open_url(public) as remote:
        assert remote.read(len(DATA)) == DATA
        assert fetched(remote.shareable(), tmp_path / "part") == DATA[1000:501_000]
    assert complaint(private) in ("S3 answered 403", "S3 answered AccessDenied")


def test_an_encoding_is_not_undone(s3):
    packed = gzip.compress(b"word " * 1000)
    with open_url(s3.put("words.gz", packed, ContentEncoding="gzip")) as remote:
        assert remote.read(10_000) == packed


def test_failures_are_explained(s3, tmp_path, monkeypatch):
    assert complaint("s3://bucket/missing") == "S3 answered NoSuchKey"
    assert complaint("s3://missing/key") == "S3 answered NoSuchBucket"
    assert complaint("s3://a b/key") == "that is not the name of a bucket"

    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket" / "key").write_bytes(DATA)
    with http_server(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.faults.append(Fault(cut=1000))
        assert complaint("s3://bucket/key") == "the download was cut off"
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert complaint("s3://bucket/key") == "Connection refused"
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert "(nobody) could not be found" in complaint("s3://bucket/key")
