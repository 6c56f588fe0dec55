"""A network with nothing but loopback, and dummy credentials, for trials with outside systems."""

import contextlib
import os
import socket
import subprocess

import pytest

from support import until
from support.lab import Lab


@pytest.fixture
def loopback(tmp_path, monkeypatch):
    """The test's thread is inside, so the threads and processes that it starts are too.

    Ask for it before any fixture that opens a socket.
    """
    for name in [name for name in os.environ if name.startswith(("AWS_", "SLURM_", "DASK_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "no-aws-config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "no-aws-credentials",
        "BOTO_CONFIG": tmp_path / "no-boto-config",
    }.items():
        monkeypatch.setenv(name, str(value))
    with Lab() as lab, lab.isolated("loopback").entered() as node:
        yield node


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(argv, log, ready, env=None):
    """Runs in a PID namespace, so that nothing that it starts can outlive it."""
    confined = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", *map(str, argv)]
    with (
        log.open("wb") as output,
        subprocess.Popen(confined, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            until(lambda: process.poll() is not None or ready(), 150)
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.kill()
