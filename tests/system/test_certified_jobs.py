"""Real masters and volunteers, one of whom cheats."""

import gzip
import signal
import sys
from collections import Counter

from bitdew.data.names import part_of
from support import EXAMPLES, ROOT, shared_data, until
from support.cluster import BITDEW, command, pairs
from support.sandboxes import need_any

LIAR = [sys.executable, ROOT / "tests" / "support" / "liar.py"]

# Maps hold still until the file named by `gate` exists, so a test can act in mid-job.
GATED = """
    import os, time
    def spread(n):
        while n >= int(task.params["from"]) and not os.path.exists(task.params["gate"]):
            time.sleep(0.01)
        yield n % 7, bytes([n]) * 50_000
    job = Job(spread, reduce=lambda key, values: [(key, [value[0] for value in values])])
"""
SPREAD = {key: list(range(key, 24, 7)) for key in range(7)}


def submit_gated(cluster, start, *options):
    gate = cluster.folder / "gate"
    params = ["--param", f"gate={gate}", "--param", f"from={start}"]
    return cluster.detach(cluster.job_file(GATED), "--range", 24, *params, *options), gate


def test_books_and_logs_are_counted_exactly_although_a_volunteer_lies(cluster):
    text = shared_data("text")
    need_any()
    cluster.sandbox = True
    cluster.serve()
    cluster.volunteer("ada")
    cluster.volunteer("bob")
    cluster.volunteer("eve", program=LIAR)

    words = cluster.bitdew(
        "submit", EXAMPLES / "wordcount_bytes.py", text / "books", "--format", "tsv"
    )
    assert words.stdout == gzip.decompress((text / "expected" / "wordcount.tsv.gz").read_bytes())
    statuses = cluster.bitdew("submit", EXAMPLES / "statuses.py", text / "logs", "--format", "tsv")
    assert statuses.stdout == (text / "expected" / "status.tsv").read_bytes()

    for job in cluster.json("jobs"):
        assert job["state"] == "done" and job["certified"] == job["tasks"]
        assert job["disputes"] >= 1 and job["expelled"] == ["eve"]


def test_a_fold_fetches_one_copy_of_each_input(cluster):
    cluster.serve(slots=0)
    counting = [sys.executable, ROOT / "tests" / "support" / "counting.py"]
    agents = [cluster.volunteer(owner, program=counting) for owner in ("ada", "bob", "cyd")]
    job, _ = submit_gated(cluster, 24)
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    fetched = [(agent.home / "downloads").read_text().split() for agent in agents]
    assert all(len(names) == len(set(names)) for names in fetched)
    assert any(part_of(name) is not None for names in fetched for name in names)


def test_run_votes_among_local_volunteers():
    done = command(
        [*BITDEW, "run", EXAMPLES / "wordcount.py", ROOT / "README.md", "--volunteers", 3]
    )
    assert dict(pairs(done)) == Counter((ROOT / "README.md").read_text().split())
    words = done.errors[done.errors.index(" is done after ") :].split()
    assert int(words[words.index("runs,") - 1]) >= 2 * int(words[words.index("tasks") - 1])


def test_a_job_says_that_it_waits_for_a_second_owner(cluster):
    cluster.serve(slots=0)
    job, gate = submit_gated(cluster, 0)
    gate.touch()
    assert "waiting for a host" in cluster.bitdew("status", job).stdout.decode()
    agents = [cluster.volunteer("Ada"), cluster.volunteer("ada ")]
    until(lambda: cluster.status(job).waiting == "waiting for a second owner")
    assert cluster.status(job).certified == 0
    agents.append(cluster.volunteer("bob"))
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    until(lambda: not any(agent.stored() for agent in agents))


def test_work_and_data_of_a_killed_host_are_redone(cluster):
    cluster.serve(slots=0)
    doomed = cluster.volunteer("ada", trusted=True)
    job, gate = submit_gated(cluster, 12)
    until(lambda: cluster.status(job).certified >= 12)
    doomed.kill()
    gate.touch()
    cluster.volunteer("bob", trusted=True)
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    assert cluster.host(doomed).state == "offline"


def test_a_frozen_host_loses_its_lease_and_rejoins(cluster):
    cluster.serve("--lease", "2s", slots=0)
    frozen = cluster.volunteer("ada", trusted=True)
    job, gate = submit_gated(cluster, 12)
    until(lambda: cluster.status(job).certified >= 12)
    frozen.signal(signal.SIGSTOP)
    gate.touch()
    cluster.volunteer("bob", trusted=True)
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    until(lambda: cluster.host(frozen).state == "offline")
    frozen.signal(signal.SIGCONT)
    until(lambda: cluster.host(frozen).state == "online")


def test_a_job_outlives_a_killed_master(cluster):
    master = cluster.serve()
    job, gate = submit_gated(cluster, 12)
    until(lambda: cluster.status(job).certified >= 12)
    cluster.bitdew("logs", job)  # reading the journal commits it
    master.kill()
    cluster.serve()
    assert cluster.status(job).certified >= 12
    gate.touch()
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    cluster.master.kill()
    cluster.serve()
    assert dict(pairs(cluster.bitdew("fetch", job))) == SPREAD
    cluster.bitdew("forget", job)
    until(lambda: not cluster.master.stored())


def test_a_host_without_a_library_steps_aside(cluster):
    cluster.serve("--env", "HAS_IT=1")
    cluster.volunteer("ada")
    job = cluster.job_file("""
        import os, time
        def needy(n):
            if "HAS_IT" not in os.environ:
                import a_library_that_ada_lacks
            yield "n", n
        job = Job(needy, combine=sum)
    """)
    assert pairs(cluster.bitdew("submit", job, "--range", 100)) == [("n", 4950)]
    assert cluster.json("jobs")[0]["disputes"] == 0


def test_a_small_file_of_slow_records_spreads_over_the_pool(cluster):
    cluster.serve(slots=0)
    for name in "abc":
        cluster.volunteer(name, "--env", f"WHO={name}", trusted=True)
    (cluster.folder / "slow.txt").write_text(("x" * 499 + "\n") * 100)
    job = cluster.job_file("""
        import os, time
        job = Job(lambda line: time.sleep(0.02) or [(os.environ["WHO"], 1)], combine=sum)
    """)
    shares = dict(pairs(cluster.bitdew("submit", job, "slow.txt")))
    assert sorted(shares) == ["a", "b", "c"] and sum(shares.values()) == 100
