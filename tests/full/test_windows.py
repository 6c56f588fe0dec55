"""The self-contained build for Windows, under Wine, beside a Linux master and a Linux volunteer.

The master has no slot of its own. So a job that is voted on finishes only if the two volunteers
sign the same digest for every one of its tasks.
"""

import csv
import hashlib
import json
import os
import platform
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import EXAMPLES, ROOT, until
from support.building import build, needs
from support.cluster import Cluster, command, pairs
from support.lab import Lab
from volunteer.service import windows

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

# Under Wine, Python takes nothing but pipes for its standard streams.
WINE = ["bash", "-o", "pipefail", "-c", ': | wine "$@" 2>&1 | cat >&2', "-"]


def in_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder, bundle, node):
        self.bundle, self.node = bundle, node
        self.env = {
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "LC_ALL": "C.UTF-8",
            "DISPLAY": "",
        }
        (folder / "prefix").mkdir()

    def quietly(self, *argv):
        nowhere = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.run([*self.node.prefix, *argv], env=os.environ | self.env, check=True, **nowhere)

    def environment(self, home):
        return self.env | {"BITDEW_VOLUNTEER_HOME": in_windows(home)}

    def argv(self, *arguments):
        launcher = in_windows(self.bundle / "bitdew-volunteer.cmd")
        return [*self.node.prefix, *WINE, "cmd", "/c", launcher, *arguments]

    def volunteer(self, home, *arguments, check=True):
        return command(self.argv(*arguments), env=self.environment(home), check=check)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    needs("wine")
    if platform.machine() != "x86_64":
        pytest.skip("Wine needs x86-64")
    folder = tmp_path_factory.mktemp("wine")
    # Wine 8 lacks calls that newer versions of Python and of these libraries make.
    (folder / "old.txt").write_text("blake3==0.4.1\ncryptography==42.0.8\npyopenssl==24.3.0\n")
    options = ["archive", "--platform", "win-64", "--python", "3.11"]
    shutil.unpack_archive(build(folder, *options, UV_OVERRIDE=str(folder / "old.txt")), folder)
    with Lab() as lab:
        started = Wine(folder, folder / "bitdew-volunteer", lab.isolated("wine"))
        # Wine's own services would hold on to the pipes of whichever command started them.
        started.quietly("wineserver", "--persistent")
        try:
            started.quietly("wine", "winecfg", "-v", "win10")
            yield started
        finally:
            started.quietly("wineserver", "--kill")
            started.quietly("wineserver", "--wait")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def mixed(wine, tmp_path_factory):
    """A grid of one Linux and one Windows volunteer."""
    cluster = Cluster(tmp_path_factory.mktemp("mixed"))
    with wine.node.entered():
        try:
            cluster.serve(slots=0)
            cluster.volunteer("linus")
            home = cluster.folder / "Wendy's 100% déjà vu"
            wine.volunteer(home, "join", cluster.invite("wendy"))
            argv = wine.argv("run", "--slots", "1", "--always", "--no-sandbox")
            agent = cluster.start(argv, home, wine.environment(home))
            until(lambda: agent.said() or agent.process.poll() is not None, 300)
            until(lambda: online(cluster) == 2 or agent.process.poll() is not None)
            assert agent.process.poll() is None, agent.said()
            yield cluster
        finally:
            cluster.close()


def online(cluster):
    return sum(host["state"] == "online" for host in cluster.json("hosts"))


def finished(cluster, *arguments):
    job = cluster.detach(*arguments)
    until(lambda: (status := cluster.status(job)).state != "running" or status.disputes, 120)
    status = cluster.status(job)
    assert (status.state, status.disputes) == ("done", 0), status
    return status, pairs(cluster.bitdew("fetch", job))


def agreed(cluster, *arguments):
    status, output = finished(cluster, *arguments)
    assert status.runs >= 2 * status.tasks
    return output


def test_both_count_words_alike(mixed):
    text = (ROOT / "README.md").read_text() + "Žluťoučký\r\nkůň\r日本語 \x1a past-the-end\n"
    (mixed.folder / "text.txt").write_bytes(b"\xef\xbb\xbf" + text.encode())
    output = agreed(mixed, EXAMPLES / "wordcount.py", "text.txt", "--chunk-size", 1000)
    assert dict(output) == Counter(text.split())


def test_both_sort_a_table_alike(mixed):
    rows = [(f"Zoë {n * 7919 % 500}", f'line\r\n"{n}"\nend') for n in range(500)]
    with (mixed.folder / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("name", "note"), *rows])
    job = mixed.job_file(
        """job = Job(lambda row: [(row["name"], row["note"])], read="csv", sort=True)"""
    )
    assert agreed(mixed, job, "table.csv", "--chunk-records", 100) == sorted(rows)


def test_both_read_files_and_side_files_alike(mixed):
    contents = {f"in/é {n}/part.bin": random.Random(n).randbytes(50_000) for n in range(4)}
    for name, content in (contents | {"side/deep/salt.txt": "sél\n".encode()}).items():
        (mixed.folder / name).parent.mkdir(parents=True)
        (mixed.folder / name).write_bytes(content)
    (mixed.folder / "salting.py").write_text("def salt(): return open('side/deep/salt.txt').read()")
    job = mixed.job_file("""
        import hashlib, salting

        def fingerprint(path):
            salted = path.read_bytes() + salting.salt().encode()
            yield task.source, [path.name, hashlib.sha256(salted).hexdigest()]

        job = Job(fingerprint, read="files")
    """)
    assert dict(agreed(mixed, job, "in", "--file", "side")) == {
        name: ["part.bin", hashlib.sha256(content + "sél\n".encode()).hexdigest()]
        for name, content in contents.items()
    }


def test_both_encode_floats_and_sets_alike(mixed):
    job = mixed.job_file("""
        import math

        def numbers(n):
            yield "sum", math.sqrt(n) / 7
            yield n % 3 + 0.5, 2.0**-n

        def report(key, values):
            yield key, [sum(values), {f"word {n}" for n in range(20)}, 2**70, -0.0]

        job = Job(numbers, reduce=report)
    """)
    output = dict(agreed(mixed, job, "--range", 1000, "--chunk-records", 200))
    assert output["sum"][0] == pytest.approx(sum(n**0.5 / 7 for n in range(1000)))
    assert len(output) == 4


def test_a_shuffle_goes_both_ways_between_them(mixed):
    job = mixed.job_file("""
        import hashlib, random, sys, time

        def blocks(n):
            time.sleep(0.5)  # or the quicker host could do the whole job alone
            for key in range(32):
                yield key, [sys.platform, random.Random(n + key).randbytes(100_000)]

        def fingerprint(key, values):
            origins, found = zip(*values)
            routes = [f"{origin} to {sys.platform}" for origin in origins]
            yield key, [hashlib.sha256(b"".join(found)).hexdigest(), routes]

        job = Job(blocks, reduce=fingerprint, partitions=8)
    """)
    status, output = finished(mixed, job, "--range", 16, "--certify", "off")
    for key, (digest, _) in output:
        blocks = b"".join(random.Random(n + key).randbytes(100_000) for n in range(16))
        assert digest == hashlib.sha256(blocks).hexdigest()
    assert len(output) == 32
    routes = {route for _, (_, routes) in output for route in routes}
    assert {"linux to win32", "win32 to linux"} <= routes
    assert status.relayed_bytes == 0


def test_install_and_uninstall(mixed, wine):
    """Wine's schtasks takes a task but never starts one, so the test does that."""
    home = mixed.folder / "Walter's %TEMP% $(x)"
    (tasks,) = Path(wine.env["WINEPREFIX"]).glob("drive_c/windows/system32/[Tt]asks")
    argv = wine.argv("install", mixed.invite("walter"), "--no-sandbox", "--slots", "0")
    installing = mixed.start(argv, mixed.folder / "installing", wine.environment(home))
    until(lambda: list(tasks.iterdir()) or installing.process.poll() is not None)
    assert installing.process.poll() is None, installing.said()

    pythonw = wine.bundle / "python" / "pythonw.exe"
    task = ElementTree.fromstring(windows.task("walter", in_windows(pythonw), in_windows(home)))
    started = [*WINE, pythonw, *task.findtext(".//{*}Arguments").split()]
    keeper = mixed.start(started, mixed.folder / "keeper", wine.env)
    assert installing.process.wait() == 0, installing.said()
    assert online(mixed) == 3
    wine.volunteer(home, "pause")
    assert json.loads(wine.volunteer(home, "status", "--json").errors)["state"] == "paused"
    assert "Traceback" not in (home / "agent.log").read_text()

    wine.volunteer(home, "uninstall")
    keeper.process.wait()
    assert (online(mixed), list(tasks.iterdir()), home.exists()) == (2, [], False)


def test_tasks_on_windows_inherit_no_variables(mixed):
    job = mixed.job_file(
        "import os\njob = Job(lambda n: [(n, os.environ.get('BITDEW_VOLUNTEER_HOME'))])"
    )
    assert agreed(mixed, job, "--range", 1) == [(0, None)]


def test_a_crash_on_either_is_reported(mixed):
    job = mixed.job_file("import os\njob = Job(lambda n: os._exit(3))")
    done = mixed.bitdew("submit", job, "--range", 1, check=False)
    assert "exited with 3" in done.errors


def test_a_difference_between_them_would_be_seen(mixed):
    source = mixed.job_file("import sys\njob = Job(lambda n: [(n, sys.platform)])")
    job = mixed.detach(source, "--range", 1)
    until(lambda: mixed.status(job).disputes)
    assert mixed.status(job).state != "done"
    mixed.bitdew("cancel", job)
