"""An S3 server, and the test that uses it, in a namespace with nothing but loopback.

A test module gets the fixture with `from support.s3 import s3  # noqa: F401`.
"""

import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import dataclass

import pytest

from support import until
from support.lab import Lab, Node

_PORT = 9000  # the namespace is ours alone
SECRET = "dummy-secret-key"


@dataclass
class S3:
    node: Node
    endpoint: str
    client: object
    bucket: str = "bucket"

    def put(self, key, content, *, public=False, **options):
        """The s3:// URL of a new object."""
        acl = "public-read" if public else "private"
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content, ACL=acl, **options)
        return f"s3://{self.bucket}/{key}"


def _listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", _PORT)) == 0


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """The test's thread is inside the namespace, so the processes that it starts are too."""
    boto3 = pytest.importorskip("boto3")
    pytest.importorskip("moto")
    endpoint = f"http://127.0.0.1:{_PORT}"
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_CONFIG_FILE": tmp_path / "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "no-aws-credentials",
        "BOTO_CONFIG": tmp_path / "no-boto-config",
    }.items():
        monkeypatch.setenv(name, str(value))

    with Lab() as lab, lab.isolated("s3").entered() as node, contextlib.ExitStack() as stack:
        log = tmp_path / "s3.log"
        argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(_PORT)]
        with log.open("wb") as output:
            server = stack.enter_context(subprocess.Popen(argv, stdout=output, stderr=output))
        stack.callback(server.kill)
        until(lambda: _listening() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        client = stack.enter_context(contextlib.closing(boto3.Session().client("s3")))
        service = S3(node, endpoint, client)
        client.create_bucket(Bucket=service.bucket)
        yield service
