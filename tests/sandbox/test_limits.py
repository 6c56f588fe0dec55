"""Memory, disk, processes, priority and suspension, for a task's whole tree."""

import os
import signal
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import reactor
from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from bitdew.limits import MIB
from bitdew.wire.messages import Excuse
from support import until
from support.sandboxes import KINDS, chiefly, eventually, force, variant
from volunteer.runner import CannotRun

# A daemon in a session of its own, if it could have one, which keeps waking the task.
RESTLESS = """
    import time
    parent = os.getpid()
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
        Path("started").touch()
        while True:
            time.sleep(0.001)
            try:
                os.kill(parent, signal.SIGCONT)
            except OSError:
                pass
    while not Path("finish").exists():
        time.sleep(0.01)
"""


def working_in(folder):
    """The processes of the tasks that have begun below this folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) and "/home/work" in process.cwd():
                found.append(process)
    return found


def started(folder):
    return next(folder.glob("tasks/*/home/work/started"), None)


def all_stopped(processes):
    return all(process.status() == psutil.STATUS_STOPPED for process in processes)


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


EXCESSES = {
    "forks": ("os.fork(); os.fork(); held = b'x' * (40 << 20)", Excuse.MEMORY, "MiB together"),
    "shared": (
        "import mmap; m = mmap.mmap(-1, 150 << 20); m[::4096] = bytes(150 << 8)",
        Excuse.MEMORY,
        "MiB together",
    ),
    "files": (
        "[Path(str(n)).write_bytes(bytes(5 << 20)) for n in range(3)]",
        Excuse.UNFIT,
        "disk limit",
    ),
    "deleted": (
        "import tempfile; held = [tempfile.TemporaryFile() for _ in 'abc']\n"
        "[file.write(bytes(5 << 20)) for file in held]",
        Excuse.UNFIT,
        "disk limit",
    ),
    "one-file": ("Path('one').write_bytes(bytes(11 << 20))", Excuse.UNFIT, "too large|disk limit"),
    "threads": (
        "threading.stack_size(1 << 15)\n"
        "[threading.Thread(target=signal.pause).start() for _ in range(600)]",
        Excuse.UNFIT,
        "more than 512 processes",
    ),
}


@pytest.mark.parametrize(
    ("hosts", "body", "excuse", "reason"),
    [
        variant(kind, *case, quick=kind == KINDS[number % 2], id=f"{kind}-{name}")
        for number, (name, case) in enumerate(EXCESSES.items())
        for kind in KINDS
    ],
    indirect=["hosts"],
)
@ensureDeferred
async def test_a_task_past_a_limit_is_stopped(hosts, body, excuse, reason):
    host = hosts.add(memory=100 * MIB, disk=10 * MIB)
    with pytest.raises(CannotRun, match=reason) as caught:
        await host.run(hosts.job(f"{body}\nsignal.pause()"))
    assert caught.value.excuse is excuse
    await eventually(lambda: not working_in(host.folder))
    assert host.keys(await host.run(hosts.job(""))) == "abcde"


@ensureDeferred
async def test_hosts_with_and_without_a_sandbox_agree_on_crashes(hosts):
    body = """
        if line == 'b': ctypes.string_at(0)
        if line == 'c': os.abort()
        if line == 'e': os._exit(3)
    """
    confined = await hosts.add(60).run(hosts.job(body, 3))
    hosts.sandbox = False
    assert confined.outcome == (await hosts.add(60).run(hosts.job(body, 3))).outcome
    assert len(confined.outcome.skipped) == 3


@chiefly("bubblewrap")
@ensureDeferred
async def test_a_kill_from_outside_is_still_put_down_to_memory(hosts):
    with pytest.raises(CannotRun) as caught:
        await hosts.add().run(hosts.job("os.kill(os.getpid(), 9)", 5))
    assert caught.value.excuse is Excuse.MEMORY


@pytest.mark.parametrize(
    ("hosts", "sandbox"), [*((kind, True) for kind in KINDS), (KINDS[0], False)], indirect=["hosts"]
)
@ensureDeferred
async def test_tasks_have_the_lowest_priority(hosts, monkeypatch, sandbox):
    monkeypatch.delenv("BITDEW_TASK_NICENESS")
    hosts.sandbox = sandbox
    host = hosts.add()
    process = host.pool.acquire("job")

    def lowest():
        return [
            member
            for member in process.tree.members()
            if (member.nice(), os.sched_getscheduler(member.pid)) == (19, os.SCHED_IDLE)
            and member.ionice().ioclass == psutil.IOPRIO_CLASS_IDLE
        ]

    await eventually(lowest)


@ensureDeferred
async def test_suspension_holds_the_whole_tree_and_stops_its_clock(hosts):
    host, limit = hosts.add(), 4
    await host.run(hosts.job(""))
    host.pool.end_job("job")
    body = RESTLESS.replace("if not os.fork()", "if line == 'a' and not os.fork()")
    run = Deferred.fromCoroutine(host.run(hosts.job(body, task_timeout=limit)))
    mark = await eventually(lambda: started(host.folder))
    await eventually(lambda: len(working_in(host.folder)) == 2)
    tree = working_in(host.folder)
    host.pool.suspend()
    await eventually(lambda: all_stopped(tree))
    mark.with_name("finish").touch()
    await deferLater(reactor, limit)  # the time that must not count
    assert all_stopped(tree)
    host.pool.resume()
    assert host.keys(await run) == "abcde"
    host.pool.end_job("job")
    await eventually(lambda: all(map(gone, tree)))


@chiefly("landlock")
@ensureDeferred
async def test_no_task_starts_while_suspended_and_slots_can_be_added(hosts):
    host = hosts.add()
    job = hosts.job("Path('started').touch(); signal.pause()")
    host.pool.suspend()
    runs = [Deferred.fromCoroutine(host.run(job)) for _ in range(2)]
    await deferLater(reactor, 0.5)
    assert not working_in(host.folder)
    host.pool.resume()
    await eventually(lambda: started(host.folder))
    assert len(working_in(host.folder)) == 1
    host.pool.apply(replace(host.options, slots=2))
    await eventually(lambda: len(working_in(host.folder)) == 2)
    for run in runs:
        run.addErrback(lambda _: None).cancel()


@chiefly("bubblewrap")
@ensureDeferred
async def test_rest_leaves_no_process_or_timer_and_cpu_time_is_kept(hosts):
    host, before = hosts.add(), set(psutil.Process().children())
    body = "import time\nwhile time.process_time() < 0.5: pass"
    await host.run(hosts.job(body))
    spent = host.pool.cpu_seconds()
    assert spent >= 0.45
    host.pool.rest()
    await eventually(lambda: not list(host.folder.glob("tasks/*/home")))
    assert set(psutil.Process().children()) < before
    await eventually(lambda: not reactor.getDelayedCalls())
    assert host.pool.cpu_seconds() >= spent


@pytest.mark.parametrize("suspended", [variant(False, quick=False), True])
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_outlives_an_agent_that_is_killed(cluster, monkeypatch, kind, suspended):
    force(kind, monkeypatch)
    cluster.sandbox = True
    cluster.serve(slots=0)
    agent = cluster.volunteer("ada", trusted=True)
    source = "import os, signal\nfrom pathlib import Path\ndef work(_):{}job = Job(work)"
    cluster.detach(cluster.job_file(source.format(RESTLESS)), "--range=1")
    until(lambda: started(agent.home))
    family = agent.family()
    assert set(working_in(agent.home)) < set(family)
    if suspended:
        os.killpg(os.getpgid(working_in(agent.home)[0].pid), signal.SIGSTOP)
    agent.process.kill()
    until(lambda: all(map(gone, family)))
