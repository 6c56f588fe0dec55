"""Each provider against the real system, or its best stand-in, with leases set by hand."""

import signal
import subprocess

import pytest

from master.burst.providers import ProviderError, connect
from master.core.sites import Presence, Trouble
from support import until
from support.clusters import dask, slurm  # noqa: F401
from support.ec2 import cloud_init, ec2  # noqa: F401
from support.loopback import loopback  # noqa: F401
from support.nodes import (
    GRID,
    arguments,
    desk,  # noqa: F401
    keeps_the_contract,
    launch_to_nowhere,
    node_processes,
    site,
    standing,
)

# ruff: noqa: F811

pytestmark = [pytest.mark.full, pytest.mark.timeout(400)]


def test_a_slurm_job_keeps_the_contract(slurm, desk, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "brief")
    assert keeps_the_contract(desk, "slurm", **slurm).startswith(f"{desk.scratch}/")


def test_a_slurm_job_has_a_time_limit_and_none_of_the_masters_variables(slurm, desk):
    provider = desk.connect("slurm", slots=3, setup="touch hanging; sleep 150", **slurm)
    desk.start(provider, limit_seconds=130)
    until(lambda: list(desk.scratch.glob("*/hanging")))
    assert subprocess.check_output(["squeue", "-ho%l %C"]) == b"3:00 3\n"
    assert not any("AWS_SECRET_ACCESS_KEY" in p.environ() for p in node_processes(desk.scratch))


@pytest.mark.parametrize(
    ("keys", "reason", "presence"),
    [
        ({"partition": "brief"}, "lifetime_seconds", Presence.STOPPING),
        ({"slots": 65}, "slots", Presence.STOPPING),
        ({"sbatch_options": ["--hold"]}, "JobHeld", Presence.PENDING),
    ],
)
def test_a_slurm_job_that_waits_says_why_and_is_cancelled_through_ssh(
    slurm, tmp_path, monkeypatch, keys, reason, presence
):
    (tmp_path / "ssh").write_text('#!/bin/sh\n[ "$3" = login ] && exec sh -c "$4"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    options = [*keys.get("sbatch_options", []), "--comment=it's; $(text)"]
    keys = keys | {"ssh": ["login"], "sbatch_options": options}
    provider = connect(site("slurm", **keys), GRID, tmp_path)
    provider.start(launch_to_nowhere())
    until(lambda: reason in provider.list()["n1"].reason)
    assert standing(provider, "n1") is presence
    assert subprocess.check_output(["squeue", "-ho%k"]) == b"it's; $(text)\n"
    provider.stop("n1")
    assert provider.list()["n1"].presence is Presence.GONE


def test_slurms_refusals_are_told_apart(slurm, tmp_path, monkeypatch):
    def trouble(**keys):
        with pytest.raises(ProviderError) as caught:
            connect(site("slurm", **keys), GRID, tmp_path).start(launch_to_nowhere())
        return caught.value.trouble

    assert trouble(partition="misspelt") is Trouble.CONFIG
    assert trouble(sbatch_options=["--no-such-option"]) is Trouble.CONFIG
    assert trouble(sbatch_options=["--mem=1T"]) is Trouble.CONFIG
    assert trouble(partition="closed") is Trouble.NO_CAPACITY
    conf = tmp_path / "slurm" / "slurm.conf"
    (tmp_path / "away.conf").write_text(conf.read_text() + "SlurmctldPort=1\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "away.conf"))
    assert trouble() is Trouble.UNKNOWN
    with pytest.raises(ProviderError):
        connect(site("slurm"), GRID, tmp_path).list()


def test_a_dask_task_keeps_the_contract(dask, desk):
    assert keeps_the_contract(desk, "dask", **dask).startswith(f"{desk.scratch}/")


def test_dask_queues_nodes_and_keeps_them_for_a_restarted_master(dask, desk):
    keys = dask | {"resources": {"CPU": 4}, "setup": "sleep 150"}
    first = desk.connect("dask", **keys)
    launches = {launch.name: launch for launch in (desk.start(first) for _ in range(4))}
    first.close()
    provider = desk.connect("dask", **keys)

    def those(presence):
        return [name for name, node in provider.list().items() if node.presence is presence]

    until(lambda: len(those(Presence.RUNNING)) == 2)
    (unpaid, stopped), (cancelled, waiting) = those(Presence.RUNNING), those(Presence.PENDING)
    provider.stop(cancelled)
    provider.stop(stopped)
    desk.pay(launches[unpaid], 0)
    until(lambda: those(Presence.RUNNING) == [waiting])
    until(lambda: list(provider.list()) == [waiting])
    provider.close()


def test_a_dask_scheduler_that_is_away_gives_no_empty_listing(loopback, tmp_path):
    provider = connect(site("dask", scheduler="tcp://127.0.0.1:1"), GRID, tmp_path)
    with pytest.raises(ProviderError, match=r"127\.0\.0\.1:1"):
        provider.list()


@pytest.mark.parametrize("spot", [False, True])
def test_an_instance_boots_an_agent_and_is_terminated(ec2, desk, spot):
    alike = {"bitdew-site": "here", "bitdew-node": "node-1"}
    strangers = {ec2.stranger({"Name": "web"}), ec2.stranger(alike | {"bitdew-grid": "another"})}
    provider = desk.connect("ec2", spot=spot, env={"A": "é\n'\"\\ #: \U0001f600"}, **ec2.keys())
    assert provider.list() == {}
    with ec2.booting():
        launch = desk.start(provider)
        until(lambda: desk.online(launch), 120)
        source, variables = desk.where_tasks_run()
        assert source.startswith("/var/lib/bitdew-node-")
        assert variables["A"] == "é\n'\"\\ #: \U0001f600"
        instance = provider.list()[launch.name].id
        assert "install bubblewrap" in ec2.console(instance)
        agent = next(p for p in ec2.processes(instance) if "--hand-over" in arguments(p))
        assert agent.uids().real != 0
        assert desk.connect("ec2", **ec2.keys("us-east-1")).list() == {}

        desk.connect("ec2", **ec2.keys()).stop(launch.name)
        assert provider.list()[launch.name].presence is Presence.GONE
        until(lambda: not ec2.running())
        assert "it was told to stop" in ec2.console(instance)
    assert ec2.alive() == strangers


def test_an_instance_whose_agent_never_starts_terminates_itself_without_a_master(ec2, desk):
    keys = ec2.keys() | {"setup": "echo hanging; sleep 1000", "give_up_seconds": 5}
    provider = desk.connect("ec2", **keys)
    with ec2.booting():
        launch = desk.start(provider, lease=1000)
        instance = provider.list()[launch.name].id
        until(lambda: instance in ec2.machines and "hanging" in ec2.console(instance))
        desk.cluster.master.signal(signal.SIGKILL)
        until(lambda: not ec2.alive())
    assert ec2.powered_off == {instance}
    assert "the master is gone" in ec2.console(instance)
