"""Each cheat, by real agents.

Two owners collude and the quorum is three, so the outcome does not depend on the draw. How often
a larger coalition gets through is for the simulator to count.
"""

import sys

import pytest

from bitdew import Job, task
from master.certificates.checking import Verified
from support import ROOT, until

pytestmark = pytest.mark.full

CHEAT = [sys.executable, ROOT / "tests" / "support" / "cheat.py"]
RECORDS = 240
PAIRED = "always", "sometimes", "later", "copy", "replay", "withhold", "stall", "drop-input"
COALITIONS = {
    "alone": {"eve": "always"},
    "many-hosts": {"eve": "always", "Eve": "always", "EVE": "always"},
    "once": {"eve": "once", "mal": "confirm"},
} | {cheat: {"eve": cheat, "mal": cheat} for cheat in (*PAIRED, "checkpoint")}


@pytest.mark.parametrize("name", COALITIONS)
def test_the_output_is_right_and_no_honest_owner_is_blamed(cluster, name):
    def total(n):
        import os
        import time

        time.sleep(0.01)
        task.count("records")
        yield n % 5, n + int(os.environ.get("POISON", 0))

    cluster.serve()
    for owner in "ada", "bob", "cyd":
        cluster.volunteer(owner)
    for owner, cheat in COALITIONS[name].items():
        poison = ["--env", "POISON=1", "--env", "BITDEW_CHECKPOINT_SECONDS=0.01"]
        env = {"CHEAT": cheat, "COALITION": str(cluster.folder)}
        cluster.volunteer(owner, *poison * (cheat == "checkpoint"), program=CHEAT, env=env)

    def cheated_in_a_job():
        job = Job(total, combine=sum, fan_in=4, partitions=4)
        result = cluster.grid.run(job, range(RECORDS), chunk_records=4, quorum=3, progress=False)
        status = result.status
        assert dict(result) == {key: sum(range(key, RECORDS, 5)) for key in range(5)}
        assert result.counters == {"records": RECORDS} and set(status.expelled) <= {"eve", "mal"}
        result.save(cluster.folder / status.id)
        result.save_certificate(cluster.folder / status.id / "_proof")
        Verified(cluster.folder / status.id / "_proof").match(cluster.folder / status.id)
        # Serving nothing may be bad luck, so it is got round without blame.
        noticed = {"checkpoint": not status.resumes_strangers, "withhold": not status.expelled}
        return any(cluster.folder.glob("cheated-*")) and noticed.get(name, status.expelled)

    until(cheated_in_a_job, 120)
