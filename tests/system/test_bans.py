"""Owners who are banned and pardoned, with real processes."""

import shutil
import sys

from support import ROOT, until
from support.cluster import VOLUNTEER, one_line

CHEAT = [sys.executable, ROOT / "tests" / "support" / "cheat.py"]
SQUARES = """
    import time
    def square(n):
        time.sleep(0.02)
        yield n, n * n
    job = Job(square)
"""


def run(cluster, *options):
    job = cluster.detach(cluster.job_file(SQUARES), "--range", 24, *options)
    until(lambda: cluster.status(job).state == "done")
    return job


def owner(cluster, name):
    return next(entry for entry in cluster.json("owners") if entry["name"] == name)


def test_three_lost_jobs_ban_an_owner_until_a_pardon(cluster):
    cluster.serve()
    cluster.volunteer("ada")
    honest = cluster.folder / "honest"
    honest.touch()
    env = {"CHEAT": "always", "COALITION": str(cluster.folder), "HONEST_WHILE": str(honest)}
    eve = cluster.volunteer("eve", program=CHEAT, env=env)
    relied = until(lambda: (job := run(cluster)) and cluster.status(job).checks.agreed and job)
    earned = owner(cluster, "eve")["tasks"]
    honest.unlink()
    until(lambda: run(cluster) and cluster.grid.owners()[1].banned, 120)
    until(lambda: cluster.host(eve).state == "banned")
    assert owner(cluster, "eve")["tasks"] == earned > 0 and owner(cluster, "eve")["lost"] == 3
    assert not owner(cluster, "ada")["lost"]
    assert (
        "relied on eve, who has since been banned"
        in cluster.bitdew("status", relied).stdout.decode()
    )
    assert "is banned" in one_line(cluster.join(cluster.invite("Eve"), "another", check=False))

    cluster.master.kill()
    cluster.serve(listen=str(cluster.login.address))
    assert cluster.host(eve).state == "banned"
    cluster.bitdew("fetch", relied, "-o", "out", "--certificate", "proof")
    assert b"since been banned" in cluster.bitdew("verify", "proof", "out").stdout
    assert "nothing to be pardoned for" in one_line(cluster.bitdew("pardon", "ada", check=False))
    cluster.bitdew("pardon", "EVE")
    until(lambda: cluster.host(eve).state == "online")
    assert cluster.json("status", relied)["banned_since"] == {}


def test_a_cloned_state_folder_is_noticed_and_never_votes_twice(cluster):
    cluster.serve(slots=0)
    original = cluster.volunteer("ada")
    home = shutil.copytree(original.home, cluster.folder / "clone")
    argv = [*VOLUNTEER, "run", "--always", "--no-sandbox"]
    cluster.start(argv, home, {"BITDEW_VOLUNTEER_HOME": str(home)})
    until(lambda: original.process.poll() is not None)
    assert "copied to a second machine" in original.said()
    assert "copied to a second machine" in cluster.master.said()
    job = cluster.detach(cluster.job_file(SQUARES), "--range", 2)
    until(lambda: cluster.status(job).waiting == "waiting for a second owner")
    assert cluster.status(job).certified == 0 and len(cluster.json("hosts")) == 1


def test_an_offices_machines_can_check_each_other(cluster):
    cluster.serve(slots=0)
    invite = cluster.bitdew("invite", "office", "--uses", 2, "--owner-per-host").stdout.decode()
    for name in "one", "two":
        cluster.join(invite.strip(), name)
    assert len({host["owner"] for host in cluster.json("hosts")}) == 2
