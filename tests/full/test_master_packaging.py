"""The master's Dockerfile and its service unit, on a throw-away Debian.

No container engine runs here. The Dockerfile's steps are carried out in a chroot, which like a
container's default seccomp profile allows no user namespace.
"""

import json
import os
import shlex
import shutil
import ssl
import subprocess
from collections import Counter

import pytest

from support import EXAMPLES, ROOT, until
from support.building import PROXIES
from support.cluster import Daemon, command, pairs
from support.debian import Machine, base
from support.lab import Lab

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

FOLDER = ROOT / "packaging" / "master"
WORDS = Counter((ROOT / "README.md").read_text().split())
SUBMIT = "submit /srv/wordcount.py /srv/README.md"
PRYING = """
import socket
from bitdew import Job

def pry(_):
    for name, attempt in [
        ("key", lambda: open("/var/lib/bitdew/operator.json")),
        ("network", lambda: socket.create_connection(("127.0.0.1", 7420))),
    ]:
        try:
            attempt().close()
            yield name, "reached"
        except OSError:
            yield name, "refused"

job = Job(pry)
"""
CONFINED = {"key": "refused", "network": "refused"}


class Image:
    def __init__(self, root):
        self.root, self.env, self.settings = root, {"PATH": "/usr/sbin:/usr/bin"}, {"USER": "0"}
        command(["cp", "-a", base(), root])
        self._build_step("dpkg --purge bubblewrap")
        # A build reaches its packages as this machine does.
        shutil.copy("/etc/resolv.conf", root / "etc")
        shutil.copy("/etc/hosts", root / "etc")
        shutil.copy(ssl.get_default_verify_paths().cafile, root / "trusted.pem")
        for line in (FOLDER / "Dockerfile").read_text().replace("\\\n", "").splitlines():
            if line and not line.startswith("#"):
                self._follow(*line.split(maxsplit=1))

    def _follow(self, instruction, rest):
        if instruction == "RUN":
            self._build_step(rest)
        elif instruction == "COPY":
            *sources, target = rest.split()
            self.root.joinpath(target[1:]).mkdir(parents=True, exist_ok=True)
            for source in map(ROOT.joinpath, sources):
                contents = f"{source}/." if source.is_dir() else source
                command(["cp", "-r", contents, self.root / target[1:]])
        elif instruction in ("ARG", "ENV"):
            self.env |= dict(word.split("=", 1) for word in shlex.split(rest))
        else:
            known = "FROM", "USER", "VOLUME", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT", "CMD"
            assert instruction in known
            self.settings[instruction] = rest

    def _build_step(self, script):
        trust = dict.fromkeys(["PIP_CERT", "SSL_CERT_FILE"], "/trusted.pem")
        subprocess.run(self.argv("sh", "-c", script, **PROXIES, **trust), check=True)

    def argv(self, *argv, **env):
        mounted = 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec "$@"'
        user = f"--userspec={self.settings['USER']}"
        variables = [f"{name}={value}" for name, value in (self.env | env).items()]
        inside = ["chroot", user, self.root, "env", "-i", *variables, *argv]
        return ["unshare", "--mount", "sh", "-ec", mounted, self.root, *inside]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    built = Image(tmp_path_factory.mktemp("image") / "root")
    for path in EXAMPLES / "wordcount.py", ROOT / "README.md":
        shutil.copy(path, built.root / "srv")
    (built.root / "srv" / "pry.py").write_text(PRYING)
    yield built
    shutil.rmtree(built.root)


@pytest.fixture(autouse=True)
def loopback_only(image):
    with Lab() as lab, lab.isolated("master").entered():
        yield


def test_the_dockerfile_gives_a_master_whose_slots_are_confined(image, tmp_path):
    def bitdew(arguments):
        return command(image.argv("bitdew", *arguments.split()))

    start = [word for name in ("ENTRYPOINT", "CMD") for word in json.loads(image.settings[name])]
    home = image.root / image.settings["VOLUME"][1:]
    master = Daemon(image.argv(*start), home, {}, tmp_path / "master.log")
    try:
        until(lambda: (home / "operator.json").exists() or master.process.poll() is not None)
        assert f":{image.settings['EXPOSE']}," in until(master.said)
        assert dict(pairs(bitdew(SUBMIT))) == WORDS
        assert dict(pairs(bitdew("submit /srv/pry.py --range 1"))) == CONFINED
        check = image.argv(*json.loads(image.settings["HEALTHCHECK"].partition("CMD")[2]))
        assert command(check).stdout == b"ok\n"
        master.process.terminate()
        assert master.process.wait() == 0
        assert command(check, check=False).returncode == 1
        assert (home / "operator.json").stat().st_uid != os.getuid()
    finally:
        master.kill()
        print(master.said())
        for path in home.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_the_unit_runs_a_master_that_survives_a_crash(image, tmp_path):
    """The image has what docs/packaging.md asks for: the user, and /opt/bitdew."""
    operator = "runuser -u bitdew -- env BITDEW_HOME=/var/lib/bitdew /opt/bitdew/bin/bitdew"
    with Machine(tmp_path, image.root) as machine:
        shutil.copy(base() / "usr/bin/bwrap", machine.path("/usr/bin"))
        shutil.copy(FOLDER / "bitdew.service", machine.path("/etc/systemd/system"))
        machine.path("/etc/default/bitdew").write_text("OPTIONS=--slots 2\n")
        assert machine.run("systemd-analyze verify bitdew.service").errors == ""
        machine.run("systemctl enable --now bitdew")
        until(machine.path("/var/lib/bitdew/operator.json").exists)
        assert dict(pairs(machine.run(f"{operator} submit /srv/pry.py --range 1"))) == CONFINED
        assert "bwrap" in machine.says("systemctl status bitdew")

        machine.run("systemctl kill --kill-whom=main --signal=KILL bitdew")
        until(lambda: machine.says("systemctl show bitdew -P NRestarts") == "1")
        until(lambda: machine.run(f"{operator} hosts", check=False).returncode == 0)
        assert dict(pairs(machine.run(f"{operator} {SUBMIT}"))) == WORDS
        (own,) = json.loads(machine.says(f"{operator} hosts --json"))
        assert own["slots"] == 2
        machine.run("systemctl stop bitdew")
        assert machine.says("systemctl show bitdew -P Result") == "success"
