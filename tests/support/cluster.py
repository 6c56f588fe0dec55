"""A real master and real agents, driven through their commands."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from bitdew import Grid
from bitdew.client.api import Api
from bitdew.wire import credentials
from bitdew.wire.api import HostStatus, Invited, InviteRequest, JobStatus
from support import until

BITDEW = [sys.executable, "-m", "master"]
VOLUNTEER = [sys.executable, "-m", "volunteer"]


def command(argv, *, env=None, cwd=None, check=True):
    done = subprocess.run(
        list(map(str, argv)),
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        timeout=150,
    )
    done.errors = done.stderr.decode(errors="replace")
    assert not check or done.returncode == 0, done.errors
    return done


def one_line(done):
    """The complaint of a command that failed as it should: in one line."""
    assert done.returncode != 0
    assert done.errors.count("\n") == 1, done.errors
    return done.errors


def pairs(done):
    return [tuple(json.loads(line)) for line in done.stdout.splitlines()]


class Daemon:
    def __init__(self, argv, home, env, log):
        self.home, self.log = home, log
        self._argv, self._env = list(map(str, argv)), env
        self.start()

    def start(self, env=None):
        self._env |= env or {}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._argv, env=os.environ | self._env, stdin=subprocess.DEVNULL, stderr=log
            )

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                root = psutil.Process(self.process.pid)
                return [root, *root.children(recursive=True)]
        return []

    def signal(self, number):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def said(self):
        return self.log.read_text()

    def stored(self):
        return [path for path in self.home.glob("store/??/**/*") if path.is_file()]


class Cluster:
    def __init__(self, folder: Path):
        self.folder = folder
        self.home = folder / "master"
        self.sandbox = False  # most tests' jobs leave marks in the test's folder
        self._daemons = []

    def _confinement(self):
        return [] if self.sandbox else ["--no-sandbox"]

    def serve(self, *options, slots=1, listen="127.0.0.1:0", program=BITDEW):
        operator = self.home / "operator.json"
        operator.unlink(missing_ok=True)
        argv = [*program, "serve", "--listen", listen, "--slots", slots, *options]
        argv += self._confinement()
        self.master = self.start(argv, self.home, {"BITDEW_HOME": str(self.home)})
        until(lambda: operator.exists() or self.master.process.poll() is not None)
        assert operator.exists(), self.master.said()
        self.login = credentials.load(operator, credentials.Login)
        self.api = Api(self.login.address, self.login.pin, self.login.token)
        return self.master

    def bitdew(self, *arguments, home=None, check=True):
        env = {"BITDEW_HOME": str(home or self.home)}
        return command([*BITDEW, *arguments], env=env, cwd=self.folder, check=check)

    def json(self, *arguments, **options):
        return json.loads(self.bitdew(*arguments, "--json", **options).stdout)

    def invite(self, owner, **options):
        invited = self.api.call("POST", "/invites", Invited, InviteRequest(owner, **options))
        return str(credentials.Invite(invited.address, self.login.pin, invited.secret))

    def join(self, invite, name, *, check=True, prefix=(), env=None):
        env = {"BITDEW_VOLUNTEER_HOME": str(self.folder / name), **(env or {})}
        return command([*prefix, *VOLUNTEER, "join", invite], env=env, check=check)

    def volunteer(
        self,
        owner,
        *options,
        trusted=False,
        program=VOLUNTEER,
        prefix=(),
        env=None,
        always=True,
        slots=1,
    ):
        """Join and start an agent, and wait until it is online. `slots` may be None."""
        name = f"{owner}-{len(self._daemons)}"
        joined = self.join(self.invite(owner, trusted=trusted), name, prefix=prefix, env=env)
        argv = [*prefix, *program, "run", *self._confinement()]
        argv += [*(["--always"] if always else []), *([] if slots is None else ["--slots", slots])]
        argv += options
        home = self.folder / name
        agent = self.start(argv, home, {"BITDEW_VOLUNTEER_HOME": str(home), **(env or {})})
        agent.name = joined.errors.split(" as ")[1].split(". ")[0]
        until(lambda: self.host(agent).state == "online" or agent.process.poll() is not None)
        assert agent.process.poll() is None, agent.said()
        return agent

    def submitter(self, owner):
        """The home of a new submitter."""
        home = self.folder / f"home-{owner}"
        self.bitdew("login", self.invite(owner, submitter=True), home=home)
        return home

    def job_file(self, source, name="job.py"):
        path = self.folder / name
        path.write_text("from bitdew import Job, task\n" + textwrap.dedent(source))
        return path

    def detach(self, *arguments, **options):
        return self.bitdew("submit", *arguments, "--detach", **options).stdout.decode().strip()

    def status(self, job):
        return self.api.call("GET", f"/jobs/{job}", JobStatus)

    def host(self, agent):
        hosts = self.api.call("GET", "/hosts", list[HostStatus])
        return next(host for host in hosts if host.name == agent.name)

    @property
    def grid(self):
        """The operator's Python interface."""
        assert os.environ["BITDEW_HOME"] == str(self.home)
        return Grid()

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
        for daemon in self._daemons:
            print(f"--- {daemon.log.name}\n{daemon.said()}")
        # An exception in a reactor callback is only logged, and would fail no test by itself.
        assert not any("Traceback" in daemon.said() for daemon in self._daemons)

    def start(self, argv, home, env):
        daemon = Daemon(argv, home, env, self.folder / f"{home.name}.log")
        self._daemons.append(daemon)
        return daemon
