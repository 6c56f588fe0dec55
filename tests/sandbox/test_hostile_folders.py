"""Whatever a task leaves in its folder, the agent reads, changes and waits on nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest_twisted import ensureDeferred

from bitdew import folders
from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Checkpoint
from bitdew.store import items
from support.sandboxes import chiefly, ordinary_user
from volunteer.sandbox import view
from volunteer.sandbox.cells import Cell

SECRET = b"the owner's secret"
# Speaks for the worker: `answer(...)` sends the agent whatever the task likes.
FORGER = f"""
from bitdew.data.names import DataChunk
from bitdew.jobs import orders
from bitdew.jobs.spec import Checkpoint
from certify.receipts import Outcome
os.chdir(os.environ["HOME"])
letter, claimed = Path(task.params["folder"], "letter"), DataChunk.of({SECRET!r})

def answer(**fields):
    os.write(SINK, orders.frame(orders.Answer(**fields)))

import sys
frame = sys._getframe()
while "sink" not in frame.f_locals:
    frame = frame.f_back
SINK = frame.f_locals["sink"].fileno()
"""
DECOYS = {
    "symlink": "os.symlink(letter, {0})",
    "fifo": "os.mkfifo({0})",
    "folder": "os.makedirs({0} + '/inner')",
    "holes": "open({0}, 'wb').truncate(1 << 30)",
}


@pytest.fixture
def letter(tmp_path):
    path = tmp_path / "letter"
    path.write_bytes(SECRET)
    yield path
    assert path.read_bytes() == SECRET


def holds_the_secret(host):
    return any(p.is_file() and p.read_bytes() == SECRET for p in host.store.root.rglob("*"))


@chiefly("bubblewrap")
@ensureDeferred
async def test_a_decoy_output_is_the_jobs_failure(hosts, letter):
    host = hosts.add()
    for decoy in DECOYS.values():
        forged = "answer(outcome=Outcome(claimed.id, claimed.size)); signal.pause()"
        finished = await host.run(hosts.job(f"{FORGER}{decoy.format(repr('output'))}\n{forged}"))
        assert "tampered with its own output" in finished.outcome.failure
    assert not holds_the_secret(host)
    assert not list(host.store.temporary().parent.iterdir())


@chiefly("landlock")
@ensureDeferred
async def test_decoy_logs_and_notes_are_not_opened(hosts, letter):
    host = hosts.add(60)
    for decoy in DECOYS["symlink"], DECOYS["fifo"]:
        swaps = "".join(f"os.unlink({n!r}); {decoy.format(repr(n))}\n" for n in ("log", "suspect"))
        finished = await host.run(
            hosts.job(f"{FORGER}{swaps}print('last', flush=True); os._exit(3)")
        )
        assert finished.outcome.failure.endswith("exited with 3\nlast")


@chiefly("landlock")
@ensureDeferred
async def test_decoy_checkpoints_are_not_kept(hosts, letter):
    host = hosts.add(60)
    (hosts.folder / DataChunk.of(SECRET).id).write_bytes(SECRET)
    target = "'scratch/checkpoint/' + claimed.id"
    decoys = [f"os.mkdir('scratch/checkpoint'); {one.format(target)}" for one in DECOYS.values()]
    for decoy in [*decoys, "os.symlink(letter.parent, 'scratch/checkpoint')"]:
        forged = "answer(saved=Checkpoint((claimed,), 1.0)); frame.f_locals['inbox'].get()"
        body = f"{FORGER}{decoy}\n{forged}\nanswer(outcome=Outcome(failure='end')); signal.pause()"
        assert (await host.run(hosts.job(body))).outcome.failure == "end"
        host.pool.end_job("job")
    assert not host.saved
    assert not holds_the_secret(host)


@chiefly("landlock")
@ensureDeferred
async def test_a_refused_checkpoint_leaves_nothing_in_the_store(hosts):
    salted = hosts.task.digest() + b"mine"
    body = f"""{FORGER}
os.makedirs("scratch/checkpoint", exist_ok=True)
mine, false = DataChunk.of({salted!r}), DataChunk("0" * 64, {len(salted)})
for chunk, content in (mine, {salted!r}), (false, {salted!r}), (claimed, {SECRET!r}):
    Path("scratch/checkpoint", chunk.id).write_bytes(content)
for chunks in (mine, claimed), (mine, false):
    answer(saved=Checkpoint(chunks, 1.0)); frame.f_locals['inbox'].get()
"""
    host = hosts.add(60)
    assert host.keys(await host.run(hosts.job(body))) == "abcde"
    assert not any(host.store.has(DataChunk.of(content).id) for content in (salted, SECRET))


@chiefly("bubblewrap")
@ensureDeferred
async def test_a_checkpoint_cannot_name_another_jobs_data(hosts):
    host, theirs = hosts.add(60), DataChunk.of(SECRET)
    host.store.put(SECRET, theirs.id)
    body = f"""{FORGER}
answer(saved=Checkpoint((claimed,), 1.0)); frame.f_locals['inbox'].get()
print([path.read_bytes() for path in Path('../inputs').iterdir()].count({SECRET!r}), end="")
"""
    finished = await host.run(hosts.job(body), Checkpoint((theirs,), 1.0))
    assert (finished.log, host.saved) == ("00000", [])


@pytest.mark.parametrize(
    "hold", ["open(output, 'r+b', 0)", "os.link(output, 'second') or 'second'"]
)
@ensureDeferred
async def test_a_task_cannot_alter_its_output_in_the_store(hosts, hold):
    body = f"""
        global held
        output = Path(os.environ["HOME"], "output")
        if line == "a" and "held" in globals():
            (open(held, "r+b", 0) if held == "second" else held).write(b"spoilt")
            raise ValueError("spoilt")
        if line == "a":
            output.touch()
            held = {hold}
        yield line, bytes(200_000)
    """
    host, job = hosts.add(60), hosts.job(body)
    output = (await host.run(job)).outcome.output
    assert "ValueError: spoilt" in (await host.run(job)).outcome.failure
    items.verify(host.store.path(output), output)


@ensureDeferred
async def test_an_honest_large_output_is_moved_not_copied(hosts):
    body = """
        if line == "a":
            (output := Path(os.environ["HOME"], "output")).touch()
            print(output.stat().st_ino)
        yield line, bytes(200_000)
    """
    host, job = hosts.add(60), hosts.job(body)
    for _ in range(20):  # a process that is slow to fall asleep gets its output copied
        finished = await host.run(job)
        if host.store.path(finished.outcome.output).stat().st_ino == int(finished.log):
            return
        host.store.remove(finished.outcome.output)
    pytest.fail("it was copied every time")


def test_a_huge_log_is_read_only_at_its_ends(tmp_path):
    cell = Cell(tmp_path, confined=True)
    os.truncate(cell.home / "log", 1 << 40)
    assert b"bytes left out" in cell.take_log()
    assert cell.take_log() == b""
    cell.close()


def test_an_ordinary_user_notices_and_removes_locked_and_deep_folders(tmp_path, letter):
    script = """if True:
        import os, pytest
        from pathlib import Path
        from bitdew import folders
        top = Path.cwd()
        for name, depth, why in ("locked", 2, "cannot be read"), ("deep", 1100, "deep"):
            os.mkdir(top / name); os.chdir(top / name)
            os.symlink(top, "link")
            for _ in range(depth):
                os.mkdir("inner"); os.chdir("inner")
            Path("file").touch()
            os.chmod("..", 0); os.chmod(".", 0); os.chdir(top)
            with pytest.raises(folders.Unruly, match=why):
                folders.usage(top / name)
            folders.remove(top / name)
    """
    subprocess.run(
        [*ordinary_user(tmp_path), sys.executable, "-c", script], cwd=tmp_path, check=True
    )
    assert list(tmp_path.iterdir()) == [letter]


def test_usage_follows_no_link(tmp_path):
    (tmp_path / "large").write_bytes(bytes(1 << 20))
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "link").symlink_to(tmp_path)
    assert folders.usage(tmp_path / "home") < 10_000 < folders.usage(tmp_path)


_PLACES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(lambda parts: Path(*parts))


@settings(max_examples=40)
@given(readable=st.sets(_PLACES, max_size=3), private=st.sets(_PLACES, max_size=3))
def test_a_view_holds_what_is_readable_and_no_private_folder(tmp_path, readable, private):
    leaves = [tmp_path / x / y / z for x in "ab" for y in "ab" for z in "ab"]
    for leaf in leaves:
        leaf.mkdir(parents=True, exist_ok=True)
    readable, private = ({tmp_path / p for p in paths} for paths in (readable, private))
    runtime = view.Runtime(Path(sys.executable), (), tuple(readable))
    shown = view.view_of(runtime, private).paths
    for leaf in leaves:
        nearest = next((p for p in (leaf, *leaf.parents) if p in readable | private), None)
        assert any(map(leaf.is_relative_to, shown)) == (nearest in readable)


def test_a_view_rebuilds_the_links_to_an_interpreter(tmp_path):
    (tmp_path / "python-3.11.9").mkdir()
    (tmp_path / "python-3.11.9" / "python").touch()
    (tmp_path / "python-3.11").symlink_to("python-3.11.9")
    (tmp_path / "bin").mkdir()
    (python := tmp_path / "bin" / "python").symlink_to("../python-3.11/python")
    seen = view.view_of(view.Runtime(python, (), (python,)), [])
    assert [p for p in seen.paths if p.is_relative_to(tmp_path)] == [python.resolve()]
    assert seen.links[python] == "../python-3.11/python"
    assert seen.links[tmp_path / "python-3.11"] == "python-3.11.9"
