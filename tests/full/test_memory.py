"""No process passes 500 MB, however large or skewed the job."""

import contextlib
import re
import subprocess
import zlib
from pathlib import Path

import numpy
import psutil
import pytest

from support.cluster import BITDEW

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

LIMIT_MB = 500
LINES = 20_000_000  # of 100 bytes


def peak_megabytes(cluster, *arguments):
    """Runs a job, and returns the kernel's high-water mark of its largest process."""
    client = subprocess.Popen([*BITDEW, "run", *map(str, arguments)], cwd=cluster.folder)
    peak = 0
    while client.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, subprocess.TimeoutExpired):
            root = psutil.Process(client.pid)
            for process in root, *root.children(recursive=True):
                marks = re.findall(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peak = max([peak, *map(int, marks)])
            client.wait(0.05)
    assert client.returncode == 0
    print(f"peak: {peak * 1.024 / 1000:.0f} MB")
    return peak * 1.024 / 1000


@pytest.fixture(scope="module")
def big_file(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("big") / "lines.txt", numpy.random.default_rng(1)
    with path.open("wb") as file:
        for _ in range(100):
            block = rng.integers(ord("a"), ord("z") + 1, (LINES // 100, 100), numpy.uint8)
            block[:, -1] = ord("\n")
            file.write(block.tobytes())
    yield path
    path.unlink()


@pytest.mark.parametrize("grid_options", [["--slots", 2], ["--volunteers", 2]], ids=str)
def test_a_sort_of_two_gigabytes(cluster, big_file, grid_options):
    job = cluster.job_file('job = Job(lambda line: [(line, None)], read="byte_lines", sort=True)')
    options = ["-o", "out", "--format", "tsv", *grid_options]
    assert peak_megabytes(cluster, job, big_file, *options) < LIMIT_MB
    previous, checksum = b"", 0
    for part in sorted(cluster.folder.glob("out/part-*")):
        with part.open("rb") as file:
            for line in file:
                assert previous <= line
                previous, checksum = line, checksum + zlib.crc32(line)
        part.unlink()
    with big_file.open("rb") as file:
        assert checksum == sum(map(zlib.crc32, file))


def test_one_key_holds_half_of_the_values(cluster, big_file):
    job = cluster.job_file("""
        job = Job(
            lambda line: [("hot" if line[0] < "n" else line[:2], line)],
            reduce=lambda key, values: [(key, sum(map(len, values)) // 99)],
        )
    """)
    assert peak_megabytes(cluster, job, big_file, "-o", "out", "--format", "tsv") < LIMIT_MB
    rows = [
        row for part in cluster.folder.glob("out/part-*") for row in part.read_text().splitlines()
    ]
    counts = {key: int(count) for key, count in map(str.split, rows)}
    assert sum(counts.values()) == LINES and counts["hot"] == pytest.approx(LINES / 2, rel=0.01)


def test_one_record_emits_two_gigabytes(cluster):
    job = cluster.job_file("""
        job = Job(
            lambda n: ((i % 3, bytes([i % 256]) * 1_000_000) for i in range(2000)),
            reduce=lambda key, values: [(key, sum(1 for _ in values))],
            sort=True,
            partitions=1,
        )
    """)
    assert peak_megabytes(cluster, job, "--range", 1, "-o", "out") < LIMIT_MB
    assert (cluster.folder / "out/part-00000").read_text() == "[0, 667]\n[1, 667]\n[2, 666]\n"
