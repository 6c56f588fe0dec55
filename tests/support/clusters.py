"""A real Slurm and a real Dask cluster. Each fixture gives the keys of a site on it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest

from support.loopback import listening, server

PLAIN_PYTHON = {"python": sys._base_executable, "pip_options": ["--no-index"]}

_SLURM_CONF = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=5
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=64
PartitionName=main Nodes=n1 Default=YES MaxTime=1-0 State=UP
PartitionName=brief Nodes=n1 MaxTime=10 State=UP
PartitionName=closed Nodes=n1 State=INACTIVE
"""
_SLURM_START = """
munged -F --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munge.pid \\
    --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D -c &
slurmd -D -N n1 &
wait
"""


@pytest.fixture
def slurm(loopback, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    # Slurm resolves addresses with AI_ADDRCONFIG, for which 127.0.0.1 does not count.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    folder = tmp_path / "slurm"
    for name in "state", "spool":
        (folder / name).mkdir(parents=True)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder, host=host))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

    def idle():
        up = listening(6817) and listening(6818)
        return up and b"idle\n" in subprocess.run(["sinfo", "-ho%t"], capture_output=True).stdout

    with server(["env", "-C", folder, "sh", "-c", _SLURM_START], folder / "log", idle):
        yield PLAIN_PYTHON | {"stop_seconds": 40}


@pytest.fixture
def dask(loopback, tmp_path):
    """Two workers of four threads."""
    pytest.importorskip("distributed")
    address, log = "tcp://127.0.0.1:8786", tmp_path / "dask-workers.log"
    command = ["env", "-C", tmp_path, "-u", "PYTHONPATH", sys.executable, "-m", "dask"]
    scheduler = [*command, "scheduler", "--host=127.0.0.1", "--no-dashboard"]
    workers = [*command, "worker", address, "--host=127.0.0.1", "--no-dashboard"]
    workers += [
        "--nworkers=2",
        "--nthreads=4",
        "--resources=CPU=4",
        f"--local-directory={tmp_path}",
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(server(scheduler, tmp_path / "dask.log", lambda: listening(8786)))
        stack.enter_context(
            server(workers, log, lambda: log.read_text().count("Registered to") == 2)
        )
        yield PLAIN_PYTHON | {"scheduler": address}
