"""moto's EC2 API, and machines that boot what it is given, since moto itself boots nothing."""

import base64
import concurrent.futures
import contextlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from support import machine
from support.cluster import command
from support.loopback import listening, server

ENDPOINT = "http://127.0.0.1:5000"  # the namespace is ours alone
_REGIONS = ("eu-west-1", "us-east-1")
_SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="session")
def cloud_init(tmp_path_factory):
    """Checks user data with Debian's cloud-init, which is unpacked and never installed."""
    for module in "configobj", "jsonpatch", "jsonschema":
        pytest.importorskip(module)
    if not all(map(shutil.which, ("apt-get", "systemd-analyze"))):
        pytest.skip("needs Debian, with systemd-analyze")
    folder = tmp_path_factory.mktemp("cloud-init")
    command(["apt-get", "download", "cloud-init"], cwd=folder)
    command(["dpkg", "-x", *folder.glob("*.deb"), folder])

    def check(user_data):
        (folder / "user-data").write_text(user_data)
        argv = [sys.executable, "-m", "cloudinit.cmd.main", "schema", "--config-file", "user-data"]
        env = {"PYTHONPATH": str(folder / "usr/lib/python3/dist-packages")}
        done = command(argv, cwd=folder, env=env)
        assert b"Valid" in done.stdout, done.errors

    return check


class Cloud:
    def __init__(self, folder, check):
        boto3 = pytest.importorskip("boto3")
        self._folder, self._check = folder, check
        self.clients = {
            region: boto3.Session().client("ec2", region, endpoint_url=ENDPOINT)
            for region in _REGIONS
        }
        self.machines = {}
        self.powered_off = set()

    def keys(self, region=_REGIONS[0]):
        image = self.clients[region].describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        return {
            "region": region,
            "image": image,
            "instance_type": "c5.xlarge",
            "endpoint_url": ENDPOINT,
            "metadata_address": "127.0.0.1:1",
            "scratch": "/var/lib",
            "pip_options": ["--no-index"],
        }

    def instances(self):
        return [
            instance | {"Client": client, "State": instance["State"]["Name"]}
            for client in self.clients.values()
            for reservation in client.describe_instances()["Reservations"]
            for instance in reservation["Instances"]
        ]

    def alive(self):
        return {each["InstanceId"] for each in self.instances() if each["State"] != "terminated"}

    def stranger(self, tags):
        keys = self.keys()
        tagged = [{"Key": key, "Value": value} for key, value in tags.items()]
        made = self.clients[keys["region"]].run_instances(
            ImageId=keys["image"],
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[{"ResourceType": "instance", "Tags": tagged}],
        )
        return made["Instances"][0]["InstanceId"]

    def console(self, name):
        return (self._folder / f"{name}.console").read_text()

    def processes(self, name):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.machines[name].pid).children(recursive=True)
        return []

    def running(self):
        return [name for name, process in self.machines.items() if process.poll() is None]

    @contextlib.contextmanager
    def booting(self):
        version = command([_SYSTEM_PYTHON, "-V"]).stdout.decode()
        if not version.startswith("Python {}.{}.".format(*sys.version_info)):
            pytest.skip(f"without an index, {_SYSTEM_PYTHON} has to be of this minor version")
        over = threading.Event()

        def operate():
            while not over.wait(0.5):
                for instance in self.instances():
                    self._tend(instance)

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            operating = thread.submit(operate)
            try:
                yield self
            finally:
                over.set()
                concurrent.futures.wait([operating])
                for name, process in self.machines.items():
                    process.kill()
                    process.wait()
                    print(f"--- {name}\n{self.console(name)}")
                operating.result()

    def _tend(self, instance):
        name, client = instance["InstanceId"], instance["Client"]

        def attribute(key):
            found = client.describe_instance_attribute(InstanceId=name, Attribute=key)
            return found.get(key[0].upper() + key[1:], {}).get("Value")

        if name not in self.machines:
            if instance["State"] == "running" and (user_data := attribute("userData")):
                self._boot(name, base64.b64decode(user_data).decode())
        elif instance["State"] != "running":
            for first in self.processes(name)[:1] if name in self.running() else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    first.terminate()
        elif self.machines[name].poll() == machine.POWERED_OFF:
            self.powered_off.add(name)
            ends = attribute("instanceInitiatedShutdownBehavior") == "terminate"
            (client.terminate_instances if ends else client.stop_instances)(InstanceIds=[name])

    def _boot(self, name, user_data):
        import yaml

        assert len(user_data.encode()) <= 16 * 1024
        assert "169.254." not in user_data
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in user_data
        self._check(user_data)
        parsed = yaml.safe_load(user_data)
        assert list(parsed) == ["bootcmd"]  # the schema lets a misspelt key through
        argv = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc"]
        argv += ["--kill-child", _SYSTEM_PYTHON, "-I", Path(machine.__file__)]
        with (self._folder / f"{name}.console").open("w") as console:
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=console, stderr=console)
        self.machines[name] = process
        with process.stdin:
            process.stdin.write("\n".join(parsed["bootcmd"]).encode())


@pytest.fixture
def ec2(cloud_init, loopback, tmp_path):
    pytest.importorskip("moto")
    argv = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "5000"]
    with server(argv, tmp_path / "moto.log", lambda: listening(5000)):
        yield Cloud(tmp_path, cloud_init)
