"""Real task processes, through the runner."""

import errno
import shutil
import sys
from textwrap import dedent, indent

import pytest
import pytest_twisted
from msgspec import msgpack
from pytest_twisted import ensureDeferred
from twisted.internet import reactor
from twisted.internet.defer import Deferred

from bitdew import limits
from bitdew.data.names import DataChunk
from bitdew.jobs import codec
from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.checkpoints import Manifest
from bitdew.jobs.spec import Checkpoint, Code, JobSpec, Piece, Plan, Split, TaskId, TaskSpec
from bitdew.store.disk import Store
from bitdew.wire.gathering import Gatherer
from bitdew.wire.messages import Excuse
from bitdew.wire.transfers import Unavailable
from certify.receipts import Outcome
from volunteer.options import Options
from volunteer.processes import ProcessPool
from volunteer.runner import CannotRun, Runner

SOURCE = """
import ctypes, os, resource, signal, threading
from pathlib import Path
from bitdew import Job, task

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

def first_time(name):
    path = Path(task.params["folder"], name)
    return not path.exists() and not path.touch()

def work(line):
    task.count("lines")
{body}
    yield line, 1

job = Job(map=work, skip_bad={skip_bad})
"""
LINES = b"a\nb\nc\nd\ne\n"


class Host:
    def __init__(self, folder, shared, env, memory):
        self.store, self.shared, self.saved = Store(folder / "store"), shared, []
        self.pool = ProcessPool(reactor, folder / "tasks", Options(1, env, memory=memory))
        self._runner = Runner(self.store, Gatherer(self.store, self._fetch), self.pool)

    async def _fetch(self, chunk):
        if chunk.id not in self.shared.chunks:
            raise Unavailable
        self.store.put(self.shared.chunks[chunk.id], chunk.id)

    def _note(self, checkpoint):
        for chunk in checkpoint.chunks:
            self.shared.put(self.store.path(chunk.id).read_bytes())
        self.saved.append(checkpoint)

    async def run(self, job, resume=None, rivals=()):
        return await self._runner.run(job, self.shared.task, list(rivals), resume, self._note)

    def keys(self, finished):
        assert not finished.outcome.failed, finished.outcome.failure
        span = self.store.locate(finished.outcome.output)
        return "".join(key for keys, _ in read_blocks(span) for key in keys)


class Hosts:
    def __init__(self, folder):
        self.folder, self.chunks, self.all = folder, {}, []
        self.task = TaskSpec("job", TaskId(0, 0, 0), self._split("in.txt", LINES), ())

    def put(self, content):
        chunk = DataChunk.of(content)
        self.chunks[chunk.id] = content
        return chunk

    def _split(self, name, content):
        return Split((self.put(content),), (Piece(name, len(content)),))

    def job(self, body, skip_bad=0, **options):
        source = SOURCE.format(body=indent(dedent(body), "    "), skip_bad=skip_bad)
        code = Code(self._split("job.py", source.encode()), Split(), "job.py")
        params = codec.encode([{"folder": str(self.folder)}])
        return JobSpec(
            id="job", name="", code=code, params=params, plan=Plan(1), skip_bad=skip_bad, **options
        )

    def add(self, every=0, memory=None):
        env = {"BITDEW_CHECKPOINT_SECONDS": str(every)}
        self.all.append(Host(self.folder / f"host{len(self.all)}", self, env, memory))
        return self.all[-1]


@pytest_twisted.async_yield_fixture()
async def hosts(tmp_path):
    made = Hosts(tmp_path)
    yield made
    for host in made.all:
        await host.pool.close()


@ensureDeferred
async def test_another_host_goes_on_from_a_checkpoint(hosts):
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
    def copy(_, target):
        target.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy)
    host = hosts.add()
    assert host.keys(await host.run(hosts.job(""))) == "abcde"
    assert not host.saved
    assert not list(host.store.temporary().parent.iterdir())


@ensureDeferred
async def test_a_crashing_record_is_named(hosts):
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
    assert caught.value.reason == f"{process.home}: No space left on device"
    await gone
    assert not process.home.exists()
