"""A host that finishes, leaves or is taken away takes nothing along."""

import random
import signal
import socket
from contextlib import closing

import pytest

from bitdew import Job
from support import until
from support.cluster import Cluster, one_line
from support.owner import first_task, press, started, status, waiting_job

CONTENT = random.Random(1).randbytes(1_500_000)


def put(cluster, name, **attributes):
    (cluster.folder / name).write_bytes(CONTENT + name.encode())
    cluster.grid.put(cluster.folder / name, name, master_copy=False, **attributes)


def is_whole(cluster, name):
    cluster.grid.get(name, cluster.folder / f"{name}.out")
    return (cluster.folder / f"{name}.out").read_bytes() == CONTENT + name.encode()


def test_leaving_hands_over_the_only_copies_and_removes_everything(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada")
    put(cluster, "free", replica=1)
    put(cluster, "pinned", pin=ada.name)
    until(lambda: not cluster.master.stored())
    bob = cluster.volunteer("bob", slots=0)
    press(ada, "leave")
    assert ada.process.wait(30) == 78 and not ada.home.exists()
    assert [host["name"] for host in cluster.json("hosts")] == [bob.name]
    assert bob.stored() and is_whole(cluster, "free") and is_whole(cluster, "pinned")

    bob.kill()
    (bob.home / "notes.txt").touch()
    press(bob, "leave")  # with no agent running
    assert [path.name for path in bob.home.iterdir()] == ["notes.txt"]
    cluster.master.kill()
    cluster.serve(slots=0)
    (cluster.folder / "free.out").unlink()
    assert cluster.json("hosts") == [] and is_whole(cluster, "free")


@pytest.mark.full
def test_a_lower_limit_frees_the_disk_once_the_data_is_elsewhere(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada")
    put(cluster, "free", replica=1)
    until(lambda: not cluster.master.stored())
    press(ada, "policy", "disk=0")
    cluster.volunteer("bob")
    until(lambda: not ada.stored())
    assert is_whole(cluster, "free")


def test_leaving_does_not_rely_on_a_rotten_copy(cluster):
    cluster.serve(slots=0)
    ada, bob = cluster.volunteer("ada"), cluster.volunteer("bob")
    put(cluster, "twice", replica=2)
    until(lambda: not cluster.master.stored())
    for path in bob.stored():
        path.write_bytes(bytes(path.stat().st_size))
    press(ada, "leave")
    assert is_whole(cluster, "twice")


def test_data_is_not_abandoned_while_the_master_is_away_unless_forced(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada")
    put(cluster, "free", replica=1)
    until(lambda: not cluster.master.stored())
    cluster.master.kill()
    complaint = one_line(press(ada, "leave", check=False))
    assert "cannot reach the master" in complaint and "--force" in complaint
    assert ada.stored() and until(lambda: status(ada).state == "offline")
    assert "was not told" in press(ada, "leave", "--force").errors
    assert ada.process.wait(30) == 78 and not ada.home.exists()


@pytest.mark.full
def test_moving_to_another_grid_needs_a_good_invite_and_hands_over_first(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada")
    put(cluster, "free", replica=1)
    until(lambda: not cluster.master.stored())
    (folder := cluster.folder / "other").mkdir()
    with closing(Cluster(folder)) as other:
        other.serve(slots=0)
        other.join(spent := other.invite("bob"), "bob")
        assert "already been used" in one_line(press(ada, "join", "--replace", spent, check=False))
        assert cluster.host(ada).state == "online"
        press(ada, "join", "--replace", other.invite("ada"))
        assert len(other.json("hosts")) == 2
    assert ada.process.wait(30) == 78 and not ada.stored()
    assert cluster.json("hosts") == [] and is_whole(cluster, "free")


def test_another_invite_to_the_same_grid_does_not_make_a_second_host(cluster):
    cluster.serve(slots=0)
    ada, invite = cluster.volunteer("ada"), cluster.invite("ada")
    assert f"already, as {ada.name}" in one_line(press(ada, "join", invite, check=False))
    ada.kill()
    cluster.master.kill()
    with socket.create_server(("127.0.0.1", cluster.login.address.port)):  # so the master moves
        cluster.serve(slots=0)
    press(ada, "join", cluster.invite("ada"))
    ada.start()
    until(lambda: status(ada).master == str(cluster.login.address) and status(ada).connected)
    assert [host["name"] for host in cluster.json("hosts")] == [ada.name]
    cluster.bitdew("revoke", "ada")
    assert ada.process.wait(30) == 78
    assert "as bob/" in press(ada, "join", cluster.invite("bob")).errors


def test_finishing_ends_the_running_task_and_its_result_outlives_the_host(cluster):
    cluster.serve(slots=0)
    ada, folder = cluster.volunteer("ada", trusted=True), cluster.folder
    job = Job(waiting_job(folder, 400_000).map, reduce=lambda key, values: [(key, len(*values))])
    handle = cluster.grid.submit(job, range(3), chunk_records=1)
    first_task(folder)
    assert "Finishing" in press(ada, "finish").errors
    until(lambda: cluster.host(ada).reason == "finishing its tasks")
    (folder / "go").touch()
    assert ada.process.wait(30) == 0 and len(started(folder)) == 1
    assert "trying again" not in ada.said()
    cluster.volunteer("bob", trusted=True)
    assert dict(handle.result(60)) == dict.fromkeys(range(3), 400_000)
    assert len(started(folder)) == 3
    ada.start()  # finishing is for one run
    until(lambda: status(ada).state == "ready")
    assert status(ada).contributed.tasks == 1


def test_a_reclaimed_node_hands_over_on_sigterm_but_not_for_ever(cluster):
    cluster.serve(slots=0)
    node = cluster.volunteer("cloud", "--hand-over", trusted=True)
    put(cluster, "free", replica=1)
    until(lambda: not cluster.master.stored())
    node.process.terminate()
    assert node.process.wait(30) == 0 and is_whole(cluster, "free")

    late = cluster.volunteer("late", "--hand-over", "--hand-over-within", "1s")
    cluster.master.signal(signal.SIGSTOP)
    late.process.terminate()
    assert late.process.wait(20) == 0 and "before its data was handed over" in late.said()


def test_an_agent_can_give_up_on_its_master(cluster):
    cluster.serve(slots=0)
    node = cluster.volunteer("cloud", "--give-up-after", "2s")
    cluster.master.kill()
    assert node.process.wait(30) == 1 and "gave up on the master" in node.said()
    assert "gave up on the master" in (node.home / "agent.log").read_text()
