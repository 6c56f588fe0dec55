"""Real task processes, through the runner."""

import errno
import sys

import pytest
import pytest_twisted
from msgspec import msgpack
from pytest_twisted import ensureDeferred
from twisted.internet.defer import Deferred

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.jobs.checkpoints import Manifest
from bitdew.jobs.spec import Checkpoint
from bitdew.wire.messages import Excuse
from certify.receipts import Outcome
from support.hosts import Hosts
from support.sandboxes import KINDS, force
from volunteer.runner import CannotRun
from volunteer.sandbox.cells import Cell


@pytest_twisted.async_yield_fixture()
async def hosts(tmp_path):
    made = Hosts(tmp_path)
    yield made
    await made.close()


@pytest.fixture(params=["none", *KINDS])
def in_each_sandbox(request, hosts, monkeypatch):
    hosts.sandbox = request.param != "none"
    if hosts.sandbox:
        force(request.param, monkeypatch)


@ensureDeferred
async def test_another_host_goes_on_from_a_checkpoint(hosts, in_each_sandbox):
    job = hosts.job("""
        if not task.restore():
            print(line, end="")
            (task.scratch / "file").write_text(line.upper())
            task.checkpoint("half")
        yield (task.scratch / "file").read_text(), 0
    """)
    first, second = hosts.add(), hosts.add()
    whole = await first.run(job)
    resumed = await second.run(job, first.saved[4])
    assert (whole.log, resumed.log) == ("abcde", "de")
    assert (whole.resumed, resumed.resumed) == (False, True)
    assert resumed.outcome == whole.outcome
    assert second.keys(resumed) == "AaBbCcDdEe"


@pytest.mark.parametrize("fault", ["missing", "junk", "beyond", "false"])
@ensureDeferred
async def test_a_bad_checkpoint_only_costs_time(hosts, fault):
    job, host, salt = hosts.job(""), hosts.add(), hosts.task.digest()
    whole = await host.run(job)
    manifest = Manifest(99 if fault == "beyond" else 2, {}, [], (), None)
    chunk = hosts.put(salt + (b"junk" if fault == "junk" else msgpack.encode(manifest)))
    resume = Checkpoint((DataChunk.of(b"lost") if fault == "missing" else chunk,), 1.0)
    again = await host.run(job, resume, [whole.outcome])
    assert (again.outcome, again.resumed) == (whole.outcome, False)


@ensureDeferred
async def test_repeats_save_nothing(hosts):
    host = hosts.add()
    assert host.keys(await host.run(hosts.job(""), rivals=[Outcome("other")])) == "abcde"
    assert len(host.saved) == 4


@ensureDeferred
async def test_a_full_store_loses_the_checkpoint_and_leaves_nothing(hosts, monkeypatch):
    def copy(cell, name, size, target):
        target.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Cell, "copy_checkpoint_chunk", copy)
    host = hosts.add()
    assert host.keys(await host.run(hosts.job(""))) == "abcde"
    assert not host.saved
    assert not list(host.store.temporary().parent.iterdir())


@ensureDeferred
async def test_a_crashing_record_is_named(hosts, in_each_sandbox):
    finished = await hosts.add(60).run(hosts.job("if line == 'c': ctypes.string_at(0)"))
    assert finished.outcome.failure.startswith("map failed on in.txt, line 3: 'c'\n")
    assert "Segmentation fault" in finished.outcome.failure


@ensureDeferred
async def test_every_host_skips_the_same_crashing_records(hosts):
    body = """
        yield line.upper(), 0
        if line == 'b': ctypes.string_at(0)
        if line == 'c': raise ValueError
        if line == 'e': os._exit(3)
    """
    job, saving = hosts.job(body, 3), hosts.add()
    finished = await saving.run(job)
    assert finished.outcome == (await hosts.add(60).run(job)).outcome
    assert (saving.keys(finished), finished.outcome.counters) == ("AaDd", (("lines", 2),))
    assert [where[-1] for where, _ in finished.outcome.skipped] == ["2", "3", "5"]
    assert finished.outcome.skipped[2][1] == "the task's process exited with 3"
    assert "line 5" in (await hosts.add().run(hosts.job(body, 2))).outcome.failure


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@ensureDeferred
async def test_a_death_that_does_not_repeat_blames_nothing(hosts, name):
    body = f"if line in 'bd' and first_time(line): os.kill(os.getpid(), signal.{name})"
    host = hosts.add()
    finished = await host.run(hosts.job(body, 5))
    assert (host.keys(finished), finished.outcome.skipped) == ("abcde", ())
    assert not finished.resumed


@ensureDeferred
async def test_a_task_is_stopped_at_its_time_limit(hosts):
    finished = await hosts.add().run(hosts.job("threading.Event().wait()", task_timeout=0.5))
    assert finished.outcome.failure == (
        "map 0 (in.txt from line 1) was stopped after 0.5 s, the limit that --task-timeout sets"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize(
    "body",
    ["bytearray(1 << 30)", "import numpy; numpy.ones(1 << 27)", "os.kill(os.getpid(), 9)"],
)
@ensureDeferred
async def test_a_lack_of_memory_is_the_hosts_excuse(hosts, body):
    with pytest.raises(CannotRun) as caught:
        await hosts.add(memory=256 * limits.MIB).run(hosts.job(body, 5))
    assert caught.value.excuse is Excuse.MEMORY
    assert "256 MiB" in caught.value.reason


@ensureDeferred
async def test_numpy_works_under_a_cap(hosts):
    host = hosts.add(memory=256 * limits.MIB)
    job = hosts.job("import numpy; numpy.eye(300) @ numpy.eye(300)")
    assert host.keys(await host.run(job)) == "abcde"


@ensureDeferred
async def test_a_full_disk_is_named_and_leaves_nothing(hosts):
    host = hosts.add()
    process = host.pool.acquire("job")
    host.pool.release(process)
    gone = Deferred()
    process.ended.addCallback(gone.callback)
    with pytest.raises(CannotRun) as caught:
        await host.run(hosts.job(f"raise OSError({errno.ENOSPC}, 'No space left on device')", 5))
    assert caught.value.excuse is Excuse.UNFIT
    assert caught.value.reason == f"{process.cell.home}: No space left on device"
    await gone
    assert not process.cell.root.exists()
