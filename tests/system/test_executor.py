"""`grid.executor()`, held to what `concurrent.futures` promises."""

import asyncio
import dataclasses
import json
import math
import os
import socket
import sys
import threading
import time
import tracemalloc
from concurrent import futures
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew import BitdewError, Grid, JobFailed
from bitdew.client.executor import cargo, pump
from support import ROOT, until
from support.cluster import command

LIAR = [sys.executable, ROOT / "tests/support/lying_calls.py"]


@pytest.fixture(scope="module")
def executor(grid):
    with grid.executor() as shared:
        yield shared


def gated(folder):
    """A function that says that it has begun, and returns its argument once the gate exists."""

    def wait(value):
        (folder / f"began-{value}").touch()
        while not (folder / "gate").exists():
            time.sleep(0.01)
        return value

    return wait


def test_builtins_lambdas_closures_and_keywords(executor):
    offset = [5]
    assert isinstance(executor, futures.Executor)
    assert executor.submit(pow, 2, 100).result() == 2**100
    assert executor.submit(lambda a, fn: a + fn + offset[0], 1, fn=2).result() == 8
    assert executor.submit(partial(int, base=2), "101").result() == 5
    assert executor.submit("a,b".split, ",").result() == ["a", "b"]
    assert list(executor.map(divmod, range(5000), [7] * 5000)) == [
        divmod(n, 7) for n in range(5000)
    ]
    assert executor.status().tasks < 500


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.fractions(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@settings(max_examples=25)
@given(st.lists(values, max_size=30))
def test_what_goes_in_comes_out(executor, sent):
    assert repr(list(executor.map(lambda value: value, sent))) == repr(sent)


def test_each_call_has_its_own_copy_of_things_as_they_were_when_submitted(executor):
    def grow(items):
        items.append(0)
        return len(items)

    shared, submitted = [], []
    for number in range(300):
        submitted += [executor.submit(lambda: number), executor.submit(grow, shared)]  # noqa: B023
    shared.append(1)
    assert [future.result() for future in submitted] == [x for n in range(300) for x in (n, 1)]
    assert set(executor.map(lambda _: grow(shared), range(300))) == {2}


def test_what_a_call_assigns_does_not_reach_the_next(executor):
    seen = 0

    def enclosed(_):
        nonlocal seen
        return (seen := seen + 1)

    notebook = {"seen": 0, "__name__": "__main__"}
    exec("def of_a_cell(_):\n global seen\n seen += 1\n return seen", notebook)
    for function in enclosed, notebook["of_a_cell"]:
        assert set(executor.map(function, range(50))) == {1}


def test_waiting_calls_share_the_memory_of_a_large_argument(executor):
    table = np.random.default_rng(0).random(250_000)
    tracemalloc.start()
    try:
        submitted = [executor.submit(lambda n, t: float(t[n]), n, table) for n in range(60)]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert [future.result() for future in submitted] == list(table[:60])
    assert held < 15 * table.nbytes


def test_very_many_small_arguments(executor):
    assert executor.submit(max, *[0.5] * 500_000, 7).result(60) == 7


def test_an_upload_that_the_master_may_have_dropped_is_made_again(executor, monkeypatch):
    content, job = os.urandom(100_000), executor.status().id
    assert executor.submit(len, content).result() == len(content)
    for stowed in list(executor._pump._cargo._stowed.values()):
        upload, chunks = stowed.uploaded.result()
        upload.release()
    store = executor._grid.transport.store
    until(lambda: not store.has(chunks[0].id))
    monkeypatch.setattr(cargo, "_FRESH_SECONDS", 0)
    assert executor.submit(len, content).result() == len(content)
    assert executor.status().id == job


def test_large_functions_arguments_and_results(executor):
    table = np.arange(3_000_000.0)
    assert list(executor.map(lambda n: float(table[n]), range(20))) == list(range(20))
    assert np.array_equal(executor.submit(np.negative, table).result(), -table)


def test_the_users_own_modules_travel(executor, tmp_path, monkeypatch):
    (tmp_path / "own_of_executor.py").write_text("def triple(n):\n    return 3 * n\n")
    monkeypatch.syspath_prepend(tmp_path)
    import own_of_executor

    assert executor.submit(own_of_executor.triple, 4).result() == 12


def test_exceptions_keep_their_class_arguments_and_place(executor):
    class Picky(ValueError):
        def __init__(self, first, second):
            super().__init__(f"{first}/{second}")
            self.second = second

    def picky():
        raise Picky(1, Fraction(1, 2))

    error = executor.submit(picky).exception()
    assert (type(error), error.args, error.second) == (Picky, ("1/1/2",), Fraction(1, 2))
    assert "raise Picky(1, Fraction(1, 2))" in str(error.__cause__)
    missing = executor.submit(lambda: Path("absent").read_text()).exception()
    assert (type(missing), missing.filename) == (FileNotFoundError, "absent")
    assert executor.submit(json.loads, "[1,").exception().pos == 3
    assert "SystemExit(3,)" in str(executor.submit(sys.exit, 3).exception())
    outcomes = [executor.submit(lambda n: 1 / (n % 50), n) for n in range(500)]
    assert [n for n, future in enumerate(outcomes) if future.exception()] == list(range(0, 500, 50))


def test_odd_exceptions_and_callbacks_strand_no_future(executor, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def frozen():
        raise Frozen(3)

    def noted():
        (error := ValueError()).add_note("in row 3")
        raise error

    assert executor.submit(frozen).exception(60) == Frozen(3)
    assert executor.submit(noted).exception(60).__notes__ == ["in row 3"]
    chained = futures.Future()
    first = executor.submit(gated(tmp_path), 2)
    first.add_done_callback(lambda done: chained.set_result(executor.submit(abs, done.result())))
    first.add_done_callback(sys.exit)
    (tmp_path / "gate").touch()
    assert chained.result(60).result(60) == 2


def test_what_cannot_travel_fails_that_call_alone(executor):
    with pytest.raises(BitdewError, match="cannot encode a value of type object"):
        executor.submit(object).result()
    with pytest.raises(BitdewError, match="cannot be sent"):
        executor.submit(repr, threading.Lock()).result()
    with pytest.raises(JobFailed, match="No module named 'absent_module'"):
        executor.submit(__import__, "absent_module").result()
    assert executor.submit(abs, -1).result() == 1


def test_a_call_that_kills_its_process_takes_no_other_along(executor):
    def fragile(number):
        return os._exit(7) if number == 13 else number

    assert len(list(executor.map(fragile, range(100, 108)))) == 8
    submitted = [executor.submit(fragile, number) for number in range(16)]
    assert [n for n, future in enumerate(submitted) if future.exception()] == [13]
    assert "exited with 7" in str(submitted[13].exception())


def test_a_slow_call_among_quick_ones_holds_none_up(executor, tmp_path):
    wait = gated(tmp_path)

    def mostly_quick(number):
        return wait(number) if number == 990 else number

    submitted = [executor.submit(mostly_quick, number) for number in range(1000)]
    assert not futures.wait(submitted[:990] + submitted[991:], 100).not_done
    (tmp_path / "gate").touch()
    assert submitted[990].result() == 990


def test_cancelling_time_outs_and_shutting_down(grid, tmp_path):
    executor = grid.executor()
    submitted = [executor.submit(gated(tmp_path), number) for number in range(20)]
    until((tmp_path / "began-0").exists)
    assert submitted[0].running() and not submitted[0].cancel() and submitted[10].cancel()
    with pytest.raises(TimeoutError):
        submitted[0].result(0.01)
    with pytest.raises(TimeoutError):
        next(executor.map(abs, [1], timeout=0.01))
    executor.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    assert not futures.wait(submitted[4:], 60).not_done
    (tmp_path / "gate").touch()
    executor.shutdown()
    assert submitted[0].result(0) == 0 and all(future.cancelled() for future in submitted[4:])
    assert not (tmp_path / "began-10").exists()
    until(lambda: executor.status().state == "done")


def test_ctrl_c_does_not_wait_for_the_calls(grid):
    with pytest.raises(KeyboardInterrupt), grid.executor() as executor:
        submitted = [executor.submit(time.sleep, 600) for _ in range(10)]
        raise KeyboardInterrupt
    assert all("interrupted" in str(future.exception(0)) for future in submitted)
    until(lambda: executor.status().state == "done")


@pytest.mark.parametrize(("ending", "said"), [("", "100000"), ("1 / 0", "BrokenExecutor")])
def test_a_program_ends_after_its_calls_unless_it_fails(ending, said):
    script = (
        "import time, bitdew\n"
        "executor = bitdew.Grid.local(slots=1).executor()\n"
        "executor.submit(time.sleep, 0.5)\n"
        "future = executor.submit(len, bytes(100_000))\n"
        "future.add_done_callback(lambda f: print(repr(f.exception() or f.result())))\n"
    )
    assert said in command([sys.executable, "-c", script + ending], check=False).stdout.decode()


def test_an_executor_says_what_it_waits_for(cluster, caplog, monkeypatch):
    cluster.serve(slots=0)
    monkeypatch.setattr(pump, "_PATIENT_SECONDS", 0)
    with cluster.grid as grid:
        executor = grid.executor()
        executor.submit(abs, 1)
        until(lambda: "is waiting for a host to come online" in caplog.text)


def test_a_new_connection_never_brings_other_side_files(grid, tmp_path):
    def read_after_a_break():
        socket.socket.shutdown(executor._pump._channel.socket, socket.SHUT_RDWR)
        return executor.submit(lambda: Path("side").read_text()).result(60)

    (side := tmp_path / "side").write_text("first")
    with grid.executor(files=side) as executor:
        assert read_after_a_break() == "first"
        side.write_text("second")
        with pytest.raises(futures.BrokenExecutor, match="have changed"):
            read_after_a_break()


def test_a_time_limit_for_each_call(grid):
    with grid.executor(task_timeout=0.5) as executor:
        assert "was stopped after 0.5 s" in str(executor.submit(time.sleep, 600).exception())


def test_under_asyncio(executor):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(
            *(loop.run_in_executor(executor, math.isqrt, n * n) for n in range(50))
        )

    assert asyncio.run(main()) == list(range(50))


def test_a_cancelled_job_or_a_closed_grid_breaks_the_executor(tmp_path):
    with Grid.local(slots=1) as grid:
        first, second = grid.executor(), grid.executor()
        doomed = [executor.submit(gated(tmp_path), 0) for executor in (first, second)]
        grid.job(first.status().id).cancel()
        with pytest.raises(futures.BrokenExecutor, match="is cancelled"):
            doomed[0].result()
        with pytest.raises(futures.BrokenExecutor):
            first.submit(abs, 1)
    assert "grid was closed" in str(doomed[1].exception(0))


def test_calls_are_voted_on_and_outlive_the_master(cluster, tmp_path):
    cluster.serve(slots=1)
    for owner in "ada", "bob":
        cluster.volunteer(owner)
    liar = cluster.volunteer("eve", program=LIAR)
    os.environ["BITDEW_HOME"] = str(cluster.submitter("sam"))
    with Grid().executor() as executor:
        while not executor.status().expelled:
            assert list(executor.map(math.exp, range(100))) == list(map(math.exp, range(100)))
        assert executor.status().expelled == ["eve"]
        liar.kill()
        assert len(executor.submit(bytes, 2_000_000).result()) == 2_000_000

        waiting = [executor.submit(gated(tmp_path), number) for number in range(5)]
        until((tmp_path / "began-0").exists)
        cluster.master.kill()
        (tmp_path / "gate").touch()
        cluster.serve(slots=1, listen=cluster.login.address)
        assert [future.result() for future in waiting] == list(range(5))
        assert (executor.status().expelled, executor.status().quorum) == (["eve"], 3)
    until(lambda: [job.state for job in Grid().jobs()] == ["done", "done"])
