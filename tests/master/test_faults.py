"""Hosts that lag, leave, return or fail, as the scheduler sees them."""

import pytest

from bitdew.data.names import DataChunk
from bitdew.jobs.spec import Certify, Checkpoint
from bitdew.wire.messages import Carried, Excuse, Resume
from certify.receipts import Claim, Outcome
from master.core.hosts import MASTER
from support.model import Model, truth


def play(model, slowness, before=lambda host, task: None):
    """Runs on the model's clock: a task takes a second times its host's slowness."""
    began = {}
    while not model.finished:
        for run, (host, _) in list(model.pending.items()):
            if run in model.pending and host.runs[run].started is not None:
                began.setdefault(run, model.now)
                if model.now - began[run] >= slowness.get(host.name, 1) - 1e-6:
                    before(*model.pending[run])
                    model.complete(run)
        model.now += 0.1
        model.act()
        assert model.now < 1000
    return model.now, model.status("j")


def timed_pool(count, **options):
    model = Model()
    model.step_seconds = 0
    for number in range(count):
        model.host(f"h{number}", **options)
    return model


def carried(model, run):
    assign = model.assignments[run]
    return Carried(run, assign.task.job, assign.task.id, assign.seal, assign.partners)


def save(model, run, seconds=5.0):
    host, _ = model.pending[run]
    model.now += seconds
    checkpoint = Checkpoint((DataChunk.of(f"{run} {seconds}".encode()),), seconds)
    model.scheduler.saved(host, run, checkpoint, model.now)
    model.act()
    return checkpoint


def test_a_calm_pool_starts_no_backups():
    model = timed_pool(8, trusted=True)
    model.submit("j", 160)
    seconds, status = play(model, {})
    assert (status.runs, status.backups) == (160, 0) and seconds < 1.15 * 20


@pytest.mark.parametrize("slowness", [20, 10_000], ids=["slow", "never done"])
@pytest.mark.parametrize("trusted", [True, False], ids=["trusted", "voting"])
def test_two_laggers_do_not_hold_up_the_end(slowness, trusted):
    model = timed_pool(8, trusted=trusted)
    model.submit("j", 160)
    seconds, status = play(model, {"h0": slowness, "h1": slowness})
    work = 160 if trusted else 320
    assert seconds < 1.2 * work / 6 and status.runs <= 1.05 * work
    assert model.finished["j"][1] == truth("j", 160)


def test_a_late_host_is_pinged():
    model = timed_pool(2, trusted=True)
    model.submit("j", 10)
    play(model, {"h0": 10_000})
    assert set(model.probed) == {"h0"}


def test_a_new_host_holds_only_what_it_has_shown_it_can_do():
    model = Model()
    model.step_seconds = 0
    host = model.host("greedy", slots=1000)
    model.submit("j", 500, certify=Certify.OFF)
    assert len(host.runs) == 8
    for _ in range(8):
        model.step()
    assert len(host.runs) == 16


def test_a_run_from_before_a_lost_connection_counts_once():
    model = timed_pool(1)
    model.submit("j", 1)
    ((run, (host, task)),) = model.pending.items()
    model.lose(host)
    for _ in range(2):
        host = model.host("h0")
        model.scheduler.resume(host, Resume(["j"], [carried(model, run)]), model.now)
        claim = Claim(run, task.digest(), model.outcome(task), 1)
        model.scheduler.claim(host, claim, [host.site], model.now)
        model.lose(host)
    assert len(model.scheduler.jobs["j"].ledger.tasks[task.id].tally.votes) == 1
    assert model.status("j").runs == 1


def test_a_run_cannot_be_resumed_by_another_host_or_without_its_seal():
    model = timed_pool(1)
    model.submit("j", 1)
    ((run, (host, _)),) = model.pending.items()
    model.lose(host)
    forged = carried(model, run)
    forged.seal = bytes(16)
    for name, claimed in ("thief", carried(model, run)), ("h0", forged):
        host = model.host(name)
        model.scheduler.resume(host, Resume(["j"], [claimed]), model.now)
        assert not host.runs


def test_a_resumed_result_is_one_vote_between_both_owners_and_blames_neither():
    model = timed_pool(1)
    model.submit("j", 1)
    ((run, (first, _)),) = model.pending.items()
    checkpoint = save(model, run)
    model.lose(first)
    model.host("second")
    model.act()
    (run,) = model.pending
    assert model.assignments[run].resume == checkpoint
    model.liars = {"second"}  # as if the checkpoint were poisoned
    model.complete(run)
    model.host("h0")
    model.act()
    assert not model.pending  # its author may not check it
    model.host("own", MASTER, trusted=True, own=True, reserved=True)
    model.act()
    assert [model.assignments[run].resume for run in model.pending] == [None]
    model.run()
    assert model.finished["j"][1] == truth("j", 1) and not model.status("j").expelled


@pytest.mark.parametrize("author_is_trusted", [True, False])
def test_a_trusted_run_resumes_only_a_trusted_checkpoint(author_is_trusted):
    model = timed_pool(1, trusted=author_is_trusted)
    model.submit("j", 1)
    ((run, (first, _)),) = model.pending.items()
    save(model, run, 5.0)
    latest = save(model, run, 9.0)
    model.lose(first)
    model.host("second", trusted=True)
    model.act()
    (run,) = model.pending
    assert model.assignments[run].resume == (latest if author_is_trusted else None)


def test_a_checkpoint_cannot_name_other_data():
    model = timed_pool(1)
    model.submit("other", 1, submitter="bob", certify=Certify.TRUSTED)
    model.submit("j", 1)
    ((run, (first, _)),) = model.pending.items()
    model.scheduler.saved(first, run, Checkpoint((DataChunk.of(b"other 0"),), 5.0), model.now)
    model.lose(first)
    model.host("second")
    model.act()
    assert [model.assignments[run].resume for run in model.pending] == [None]


@pytest.mark.parametrize(("seconds", "copies"), [(0.01, 1), (600, 2)])
def test_an_output_is_copied_only_if_that_costs_less_than_the_risk(seconds, copies):
    model = timed_pool(3, trusted=True)
    model.step_seconds = model.claimed_seconds = seconds
    model.submit("j", 30, 1, 30)
    run = min(model.pending)
    _, task = model.pending[run]
    model.complete(run)
    assert len(model.placement.holders(model.outcome(task).output)) == copies


def test_only_what_has_no_copy_left_is_recomputed():
    model = timed_pool(2, trusted=True)
    model.submit("j", 10, 1, 10)
    for _ in range(6):
        model.complete(min(model.pending))
    made = {host: {t.id for h, t in model.assigned if h == host} for host in ("h0", "h1")}
    model.assigned.clear()
    model.lose(model.scheduler.hosts["h0"])
    model.run()
    again = {task.id for _, task in model.assigned}
    assert made["h0"] <= again and not made["h1"] & again


def test_a_host_that_fails_everything_is_rested_but_if_all_do_the_job_is_to_blame():
    for broken, state in ({"h0"}, "done"), ({"h0", "h1"}, "failed"):
        model = timed_pool(2, trusted=True)
        model.submit("j", 30)
        while model.pending:
            run = min(model.pending)
            failing = model.pending[run][0].name in broken
            model.complete(run, Outcome(failure="boom") if failing else None)
        assert model.status("j").state == state
        assert sum(host == "h0" for host, _ in model.assigned) < 15


def test_a_task_that_needs_more_memory_moves_to_a_host_that_has_it():
    model = timed_pool(2, memory=100)
    model.submit("j", 1, certify=Certify.OFF)
    run, (host, _) = model.pending.popitem()
    model.scheduler.abandon(host, run, Excuse.MEMORY, "MemoryError")
    model.act()
    assert not model.pending and "more memory" in model.status("j").waiting
    model.host("big", memory=200)
    model.run()
    assert model.status("j").state == "done"


def test_a_host_that_takes_everything_and_returns_nothing_does_not_hang_the_job():
    model = timed_pool(1, slots=8)
    model.submit("j", 8, 1, 8)
    for name in "abc":
        model.host(name)
    assert play(model, {"h0": 10_000})[0] < 60


def test_speed_does_not_help_a_coalition_to_check_itself():
    wrong = 0
    for seed in range(60):
        model = Model(seed)
        model.step_seconds = 0
        for number in range(10):
            model.host(f"h{number}")
        job, lied = model.submit("j", 60), []

        def lie_once(host, task, model=model, job=job, lied=lied):
            first = not job.ledger.tasks[task.id].tally.votes
            if host.name in ("h0", "h1") and not lied and first and task.id.number >= 50:
                lied.append(task.id)
            model.liars = {"h0", "h1"} if task.id in lied else set()

        model.host("own", MASTER, trusted=True, own=True, reserved=True)
        play(model, {"h0": 0.1, "h1": 0.1, "own": 5}, lie_once)
        wrong += model.finished["j"][1] != truth("j", 60)
    assert 0 < wrong <= 14  # a fair draw gives one in nine


def test_checks_go_only_to_owners_with_the_memory_for_them():
    model = timed_pool(3, memory=100)
    for name in "abc":
        model.host(name, memory=200)
    model.submit("j", 12)
    model.step_seconds = 1
    while model.pending:
        run = model.rng.choice(list(model.pending))
        if model.pending[run][0].memory < 200:
            model.scheduler.abandon(model.pending.pop(run)[0], run, Excuse.MEMORY, "MemoryError")
            model.act()
        else:
            model.complete(run)
    assert model.status("j").state == "done"


def test_an_owner_misled_by_their_own_checkpoint_is_not_expelled():
    model = timed_pool(1)
    model.submit("j", 1)
    ((run, (host, _)),) = model.pending.items()
    save(model, run)
    model.lose(host)
    model.liars = {model.host("h0").owner}
    model.run()
    model.host("own", MASTER, trusted=True, own=True, reserved=True)
    model.run()
    assert model.finished["j"][1] == truth("j", 1) and not model.status("j").expelled


def test_one_broken_host_does_not_fail_an_unchecked_job():
    model = timed_pool(4)
    model.submit("j", 20, certify=Certify.OFF)
    while model.pending:
        run = min(model.pending)
        model.complete(run, Outcome(failure="boom") if model.pending[run][0].name == "h0" else None)
    assert model.finished["j"][1] == truth("j", 20)
