"""A job that the volunteers cannot finish in time meets its deadline, through each provider."""

import contextlib
import http.client
import http.server
import subprocess
import threading
import time
from urllib.parse import urlsplit

import pytest

from bitdew.wire.renting import Rentals
from support import until
from support.cluster import pairs
from support.clusters import PLAIN_PYTHON, dask, slurm  # noqa: F401
from support.ec2 import ENDPOINT, cloud_init, ec2  # noqa: F401
from support.loopback import loopback  # noqa: F401
from support.nodes import SHELL_COMMANDS, burst_toml, node_processes

# ruff: noqa: F811

pytestmark = [pytest.mark.full, pytest.mark.timeout(500)]

TASKS, TASK_SECONDS, VOLUNTEERS, DEADLINE = 100, 4, 2, 130
NAPS = f"""
import time

def nap(number):
    time.sleep({TASK_SECONDS})
    yield number % 2, number

job = Job(map=nap, combine=sum)
"""


def serve(cluster, sites, **options):
    usual = {"price_per_hour": 3.6, "slots": 4, "max_nodes": 3, "idle_seconds": 0}
    usual |= {"boot_seconds": 30, "scratch": str(cluster.folder / "scratch")}
    (cluster.folder / "scratch").mkdir(exist_ok=True)
    config = cluster.folder / "burst.toml"
    config.write_text(burst_toml({name: usual | keys for name, keys in sites.items()}, budget=5))
    cluster.serve("--burst", config, slots=0, **options)


def nodes(cluster):
    return cluster.api.call("GET", "/nodes", Rentals).nodes


def meets_the_deadline(cluster, **sites):
    """Returns the sites that were used, once the master has seen every node go."""
    assert TASKS * TASK_SECONDS / VOLUNTEERS > DEADLINE  # even if they checked nothing
    serve(cluster, sites)
    for number in range(VOLUNTEERS):
        cluster.volunteer(f"owner-{number}")
    options = "--range", TASKS, "--chunk-records", 1, "--deadline", DEADLINE
    job = cluster.detach(cluster.job_file(NAPS), *options)
    until(lambda: time.sleep(0.5) or cluster.status(job).state != "running", DEADLINE + 10)
    status = cluster.status(job)
    assert (status.state, status.seconds <= DEADLINE) == ("done", True), status
    expected = [(0, sum(range(0, TASKS, 2))), (1, sum(range(1, TASKS, 2)))]
    assert sorted(pairs(cluster.bitdew("fetch", job))) == expected

    until(lambda: all(node.state == "stopped" for node in nodes(cluster)))
    report = cluster.json("nodes")
    print(f"{status.seconds:.0f} s of {DEADLINE}: {report}")
    assert 0 < report["spent"] <= 5
    assert not node_processes(cluster.folder / "scratch")
    until(lambda: not list((cluster.folder / "scratch").iterdir()))
    assert sum(host["state"] == "online" for host in cluster.json("hosts")) == VOLUNTEERS
    return {node["site"] for node in report["nodes"]}


def test_through_local(loopback, cluster):
    meets_the_deadline(cluster, lab={"provider": "local"})


def test_through_commands(loopback, cluster, monkeypatch):
    monkeypatch.setenv("NODES", str(cluster.folder))
    keys = SHELL_COMMANDS | PLAIN_PYTHON | {"stop_seconds": 20, "billing_step_seconds": 1}
    meets_the_deadline(cluster, lab={"provider": "command", **keys})


def test_through_slurm(slurm, cluster):
    meets_the_deadline(cluster, lab={"provider": "slurm", **slurm})
    assert not subprocess.check_output(["squeue", "--noheader"])


def test_through_dask(dask, cluster):
    from distributed import Client

    meets_the_deadline(cluster, lab={"provider": "dask", **dask})
    with Client(dask["scheduler"]) as client:
        assert not client.list_datasets()
        until(lambda: not any(client.processing().values()))


def test_through_spot_and_on_demand_instances_in_two_regions(ec2, cluster):
    stranger = ec2.stranger({"Name": "web"})
    spot = {"provider": "ec2", "spot": True, "price_per_hour": 1, "slots": 1, "max_nodes": 1}
    on_demand = {"provider": "ec2", "price_per_hour": 7.2}
    with ec2.booting():
        used = meets_the_deadline(
            cluster, spot=spot | ec2.keys("eu-west-1"), steady=on_demand | ec2.keys("us-east-1")
        )
        until(lambda: not ec2.running())
    assert used == {"spot", "steady"}
    assert ec2.alive() == {stranger}


@contextlib.contextmanager
def launches_unanswered():
    """An endpoint that passes everything on to moto, and keeps back the reply to a launch."""
    over = threading.Event()

    class Forwarder(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            with contextlib.closing(http.client.HTTPConnection(urlsplit(ENDPOINT).netloc)) as moto:
                moto.request("POST", self.path, body, dict(self.headers))
                reply = moto.getresponse()
                content = reply.read()
            if b"Action=RunInstances" in body:
                over.wait()
                return
            self.send_response(reply.status)
            self.end_headers()
            self.wfile.write(content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            over.set()
            server.shutdown()


def test_a_master_that_dies_in_a_launch_finds_and_stops_its_instance_and_no_other(ec2, cluster):
    """No machine boots here, so only the master can end the instance."""
    with launches_unanswered() as endpoint:
        keys = {"provider": "ec2", **ec2.keys(), "endpoint_url": endpoint}
        serve(cluster, {"aws": keys | {"min_nodes": 1, "max_nodes": 1}})
        (ours,) = until(ec2.alive)
        (node,) = nodes(cluster)
        assert node.state == "starting"
        cluster.master.kill()
        alike = {"bitdew-grid": "another", "bitdew-site": "aws", "bitdew-node": node.name}
        strangers = {ec2.stranger({"Name": "web"}), ec2.stranger(alike)}
        assert ec2.alive() == {ours, *strangers}

        serve(cluster, {"aws": keys}, listen=str(cluster.login.address))
        until(lambda: [node.state for node in nodes(cluster)] == ["stopped"])
    assert {each["InstanceId"]: each["State"] for each in ec2.instances()} == {
        ours: "terminated",
        **dict.fromkeys(strangers, "running"),
    }
    assert cluster.json("nodes")["spent"] >= 0.06  # the minimum of a minute
