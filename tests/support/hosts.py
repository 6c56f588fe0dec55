"""Runners with real task processes, and no master."""

from textwrap import dedent, indent

from twisted.internet import reactor

from bitdew.data.names import DataChunk
from bitdew.jobs import codec
from bitdew.jobs.blocks import read_blocks
from bitdew.jobs.spec import Code, JobSpec, Piece, Plan, Split, TaskId, TaskSpec
from bitdew.store.disk import Store
from bitdew.wire.gathering import Gatherer
from bitdew.wire.transfers import Unavailable
from volunteer.options import Options
from volunteer.processes import ProcessPool
from volunteer.runner import Runner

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
    def __init__(self, folder, shared, options):
        self.options, self.folder = options, folder
        self.store, self.shared, self.saved = Store(folder / "store"), shared, []
        self.pool = ProcessPool(reactor, folder / "tasks", options)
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
    def __init__(self, folder, sandbox=False):
        self.sandbox = sandbox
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

    def add(self, every=0, **limits):
        env = {"BITDEW_CHECKPOINT_SECONDS": str(every)}
        options = Options(1, env, sandbox=self.sandbox, **limits)
        self.all.append(Host(self.folder / f"host{len(self.all)}", self, options))
        return self.all[-1]

    async def close(self):
        for host in self.all:
            await host.pool.close()
