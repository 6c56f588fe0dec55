"""Maps that save and resume, in this process."""

import io
import random
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from msgspec import msgpack

from bitdew import Job, limits, task
from bitdew.data.names import DataChunk
from bitdew.jobs import blocks, mapping, saving
from bitdew.jobs.checkpoints import Bundle, Manifest
from bitdew.jobs.execution import Execution
from bitdew.jobs.saving import Saving
from bitdew.jobs.spec import Checkpoint, Piece, Plan, Split, TaskId, TaskSpec
from bitdew.store.spans import Span


@pytest.fixture(autouse=True)
def always_due(monkeypatch):
    monkeypatch.setenv("BITDEW_CHECKPOINT_SECONDS", "0")


class Map:
    """One map task, and a folder that stands for the store."""

    def __init__(self, folder, job, records):
        self.folder, self.job, self.spans = folder, job, {}
        if isinstance(records, int):
            split = Split(numbers=(0, records, 1))
        else:
            pieces = tuple(Piece(f"in{n}", len(text)) for n, text in enumerate(records))
            split = Split((self.put(b"".join(records)),), pieces)
        bounds = []
        blocks.write_blocks(bounds.append, [3, 6], [None, None])
        inputs = (self.put(b"".join(bounds)),) if job.sort else ()
        self.spec = TaskSpec("job", TaskId(0, 0, 0), split, inputs)

    def put(self, content):
        chunk = DataChunk.of(content)
        (self.folder / chunk.id).write_bytes(content)
        self.spans[chunk.id] = Span(str(self.folder / chunk.id), 0, chunk.size)
        return chunk

    def manifest(self, checkpoint):
        content = (self.folder / checkpoint.chunks[0].id).read_bytes()
        return msgpack.decode(content[32:], type=Manifest)

    def run(self, resume=None, *, save=True):
        self.saved = []
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            home = Path(name)

            def announce(checkpoint):
                for chunk in checkpoint.chunks:
                    assert self.put((home / "shelf" / chunk.id).read_bytes()) == chunk
                self.saved.append(checkpoint)

            plan = Plan(1, 3 * self.job.shuffles)
            where = Saving(home / "shelf", announce, resume) if save else None
            execution = Execution(self.job, plan, self.spec, self.spans, home, where)
            outcome = execution.run(io.BytesIO())
        self.resumed = execution.resumed
        assert not outcome.failed, outcome.failure
        return outcome

    def check_every_resume(self):
        expected = self.run(save=False)
        assert self.run() == expected
        checkpoints = self.saved
        assert checkpoints
        for checkpoint in checkpoints:
            assert self.run(checkpoint) == expected
            assert self.resumed
            if self.saved:
                assert self.saved[0].seconds >= checkpoint.seconds
                assert self.run(self.saved[len(self.saved) // 2]) == expected


def counting_max(values):
    task.count("combined")
    return max(values, key=repr)


KINDS = {
    "map": {},
    "sum": {"combine": sum},
    "combine": {"combine": counting_max},
    "reduce": {"reduce": print},
    "sort": {"sort": True},
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("skip_bad", [0, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_any_checkpoint_leads_to_the_same_outcome(tmp_path, monkeypatch, kind, skip_bad, seed):
    monkeypatch.setattr(mapping, "SPILL_WEIGHT", 4000)

    def steps(number):
        task.count("records")
        yield 0, 0.1
        start = task.restore() or 0
        for step in range(start, number % 4):
            rng = random.Random(f"{seed} {number} {step}")
            with (task.scratch / "trace").open("a") as trace:
                trace.write("x" * rng.randrange(9))
            for _ in range(rng.randrange(60)):
                values = [rng.random() * 10 ** rng.randrange(17), np.float32(1.5), True]
                if kind != "sum":
                    values += [2**70, "\ud800", (1, [b"x"]), Counter("aab"), np.arange(3), None]
                yield rng.choice([1, 1.0, np.int8(5), 7, "k", (1, "a")]), rng.choice(values)
            task.count("steps")
            task.checkpoint(step + 1)
        yield 9, sum(path.stat().st_size for path in task.scratch.iterdir())
        if skip_bad and number % 3 == 0:
            raise ValueError(number)

    Map(tmp_path, Job(map=steps, skip_bad=skip_bad, **KINDS[kind]), 8).check_every_resume()


@pytest.mark.parametrize("read", ["lines", "byte_lines", "text", "jsonl", "files"])
def test_every_reader_resumes_at_the_right_record(tmp_path, read):
    def parse(record):
        content = record.read_text() if read == "files" else record
        return [(task.source, int(content))]

    job = Job(map=parse, read=read, skip_bad=9)
    Map(tmp_path, job, [b"1\nx\n3\n", b"4\n", b"5\n\ny\n6", b"7"]).check_every_resume()


def test_unchanged_chunks_keep_their_names_and_scratch_is_rolled_back(tmp_path):
    seen = {}

    def work(_):
        step, folder = task.restore(), task.scratch
        if step:
            seen.update({p.name: p.is_file() and p.read_bytes()[:3] for p in folder.rglob("*")})
            return
        (folder / "empty").mkdir()
        (folder / "big").write_bytes(b"old" + random.Random(1).randbytes(4 * limits.MIB))
        (folder / "gone").write_text("yes")
        yield "pair", random.Random(2).randbytes(3 * limits.MIB // 2)
        task.checkpoint(1)
        with (folder / "big").open("r+b") as file:
            file.write(b"new")
        (folder / "gone").rename(folder / "later")
        yield "pair", 2
        task.checkpoint(2)

    one = Map(tmp_path, Job(map=work), 1)
    one.run()
    first, second = one.saved
    large = [{c for c in saved.chunks if c.size > limits.MIB} for saved in (first, second)]
    assert (len(large[1] & large[0]), len(large[1] - large[0])) == (4, 1)
    one.run(first)
    assert seen == {"empty": False, "big": b"old", "gone": b"yes"}


def test_thousands_of_small_files_fit(tmp_path):
    def work(_):
        if not task.restore():
            for number in range(limits.CHECKPOINT_CHUNKS + 1):
                (task.scratch / str(number)).write_text(str(number))
            task.checkpoint(True)
        yield "total", sum(int(path.read_text()) for path in task.scratch.iterdir())

    one = Map(tmp_path, Job(map=work), 1)
    assert one.run() == one.run(one.saved[0])
    assert one.resumed


@pytest.mark.parametrize("damage", ["junk", "salt", "log", "state", "lack", "up", "root", "size"])
def test_a_malformed_checkpoint_is_discarded(tmp_path, capsys, damage):
    def work(number):
        if not task.restore():
            yield number, len(list(task.scratch.iterdir()))
            (task.scratch / "file").write_text("abc")
            task.checkpoint(True)

    one = Map(tmp_path, Job(map=work), 3)
    expected, good, salt = one.run(), one.saved[-1], one.spec.digest()
    manifest, junk = one.manifest(good), one.put(salt + b"junk")
    inside = manifest.inside
    files = {"up": ("../../out", 4), "root": (str(tmp_path / "out"), 4), "size": ("a", 1 << 50)}
    if damage in files:
        inside.bundles.append(Bundle([Piece(*files[damage])], (junk,)))
    manifest.log += (junk,) * (damage == "log")
    inside.state = (junk,) if damage == "state" else inside.state
    head = one.put((bytes(32) if damage == "salt" else salt) + msgpack.encode(manifest))
    rest = () if damage == "lack" else (*good.chunks[1:], junk)
    assert one.run(Checkpoint((junk if damage == "junk" else head, *rest), 1.0)) == expected
    assert not one.resumed
    assert not (tmp_path / "out").exists()
    assert "starting over" in capsys.readouterr().err


@pytest.mark.parametrize("cause", ["size", "link", "type", "None", "restore"])
def test_a_checkpoint_that_cannot_be_made_costs_one_line(tmp_path, monkeypatch, capsys, cause):
    monkeypatch.setattr(limits, "CHECKPOINT_BYTES", 1000)

    def work(_):
        if cause != "restore":
            task.restore()
        if cause == "link":
            (task.scratch / "link").symlink_to(tmp_path)
        (task.scratch / "file").write_bytes(bytes(2000 * (cause == "size")))
        for _ in range(3):
            task.checkpoint({"type": object(), "None": None}.get(cause, 1))

    one = Map(tmp_path, Job(map=work), 1)
    one.run()
    assert not one.saved
    assert capsys.readouterr().err.count("no checkpoint was made") == 1


@pytest.mark.parametrize("value, count", [(1, 5000), (bytes(limits.MIB), 4)], ids=["many", "big"])
def test_a_fast_map_stops_saving(tmp_path, monkeypatch, value, count):
    monkeypatch.setattr(saving, "monotonic", lambda: 0.0)
    one = Map(tmp_path, Job(map=lambda n: [(n, value)] * count if n == 2 else [(n, 0)]), 6)
    one.check_every_resume()
    one.run()
    assert [one.manifest(saved).done for saved in one.saved] == [1, 2]


def test_saves_grow_rarer_as_a_map_goes_on(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.delenv("BITDEW_CHECKPOINT_SECONDS")
    monkeypatch.setattr(saving, "monotonic", lambda: now[0])
    one = Map(tmp_path, Job(map=lambda n: now.__setitem__(0, n + 1.0)), 5000)
    one.run()
    times = [saved.seconds for saved in one.saved]
    assert times[:3] == [5, 10, 15]
    assert all(0 <= b - a - min(300, max(5, a / 10)) < 1 for a, b in pairwise(times))


def test_a_map_works_outside_a_grid():
    assert task.restore() is None
    task.checkpoint(1)
    assert task.scratch.is_dir()
