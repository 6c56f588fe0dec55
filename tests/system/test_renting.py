"""A real master that rents real agent processes, at a pretend price."""

import contextlib
import json
import signal
import sys
import time

import psutil
import pytest

from bitdew import BitdewError
from bitdew.wire.renting import Rentals
from support import ROOT, until
from support.cluster import Cluster, one_line, pairs

NAPS = """
import time

def nap(number):
    time.sleep(float(task.params.get("seconds", 1)))
    yield number % 2, number

job = Job(map=nap, combine=sum)
"""


def program(name, *arguments):
    return [sys.executable, ROOT / "tests" / "support" / f"{name}.py", *arguments]


def serve(cluster, *, budget=20, policy="", slots=1, again=False, launcher=None, **keys):
    keys = {"price_per_hour": 3.6, "slots": 4, "max_nodes": 2, "idle_seconds": 0} | keys
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    config = cluster.folder / "burst.toml"
    config.write_text(
        f"budget = {budget}\n[policy]\n{policy}\n"
        '[sites.lab]\nprovider = "local"\nsandbox = false\n' + "\n".join(lines)
    )
    options = {"listen": str(cluster.login.address)} if again else {}
    options |= {"program": launcher} if launcher else {}
    return cluster.serve("--burst", config, slots=slots, **options)


def naps(cluster, count, seconds, *options):
    job = cluster.job_file(NAPS)
    return job, "--range", count, "--chunk-records", 1, "--param", f"seconds={seconds}", *options


def rentals(cluster):
    return cluster.api.call("GET", "/nodes", Rentals)


def in_state(cluster, state):
    return [node for node in rentals(cluster).nodes if node.state == state]


def processes(cluster):
    """The watchdog of each node that was ever launched, by the node's name."""
    names = [log.stem for log in cluster.home.glob("nodes/*/*.log")]
    return {
        name: process
        for process in psutil.process_iter(["cmdline"])
        for name in names
        if any(
            word.startswith("bitdew-") and name in word for word in process.info["cmdline"] or ()
        )
        and "volunteer" not in process.info["cmdline"]
    }


def all_stopped(cluster):
    until(lambda: all(node.state == "stopped" for node in rentals(cluster).nodes))
    assert not processes(cluster)
    return rentals(cluster)


def crash(cluster):
    """The master alone: its nodes are other machines."""
    cluster.master.process.kill()
    cluster.master.process.wait()


@pytest.fixture(autouse=True)
def no_node_outlives_its_test(cluster):
    yield
    for watchdog in processes(cluster).values():
        with contextlib.suppress(psutil.NoSuchProcess):
            watchdog.terminate()


def test_a_failed_node_is_replaced_and_none_is_left_when_the_job_ends(cluster):
    serve(cluster, slots=0, max_nodes=1)
    job = cluster.detach(*naps(cluster, 90, 0.2, "--deadline", "10m"))
    victim = until(lambda: in_state(cluster, "running"))[0].name
    watchdog = processes(cluster)[victim]
    for process in watchdog, *watchdog.children(recursive=True):
        process.kill()
    done = cluster.bitdew("fetch", job)
    assert sorted(pairs(done)) == [(0, sum(range(0, 90, 2))), (1, sum(range(1, 90, 2)))]
    report = all_stopped(cluster)
    assert len(report.nodes) == 2 and 0 < report.spent == cluster.status(job).spent
    assert report.spent == pytest.approx(sum(node.cost for node in report.nodes))
    until(lambda: not cluster.json("hosts"))
    shown = cluster.json("nodes")
    assert shown["spent"] == report.spent and shown["nodes"][0]["site"] == "lab"


def test_nothing_is_rented_without_a_goal_an_allowance_or_a_chance(cluster):
    serve(cluster)
    ada = cluster.submitter("ada")
    cluster.detach(*naps(cluster, 200, 0.2))
    unfunded = cluster.bitdew(
        "submit", *naps(cluster, 200, 1, "--deadline", 90, "--task-time", 1), "--detach", home=ada
    )
    assert "ada has no allowance" in unfunded.errors
    hopeless = cluster.bitdew("submit", *naps(cluster, 2000, 0.2, "--deadline", 20), "--detach")
    job = hopeless.stdout.decode().strip()
    until(lambda: cluster.status(job).outlook.prospect == "unreachable")
    assert "the deadline cannot be met" in cluster.bitdew("status", job).stdout.decode()
    private = naps(cluster, 200, 1, "--deadline", 90, "--task-time", 1, "--certify", "trusted")
    assert "no site sets allow_private" in cluster.bitdew("submit", *private, "--detach").errors

    until(lambda: cluster.status(job).certified)
    shown = cluster.bitdew("plan", job, "--deadline", 5, check=False)
    assert "cannot be met" in one_line(shown) and b"2 at lab" in shown.stdout
    options = cluster.json("plan", job)["options"]
    assert options[0]["cost"] == 0 < options[-1]["cost"]
    assert options[0]["seconds"] > 4 * options[-1]["seconds"]
    assert not rentals(cluster).nodes

    cluster.bitdew("hurry", job, "--fastest", "--max-cost", 1)
    until(lambda: rentals(cluster).nodes)
    cluster.bitdew("hurry", job, "--off")
    all_stopped(cluster)


def test_an_endless_job_and_a_restart_stay_within_the_budget(cluster):
    serve(cluster, budget=2, slots=0, price_per_hour=150, max_nodes=1)
    job = cluster.detach(*naps(cluster, 1, 1e6, "--deadline", "1h"))
    (node,) = until(lambda: in_state(cluster, "running"))
    watchdog = processes(cluster)[node.name]
    launched = watchdog.create_time()
    crash(cluster)
    serve(cluster, budget=2, slots=0, price_per_hour=150, max_nodes=1, again=True)
    until(lambda: cluster.json("hosts")[0]["running"])
    until(lambda: not processes(cluster))
    lived = time.time() - launched
    report = all_stopped(cluster)
    assert 1 < report.spent <= 2 and lived * 150 / 3600 <= 2 and len(report.nodes) == 1
    assert cluster.status(job).state == "running"


def test_a_node_whose_launch_was_never_answered_is_stopped_and_a_strangers_is_not(
    cluster, tmp_path_factory
):
    stranger = Cluster(tmp_path_factory.mktemp("stranger"))
    try:
        serve(stranger, slots=0, min_nodes=1)
        serve(cluster, slots=0, launcher=program("unanswered"))
        cluster.bitdew("submit", *naps(cluster, 1, 0, "--deadline", "1h"), "--detach", check=False)
        cluster.master.process.wait()
        (orphan,) = until(lambda: processes(cluster))
        (theirs,) = until(lambda: in_state(stranger, "running"))
        serve(cluster, slots=0, max_nodes=0, again=True)
        (node,) = all_stopped(cluster).nodes
        assert node.name == orphan and node.cost > 0
        assert list(processes(stranger)) == [theirs.name]
        assert in_state(stranger, "running")[0].name == theirs.name
    finally:
        stranger.close()


def test_a_submitter_spends_only_their_allowance_and_a_jump_of_the_clock_adds_nothing(cluster):
    master = serve(cluster, slots=0, price_per_hour=36, launcher=program("jumping", "master"))
    home = cluster.folder / "ada"
    invite = cluster.bitdew("invite", "Ada", "--submitter", "--allowance", 0.5).stdout.decode()
    cluster.bitdew("login", invite, home=home)
    other = cluster.detach(*naps(cluster, 1, 0))
    mine = cluster.detach(*naps(cluster, 1, 1e6, "--fastest", "--max-cost", 5), home=home)
    until(lambda: cluster.status(mine).runs)
    master.process.send_signal(signal.SIGUSR1)
    assert 0 < all_stopped(cluster).spent <= 0.5
    assert cluster.json("nodes", home=home)["limit"] == 0.5
    assert cluster.status(other).runs == 0
    assert "only the operator" in one_line(
        cluster.bitdew("allowance", "ada", 9, home=home, check=False)
    )


def test_a_plan_for_a_job_file_times_a_map_and_submits_nothing(cluster):
    serve(cluster)
    forecast = cluster.json("plan", *naps(cluster, 400, 0.5), "--deadline", "2m")
    assert forecast["tasks"] == 400 and forecast["task_seconds"] >= 0.5
    sketch = cluster.grid.plan(tasks=400, task_time="0.5s", deadline="1m")
    assert sketch.choice.nodes == {"lab": 1} and sketch.options[0].seconds == pytest.approx(
        200, 0.01
    )
    assert not cluster.json("jobs") and not rentals(cluster).nodes
    for wrong in {"fastest": True}, {"deadline": "soon"}, {"max_cost": float("nan")}:
        with pytest.raises(BitdewError):
            cluster.grid.submit(cluster.job_file(NAPS), range(1), **wrong)
