"""What is this host's own trouble does not pass for the job's, or for a bad record."""

from dataclasses import replace

import pytest
from pytest_twisted import ensureDeferred
from twisted.internet.defer import CancelledError, Deferred

from bitdew.limits import MIB
from bitdew.wire.messages import Excuse
from certify.receipts import Outcome
from support.sandboxes import chiefly, eventually
from volunteer.runner import CannotRun


@ensureDeferred
async def test_no_record_is_skipped_for_what_the_sandbox_refuses(hosts):
    host = hosts.add(60)
    body = "if line == 'b': open(os.path.dirname(os.environ['HOME']) + '/new', 'w')"
    with pytest.raises(CannotRun, match=r"sandbox refused .* in\.txt, line 2: ") as caught:
        await host.run(hosts.job(body, 5))
    assert caught.value.excuse is Excuse.UNFIT
    assert "This ran in a sandbox" in (await host.run(hosts.job(body))).outcome.failure
    host.pool.end_job("job")
    quoting = hosts.job("if line == 'b': int('PermissionError: [Errno 13]')", 5)
    assert host.keys(await host.run(quoting)) == "acde"


@chiefly("landlock")
@ensureDeferred
async def test_threads_that_do_not_fit_are_a_lack_of_memory(hosts):
    host = hosts.add(60, memory=100 * MIB)
    body = "threading.stack_size(200 << 20); threading.Thread().start()"
    for skip_bad in 0, 5:
        with pytest.raises(CannotRun, match="can't start new thread") as caught:
            await host.run(hosts.job(body, skip_bad))
        assert caught.value.excuse is Excuse.MEMORY


@chiefly("bubblewrap")
@ensureDeferred
async def test_a_python_that_no_longer_starts_is_the_hosts_trouble(hosts, tmp_path):
    host = hosts.add()
    sandbox = host.pool._sandbox
    sandbox.runtime = replace(sandbox.runtime, python=tmp_path / "uninstalled")
    host.pool.rest()
    with pytest.raises(CannotRun, match=r"(?s)cannot start a task.*No such file") as caught:
        await host.run(hosts.job(""))
    assert caught.value.excuse is Excuse.UNFIT


@chiefly("landlock")
@ensureDeferred
async def test_a_comparison_does_not_hide_why_a_job_does_not_load(hosts):
    host, chunk = hosts.add(), hosts.put(b"result")
    job, rivals = hosts.job("("), [Outcome(chunk.id, chunk.size)] * 2
    with pytest.raises(CannotRun, match="SyntaxError"):
        await host._runner.run(job, hosts.task, rivals, compare_first=True)


@chiefly("landlock")
@ensureDeferred
async def test_an_agent_that_is_ending_does_not_retry_the_task_that_it_killed(hosts):
    host = hosts.add(60)
    run = Deferred.fromCoroutine(host.run(hosts.job("Path('started').touch(); signal.pause()")))
    await eventually(lambda: any(host.folder.glob("tasks/*/home/work/started")))
    await host.pool.close()
    assert not any(host.folder.glob("tasks/*/home"))
    with pytest.raises(CancelledError):
        await run


@chiefly("bubblewrap")
@ensureDeferred
async def test_large_results_are_compared_inside_the_sandbox(hosts):
    host, body = hosts.add(60), "import numpy; yield line, numpy.full(50_000, {})"
    rival = (await host.run(hosts.job(body.format(0.3)))).outcome
    host.pool.end_job("job")
    finished = await host.run(hosts.job(body.format(0.1 + 0.2)), rivals=[rival])
    assert finished.outcome != rival
    assert finished.alike == (rival,)
