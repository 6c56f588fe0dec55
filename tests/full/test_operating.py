"""Real Prometheus, real NATs and a really full disk, in namespaces."""

import json
import os
import subprocess
import urllib.request
from urllib.parse import urlencode

import pytest

from bitdew import Job
from support import ROOT, until
from support.cluster import VOLUNTEER, command
from support.lab import Lab
from support.loopback import listening, loopback, server  # noqa: F401 - a fixture
from support.monitoring import findings, https

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

RULES = ROOT / "packaging" / "master" / "alerts.yml"


def prometheus(path, **query):
    url = f"http://127.0.0.1:9090/api/v1/{path}?{urlencode(query)}"
    try:
        with urllib.request.urlopen(url) as response:
            return json.load(response)["data"]
    except OSError:  # it is still starting
        return {}


def value(expression):
    found = prometheus("query", query=expression).get("result")
    return float(found[0]["value"][1]) if found else None


def test_a_stock_prometheus_scrapes_with_the_printed_configuration(loopback, cluster):  # noqa: F811
    cluster.serve()
    folder = cluster.folder / "it's: #1"
    printed = cluster.bitdew("scraper", folder).stdout.decode()
    config = cluster.folder / "prometheus.yml"
    config.write_text(f"global: {{scrape_interval: 1s}}\nrule_files: [{RULES}]\n{printed}")
    command(["promtool", "check", "config", config])
    exposed = https(cluster, "/metrics", (folder / "bitdew.token").read_text())[1]
    subprocess.run(["promtool", "check", "metrics"], input=exposed.encode(), check=True)

    argv = ["prometheus", f"--config.file={config}", "--web.listen-address=127.0.0.1:9090"]
    argv.append(f"--storage.tsdb.path={cluster.folder / 'series'}")
    with server(argv, cluster.folder / "prometheus.log", lambda: listening(9090)):
        cluster.grid.run(Job(lambda n: [(n, n)]), range(3))
        until(lambda: value('bitdew_jobs_ended_total{state="done"}') == 1)
        assert value('bitdew_hosts{state="online"}') == value("up") == 1
        (group,) = prometheus("rules")["groups"]
        for rule in group["rules"]:
            names = [w for w in rule["query"].replace("(", " ").split() if w.startswith("bitdew_")]
            assert all(value(name.split("[")[0]) is not None for name in names), rule

        # The same port with another key: the token must not be sent there.
        address = cluster.login.address
        cluster.master.kill()
        (cluster.home / "secrets.json").unlink()
        cluster.serve(slots=0, listen=address)
        until(lambda: "x509" in prometheus("targets")["activeTargets"][0]["lastError"])


def test_a_disk_that_fills_fails_the_health_check_until_there_is_room(loopback, cluster):  # noqa: F811
    cluster.home.mkdir()
    mounted = 'mount -t tmpfs -o size=40m none "$0"; exec sleep infinity'
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", mounted, cluster.home]) as holder:
        try:
            cluster.home = cluster.folder / "small"
            cluster.home.symlink_to(f"/proc/{holder.pid}/root{cluster.folder}/master")
            until(lambda: os.statvfs(cluster.home).f_blocks * 4096 == 40 << 20)
            _fill_and_free(cluster, holder.pid)
        finally:
            holder.kill()


def _fill_and_free(cluster, pid):
    inside = ["nsenter", f"--mount=/proc/{pid}/ns/mnt", "env"]
    inside += [f"BITDEW_HOME={cluster.folder / 'master'}", *VOLUNTEER[:2], "master"]
    cluster.serve(slots=0, program=inside)
    curl = ["curl", "--fail", "--insecure", "--silent", f"https://{cluster.login.address}/health"]
    command(curl)
    room = os.statvfs(cluster.home).f_bavail * 4096
    (cluster.home / "filler").write_bytes(bytes(room - 1_000_000))
    until(
        lambda: https(cluster, "/health") == (503, "catalog ok\nstore ok\ndisk failing\nfiles ok\n")
    )
    assert command(curl, check=False).returncode == 22
    (cluster.home / "rest").write_bytes(bytes(os.statvfs(cluster.home).f_bavail * 4096))
    until(lambda: https(cluster, "/health")[1].startswith("catalog failing\nstore failing"))
    found = findings(command([*inside, "doctor", "--json"], check=False))
    assert found["disk"]["verdict"] == found["health"]["verdict"] == "fail"
    (cluster.home / "filler").unlink()
    until(lambda: https(cluster, "/health")[0] == 200)


def test_the_doctor_tells_the_kinds_of_nat_apart(cluster):
    def nat(name, node):
        cluster.join(cluster.invite(name), name, prefix=node.prefix)
        env = {"BITDEW_VOLUNTEER_HOME": str(cluster.folder / name)}
        found = findings(command([*node.prefix, *VOLUNTEER, "doctor", "--json"], env=env))["nat"]
        return found["verdict"], found["found"].split(":")[0]

    with Lab() as lab, lab.public("master").entered() as master:
        cluster.serve(slots=0, listen=f"{master.ip}:7420")
        assert nat("public", lab.public("public")) == ("ok", "none")
        for kind, verdict, words in [
            ("ordinary", "ok", "ordinary"),
            ("remapping", "ok", "ordinary"),
            ("symmetric", "warn", "symmetric"),
        ]:
            home = lab.home(kind, kind)
            assert nat(kind, home.host("pc")) == (verdict, f"{words}, at {home.ip}")
        master.open_only(7420)
        assert nat("walled", home.host("pc")) == ("warn", f"probably symmetric, at {home.ip}")
        found = findings(cluster.bitdew("doctor", "--json"))
        assert found["advertised"]["verdict"] == "ok"
