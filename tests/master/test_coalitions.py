"""Tricks that would give a coalition a better draw, and mishaps that must hurt no honest job."""

from contextlib import suppress

import pytest

from bitdew.jobs.spec import Certify
from bitdew.wire.messages import Carried, Excuse, Resume
from certify.receipts import Claim, Outcome
from master.core.hosts import MASTER
from master.core.scheduler import FalseClaim
from support.model import Model, pool, truth

GIB = 1 << 30


def run_of(model, host, job="j"):
    return next(run for run, (h, task) in model.pending.items() if h is host and task.job == job)


def test_claiming_to_need_memory_does_not_narrow_the_draw():
    checkers = set()
    for seed in range(10):
        model = Model(seed)
        eve = model.host("eve", memory=64 * GIB)
        model.submit("j", 1)
        model.host("mal", memory=1000 * GIB)
        for owner in "ada", "bob", "cyd":
            model.host(owner, memory=4 * GIB)
        run = run_of(model, eve)
        del model.pending[run]
        model.scheduler.abandon(eve, run, Excuse.MEMORY, "so it says")
        model.act()
        model.step()
        checkers |= {host.owner for host, _ in model.pending.values()}
    assert checkers == {"ada", "bob", "cyd"}


def test_owners_settle_a_dispute_that_is_too_large_for_the_trusted_slot():
    model = Model()
    model.host("own", MASTER, trusted=True, own=True, reserved=True, memory=GIB)
    for owner in "eve", *"abcdefgh":
        model.host(owner, memory=8 * GIB)
    model.liars = {"eve"}
    model.submit("j", 1)
    while model.pending:
        run, (host, _) = next(iter(model.pending.items()))
        if host.trusted:
            del model.pending[run]
            model.scheduler.abandon(host, run, Excuse.MEMORY, "too large")
            model.act()
        else:
            model.complete(run)
    assert model.finished["j"][1] == truth("j", 1)
    assert (model.status("j").expelled, model.status("j").refuted) == (["eve"], [])


def test_losing_in_another_job_takes_no_lie_back_for_free():
    model = pool()
    eve = model.host("eve", slots=2)
    model.liars = {"eve"}
    model.submit("j", 1)
    model.submit("other", 1)
    model.host("ada")
    model.complete(run_of(model, eve))
    junk = Claim(run_of(model, eve, "other"), b"junk", Outcome(failure="none"), 0)
    with suppress(FalseClaim):
        model.scheduler.claim(eve, junk, [], model.now)
    model.act()
    assert model.status("j").quorum == 3 and model.status("other").refuted == ["eve"]


def test_leaving_and_coming_back_buys_no_second_seat():
    model = pool(*"abcdef", arbiter=False)
    model.step_seconds = 0
    model.submit("j", 1, quorum=3)
    model.step()
    (left, (partner, task)), (honest, _) = model.pending.items()
    del model.pending[left]
    model.scheduler.offer(partner, 0, 0, "away", 0)
    model.act()
    (replacement,) = model.pending.keys() - {honest}
    model.scheduler.offer(partner, 1, 0, "", 0)
    carried = Carried(left, "j", task.id, model.assignments[left].seal, ())
    model.scheduler.resume(partner, Resume(["j"], [carried]), 0)
    assert left in partner.runs
    model.pending[left] = partner, task
    model.complete(left)
    model.complete(replacement)
    assert "j" not in model.finished
    model.complete(honest)
    assert "j" in model.finished


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("certify", [Certify.VOTE, Certify.OFF])
def test_a_lost_result_is_replaced_by_one_that_rounds_differently(trusted, certify):
    model = Model()
    model.step_seconds, model.rounding = 0, {"lab": b"other", "twin": b"other"}
    early = [model.host("lab", trusted=trusted), model.host("twin", trusted=trusted)]
    job = model.submit("j", 4, 1, 4, certify=certify)
    while not job.ledger.progress.certified[0]:
        model.step()
    for host in early:
        model.lose(host)
    model.host("own", MASTER, trusted=True, own=True, reserved=True)
    for owner in "ada", "bob", "cyd":
        model.host(owner)
    model.run()
    assert model.status("j").state == "done" and not model.status("j").refuted


def test_a_result_that_could_not_be_compared_counts_towards_no_ban():
    model = pool("eve")
    model.liars = {"eve"}
    model.submit("j", 1)
    model.host("ada")
    model.step()
    model.lose(model.scheduler.hosts["eve0"])
    model.run()
    assert (model.status("j").expelled, model.status("j").refuted) == (["eve"], [])


def test_a_spot_check_that_times_out_fails_no_job():
    model = pool("ada", "bob")
    model.step_seconds, timed_out = 0, 0
    model.submit("j", 120)
    while model.pending:
        run, (host, _) = max(model.pending.items(), key=lambda entry: entry[1][0].trusted)
        spot = host.runs[run].spot
        timed_out += spot
        model.complete(run, Outcome(failure="too long") if spot else None)
    assert timed_out and model.finished["j"][1] == truth("j", 120)
