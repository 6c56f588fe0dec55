"""A real agent under its owner's buttons and policy."""

import random
import shutil
import time

import pytest

from support import until
from support.cluster import VOLUNTEER, command, one_line
from support.owner import (
    first_task,
    is_frozen,
    no_desktop,
    press,
    started,
    status,
    status_json,
    waiting_job,
)
from volunteer.policy.deciding import Presence
from volunteer.sensing import reports


def test_a_paused_task_goes_on_where_it_was_and_nobody_is_blamed(cluster):
    cluster.serve("--lease", "4s", slots=0)
    ada, folder = cluster.volunteer("ada", trusted=True), cluster.folder
    handle = cluster.grid.submit(waiting_job(folder), range(1))
    task = first_task(folder)
    until(lambda: status(ada).work)
    assert status_json(ada)["work"][0]["submitter"] == "operator"
    assert "Paused" in press(ada, "pause").errors and is_frozen(task)
    until(lambda: cluster.host(ada).reason == "paused by its owner")
    assert (cluster.host(ada).slots, cluster.host(ada).running) == (0, 0)
    (folder / "go").touch()
    press(ada, "resume")
    assert list(handle.result(60)) == [(0, b"")]
    assert len(started(folder)) == handle.status().runs == 1
    until(lambda: status(ada).contributed.certified_tasks == 1)
    assert "Contributed  1 task " in press(ada, "status").stdout.decode()


def test_work_moves_when_the_owner_returns(cluster):
    cluster.serve(slots=0)
    folder = cluster.folder
    (activity := folder / "activity").mkdir()
    env = no_desktop(folder) | {reports.VARIABLE: str(activity)}
    options = "--set", "busy=off", "--set", "on_battery=true"
    ada = cluster.volunteer("ada", *options, trusted=True, always=False, env=env)
    handle = cluster.grid.submit(waiting_job(folder), range(1))
    task = first_task(folder)  # nobody is logged in

    def typing(condition):
        return until(lambda: reports.write(activity, Presence.since(0)) or condition())

    typing(lambda: is_frozen(task) and cluster.host(ada).reason == "the machine is in use")
    cluster.volunteer("bob", trusted=True)
    typing(lambda: len(started(folder)) == 2)
    (folder / "go").touch()
    assert list(handle.result(60)) == [(0, b"")]
    until(lambda: not task.is_running())


def test_a_pause_outlives_the_agent_and_suspended_tasks_give_their_memory_back(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada", "--set", "keep_suspended=1s", trusted=True)
    handle = cluster.grid.submit(waiting_job(cluster.folder), range(1))
    task = first_task(cluster.folder)
    press(ada, "pause")
    until(lambda: not task.is_running())
    ada.kill()
    assert status_json(ada)["state"] == "stopped"
    until(lambda: cluster.host(ada).state == "offline")
    ada.start()
    until(lambda: cluster.host(ada).reason == "paused by its owner")
    (cluster.folder / "go").touch()
    assert len(started(cluster.folder)) == 1
    press(ada, "pause", "--for", "1s")
    assert list(handle.result(60)) == [(0, b"")]


def test_the_policy_applies_at_once_and_a_mistake_changes_nothing(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada", trusted=True, slots=None)
    press(ada, "policy", "slots=1")
    until(lambda: cluster.host(ada).slots == 1)
    handle = cluster.grid.submit(waiting_job(cluster.folder), range(3), chunk_records=1)
    first_task(cluster.folder)
    path = ada.home / "policy.toml"
    path.write_text("slots = 3\n")
    until(lambda: len(started(cluster.folder)) == 3)
    (cluster.folder / "go").touch()
    assert len(list(handle.result(60))) == 3

    path.write_text('slots = 2\n\nidle = "soon"\n')
    assert "line 3: idle" in until(lambda: status(ada).policy_mistake)
    ada.kill()
    until(lambda: cluster.host(ada).state == "offline")
    ada.start()
    until(lambda: cluster.host(ada).state == "online")
    assert cluster.host(ada).slots == 3
    assert "line 3: idle" in press(ada, "status").stdout.decode()
    assert ada.said().count("line 3: idle") == 2


def test_the_owner_is_told_what_overrides_the_policy(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada", slots=1)
    until(lambda: status(ada).connected)
    assert 'slots = "1"' in press(ada, "policy", "slots=2").errors
    press(ada, "resume", "--always")
    assert b"Works at all times" in press(ada, "status").stdout
    press(ada, "resume")
    assert "Works at all times" not in press(ada, "policy").errors


def test_an_agent_whose_home_is_deleted_stops_rather_than_forget_its_pause(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada")
    press(ada, "pause")
    shutil.rmtree(ada.home.rename(cluster.folder / "trash"))
    assert ada.process.wait(30) == 78 and "was deleted" in ada.said()
    assert not ada.home.exists()


def test_data_moves_no_faster_than_the_policy_allows(cluster):
    cluster.serve(slots=0)
    ada = cluster.volunteer("ada", "--set", "upload=1MB/s", "--set", "download=1MB/s")
    (cluster.folder / "blob").write_bytes(content := random.Random(1).randbytes(2_000_000))
    grid, began = cluster.grid, time.monotonic()
    grid.put(cluster.folder / "blob", "blob", replica=1, master_copy=False)
    until(lambda: not cluster.master.stored())
    fetched = time.monotonic()
    grid.get("blob", cluster.folder / "back")
    # Lower bounds only, which a slow machine cannot break.
    assert fetched - began > 1.2 and time.monotonic() - fetched > 1.2
    assert (cluster.folder / "back").read_bytes() == content
    until(lambda: status(ada).contributed.uploaded >= len(content))


def test_a_host_can_only_store_or_only_compute(cluster):
    cluster.serve(slots=0)
    (invite := cluster.folder / "invite").write_text(f"\ufeff{cluster.invite('ada')}\r\n")
    home = cluster.folder / "depot"
    argv = [*VOLUNTEER, "run", "--always", "--slots", 0, "--no-sandbox", "--invite-file", invite]
    depot = cluster.start(argv, home, {"BITDEW_VOLUNTEER_HOME": str(home)})
    worker = cluster.volunteer("bob", "--disk", 0, trusted=True)
    until(lambda: status(depot).connected)
    (cluster.folder / "blob").write_bytes(bytes(100_000))
    cluster.bitdew("put", "blob", "blob", "--replica", "all")
    until(depot.stored)
    assert not worker.stored()
    (cluster.folder / "go").touch()
    assert len(list(cluster.grid.run(waiting_job(cluster.folder, 10**6), range(2)))) == 2
    assert status(depot).contributed.tasks == 0


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["run"], 78, "has not joined"),
        (["run", "--invite", "nonsense"], 78, "not a whole invite"),
        (["run", "--slots", "-1"], 2, "slots cannot be"),
        (["policy", "slot=1"], 1, "did you mean slots?"),
        (["pause"], 1, "has not joined"),
        (["pause", "--for", "2 hours"], 1, "has not joined"),
        (["pause", "--for", "30"], 2, "with its unit"),
    ],
)
def test_refusals(arguments, code, cause):
    done = command([*VOLUNTEER, *arguments], check=False)
    assert cause in one_line(done) and done.returncode == code
