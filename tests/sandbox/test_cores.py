"""All tasks together keep to their slots' cores. The clock is ours, so load does not matter."""

import os
import sys

import psutil
import pytest
from pytest_twisted import ensureDeferred
from twisted.internet.defer import Deferred

from support.sandboxes import eventually
from volunteer.sandbox import cores

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)


def test_tasks_are_pinned_only_while_they_need_to_be(monkeypatch):
    pins, limit = [], cores.CoreLimit(1)
    monkeypatch.setattr(cores, "cpu_seconds", lambda members: members[1])
    monkeypatch.setattr(cores, "_pin", lambda members, to: pins.append((members[0], len(to))))

    def look(now, **spent):
        pins.clear()
        limit.enforce({name: (name, seconds) for name, seconds in spent.items()}, now)
        return pins

    assert look(10, a=50, b=0) == []
    assert look(10.1, a=50.2, b=0) == []  # too short to tell
    assert look(12, a=51, b=1.2) == []
    assert look(14, a=53, b=3) == [("a", 1), ("b", 1)]
    assert look(16, a=54, b=4, c=9) == []
    limit.slots = 2
    assert look(18, a=56, c=11) == [("a", 2)]


@ensureDeferred
async def test_a_pinned_task_cannot_get_its_cores_back(hosts, monkeypatch):
    monkeypatch.setattr(cores, "_SPARE_CORES", -2)  # any use is too much
    body = """
        import time
        if line == "a":
            threading.Thread(target=signal.pause, daemon=True).start()
            while len(os.sched_getaffinity(0)) > 1:
                time.sleep(0.01)
            os.sched_setaffinity(0, range(1024))
            Path(f"has-{len(os.sched_getaffinity(0))}").touch()
            signal.pause()
    """
    host = hosts.add(60)
    run = Deferred.fromCoroutine(host.run(hosts.job(body)))
    mark = await eventually(lambda: next(host.folder.glob("tasks/*/home/work/has-*"), None))
    (task,) = (p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(mark.parent))
    await eventually(lambda: all(len(os.sched_getaffinity(t.id)) == 1 for t in task.threads()))
    run.addErrback(lambda _: None).cancel()
    assert mark.name == "has-1"
