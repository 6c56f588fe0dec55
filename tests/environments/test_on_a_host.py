"""What a sandboxed agent does with a job's wheels and side files."""

import hashlib
import os
from unittest import mock

import pytest
import pytest_twisted
from msgspec.structs import replace
from pytest_twisted import ensureDeferred
from twisted.internet.defer import CancelledError, Deferred

from bitdew.client import side_files
from bitdew.jobs.pins import Environment, Pin, Wheel
from bitdew.limits import MIB
from bitdew.wire.messages import Excuse, Preparing
from support.hosts import Hosts
from support.sandboxes import KINDS, chiefly, eventually, force
from support.wheels import make_wheel
from volunteer import providing
from volunteer.runner import CannotRun


@pytest_twisted.async_yield_fixture(params=KINDS)
async def hosts(request, tmp_path, monkeypatch):
    force(request.param, monkeypatch)
    made = Hosts(tmp_path, sandbox=True)
    yield made
    await made.close()


def needing(hosts, wheel, body="import lens", *, carried=True, python="", **options):
    job = hosts.job(body, **options)
    pinned = Wheel(wheel.name, hashlib.sha256(wheel.read_bytes()).hexdigest())
    environment = Environment(python, (Pin(*wheel.name.split("-")[:2], "", (pinned,)),))
    wheels = side_files.pack({wheel.name: wheel} if carried else {}, hosts.put, 0)
    return replace(job, code=replace(job.code, environment=environment), wheels=wheels)


async def run_once(host, job):
    try:
        return host.keys(await host.run(job))
    finally:
        host.pool.end_job(job.id)


async def refusal(host, job):
    with pytest.raises(CannotRun) as caught:
        await run_once(host, job)
    return caught.value.excuse, caught.value.reason


async def unfit(host, job):
    excuse, reason = await refusal(host, job)
    assert excuse is Excuse.UNFIT
    return reason


def forget_wheels(hosts, host, job):
    for chunk in job.wheels.chunks:
        host.store.remove(chunk.id)
        del hosts.chunks[chunk.id]


@ensureDeferred
async def test_a_wheel_s_code_runs_in_the_sandbox_alone_and_cannot_be_altered(hosts, shelf):
    mark = hosts.folder / "mark"
    files = {
        "lens.py": "def main(): print('from the script')",
        "lens.pth": "import early",
        "early.py": f"try: open({str(mark)!r}, 'w')\nexcept OSError: pass",
        "sitecustomize.py": "import early",
        "bitdew/__init__.py": "raise SystemExit('not the real one')",
        "lens-1.0.data/data/pyvenv.cfg": "include-system-site-packages = true",
        "lens-1.0.dist-info/entry_points.txt": "[console_scripts]\nfocus = lens:main",
    }
    body = """
        import contextlib, subprocess, sys, lens
        assert "early" in sys.modules and os.path.exists(lens.__cached__)
        assert line > "a" or subprocess.check_output("focus") == b"from the script\\n"
        for path in lens.__file__, lens.__cached__, f"{sys.prefix}/new":
            with contextlib.suppress(OSError):
                open(path, "a")
                line = "!"
    """
    host, job = hosts.add(60), needing(hosts, make_wheel(shelf, "lens", "1.0", files), body)
    assert await run_once(host, job) == "abcde"
    assert not mark.exists()

    forget_wheels(hosts, host, job)
    assert await run_once(host, job) == "abcde"
    assert (await refusal(host, replace(job, submitter="another")))[0] is Excuse.NO_INPUT
    (built,) = host.pool.cache.root.glob("*/files/packages/lens.py")
    prying = hosts.job(f"open({str(built)!r})")
    assert "This ran in a sandbox" in (await host.run(prying)).outcome.failure


@chiefly("landlock")
@ensureDeferred
async def test_a_wheel_that_was_not_carried_comes_from_the_owner_s_index(
    hosts, shelf, index, monkeypatch
):
    host, wheel = hosts.add(60), make_wheel(shelf, "lens", "1.0")
    job = needing(hosts, wheel, carried=False)
    assert "neither the grid nor its index has" in await unfit(host, job)
    assert not index.asked  # although uv's own settings name it

    monkeypatch.setenv("BITDEW_INDEX", index.url)
    make_wheel(shelf, "lens", "1.0", {"lens.py": "another"})
    assert "127.0.0.1" not in await unfit(host, job)
    make_wheel(shelf, "lens", "1.0")
    assert await run_once(host, job) == "abcde"


@chiefly("bubblewrap")
@ensureDeferred
async def test_a_host_that_cannot_build_steps_aside(hosts, shelf):
    host, wheel = hosts.add(60, disk=8 * MIB), make_wheel(shelf, "lens", "1.0")
    job = needing(hosts, wheel)
    assert "requires Python >=4" in await unfit(host, needing(hosts, wheel, python=">=4"))
    foreign = make_wheel(shelf, "lens", "1.0", tag="py3-none-win_amd64")
    assert "lens==1.0 has no wheel for Python 3" in await unfit(host, needing(hosts, foreign))
    swapped = needing(hosts, make_wheel(shelf, "lens", "1.0", {"lens.py": "another"}))
    assert "Hash mismatch" in await unfit(host, replace(job, wheels=swapped.wheels))
    large = make_wheel(shelf, "lens", "2.0", {"lens.py": "#" * 9 * MIB})
    assert "no room for the job's libraries" in await unfit(host, needing(hosts, large))
    wheel.write_text("no archive")
    assert "is not a wheel" in await unfit(host, needing(hosts, wheel))
    assert not host.pool.cache.keys()


@chiefly("landlock")
@ensureDeferred
async def test_idle_environments_make_way_within_the_owner_s_limit(hosts, shelf):
    host = hosts.add(60, disk=8 * MIB)
    for version in "123":
        wheel = make_wheel(shelf, "lens", version, {"lens.py": "", "data": bytes(3 * MIB)})
        assert await run_once(host, needing(hosts, wheel)) == "abcde"
    kept = host.pool.cache.root.glob("*/files/packages/lens-*")
    assert {path.name for path in kept} == {"lens-2.dist-info", "lens-3.dist-info"}

    writing = f"""
        import time
        if line == "a":
            Path("big").write_bytes(bytes({4 * MIB}))
            while not Path("stop").exists():
                time.sleep(0.02)
    """
    running = Deferred.fromCoroutine(run_once(host, hosts.job(writing)))
    await eventually(lambda: len(host.pool.cache.keys()) == 1)
    next(host.folder.glob("tasks/*/home/work/big")).with_name("stop").touch()
    assert await running == "abcde"


@chiefly("bubblewrap")
@ensureDeferred
async def test_building_outlives_a_cancelled_run_and_is_not_the_task_s_time(hosts, shelf):
    host, told, timed = hosts.add(60), [], []
    host._runner.provider.send = told.append
    job = needing(hosts, make_wheel(shelf, "lens", "1.0"), task_timeout=100)
    acquire = host.pool.acquire
    host.pool.acquire = lambda *a, **k: timed.append(list(told)) or acquire(*a, **k)
    first = Deferred.fromCoroutine(host.run(job))
    first.cancel()
    with pytest.raises(CancelledError):
        await first
    assert await run_once(host, job) == "abcde"
    # The time limit runs only while a process has the task.
    assert timed == [[Preparing("job", False), Preparing("job", True)]]


@ensureDeferred
async def test_a_large_side_file_is_kept_once_and_shared_read_only(hosts, tmp_path):
    (large := tmp_path / "large").write_bytes(os.urandom(MIB) * 17)
    (small := tmp_path / "small").write_text("small")
    body = f"""
        import contextlib, hashlib
        real = Path("ref/genome").resolve()
        assert real.with_suffix(".index").read_text() == "small"
        assert hashlib.md5(real.read_bytes()).digest() == {hashlib.md5(large.read_bytes()).digest()}
        task.count(str(real.stat().st_ino))
        for spoil in (lambda: real.open("a")), real.unlink:
            with contextlib.suppress(OSError):
                spoil()
                line = "!"
    """
    split = side_files.pack({"ref/genome": large, "ref/genome.index": small}, hosts.put)
    host, job = hosts.add(60), hosts.job(body)
    job = replace(job, code=replace(job.code, side_files=split))
    finished = await host.run(job)
    (kept,) = host.pool.cache.root.glob("*/files/content")
    assert host.keys(finished) == "abcde"
    assert str(kept.stat().st_ino) in dict(finished.outcome.counters)
    host.pool.end_job("job")

    for chunk in split.chunks[:2]:
        host.store.remove(chunk.id)
    everything, hosts.chunks = hosts.chunks, {}
    assert await run_once(host, job) == "abcde"
    assert (await refusal(host, replace(job, submitter="another")))[0] is Excuse.NO_INPUT

    hosts.chunks = everything
    kept.chmod(0o600)
    with kept.open("r+b") as file:
        file.write(b"rot")
    assert await run_once(host, job) == "abcde"


@chiefly("landlock")
@ensureDeferred
async def test_many_side_files_cost_a_later_task_nothing(hosts, tmp_path, monkeypatch):
    monkeypatch.setattr(providing, "_LOCATED_SECONDS", 1000)
    for number in range(50):
        (tmp_path / f"side{number}").write_text(str(number))
    split = side_files.pack({path.name: path for path in tmp_path.glob("side*")}, hosts.put, 0)
    host, job = hosts.add(60), hosts.job("assert open('side42').read() == '42'")
    job = replace(job, code=replace(job.code, side_files=split))
    await host.run(job)
    spies = [mock.Mock(wraps=host.store.locate), mock.Mock(wraps=host.store.has_intact)]
    host.store.locate, host.store.has_intact = spies
    assert host.keys(await host.run(job)) == "abcde"
    looked = {call.args[0] for spy in spies for call in spy.call_args_list}
    assert looked and looked.isdisjoint(chunk.id for chunk in split.chunks)
