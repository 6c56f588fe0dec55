"""A WebHDFS gateway in front of a real master."""

import contextlib
import os
import subprocess
from urllib.parse import urlsplit

from support.cluster import BITDEW


@contextlib.contextmanager
def gateway(cluster, *options):
    """The process, with its `url` and `port`."""
    argv, log = [*BITDEW, "webhdfs", "--port", "0", *options], cluster.folder / "gateway.log"
    env = os.environ | {"BITDEW_HOME": str(cluster.home)}
    with (
        log.open("ab") as errors,
        subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            process.url = process.stdout.readline().decode().strip().rstrip("/")
            assert process.url, log.read_text()
            process.port = urlsplit(process.url).port
            yield process
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()
