"""Bans, credit, sampling and tolerance, on the scheduler's model."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from bitdew.jobs.spec import Certify
from bitdew.wire.messages import Resume
from certify.receipts import Outcome
from certify.reputation import PROVEN_AFTER
from master.core.instructions import Introduce
from support.model import Model, pool, truth

FIVE = "ada", "bob", "cyd", "dan", "eli"


def finish(model, job, maps=12, *arguments, **options):
    model.submit(job, maps, *arguments, **options)
    model.run()
    return model.finished[job][0]


def proven(model):
    model.step_seconds = 0
    for host in model.scheduler.hosts.values():
        model.scheduler.reputations[host.owner].clean = PROVEN_AFTER
    return model


def test_three_lost_jobs_ban_an_owner():
    model = pool(*FIVE, "eve")
    model.liars = {"eve"}
    for job in "abc":
        assert not model.scheduler.reputations["eve"].banned
        assert finish(model, job).refuted == ["eve"]
    assert [o for o, r in model.scheduler.reputations.items() if r.banned] == ["eve"]


def test_a_loser_on_another_platform_leaves_each_job_but_is_not_banned():
    model = pool(*FIVE)
    model.host("eve", platform="win32 arm64")
    model.liars = {"eve"}
    for job in "abcd":
        assert finish(model, job).expelled == ["eve"]
    assert (
        model.scheduler.reputations["eve"].lost,
        model.scheduler.reputations["eve"].excused,
    ) == ([], 4)


def test_a_job_whose_result_depends_on_the_host_bans_nobody():
    model = pool(*FIVE)
    model.submit("j", 12)
    while model.pending:
        run, (host, task) = next(iter(model.pending.items()))
        model.complete(run, model.outcome(task, 1 + [*FIVE, "master"].index(host.owner)))
    assert sorted(model.status("j").expelled) == list(FIVE)
    assert not any(reputation.lost for reputation in model.scheduler.reputations.values())


def test_credit_is_for_certified_work_only_and_stalling_adds_none():
    model = pool(*FIVE, "eve")
    model.liars, model.step_seconds = {"eve"}, 0
    model.submit("j", 30)
    while model.pending:
        run, (host, _) = next(iter(model.pending.items()))
        model.claimed_seconds = 500 if host.owner == "ada" else 1
        model.now += 1
        model.complete(run)
    reputations = model.scheduler.reputations
    assert reputations.credit("eve") == (0, 0)
    assert all(reputations[o].seconds == reputations[o].tasks > 0 for o in FIVE)
    unchecked = pool(*FIVE, arbiter=False)
    finish(unchecked, "j", certify=Certify.OFF)
    assert not any(reputation.tasks for reputation in unchecked.scheduler.reputations.values())


def test_adaptive_checks_newcomers_in_full_and_proven_owners_by_sample():
    model = pool(*FIVE, arbiter=False)
    model.step_seconds = 0
    assert finish(model, "new", 40, certify=Certify.ADAPTIVE).runs == 80
    finish(model, "earning", 200, certify=Certify.ADAPTIVE)
    status = finish(model, "proven", 400, certify=Certify.ADAPTIVE)
    assert 400 < status.runs < 440 and status.checks.unchecked == 800 - status.runs
    assert finish(model, "voting", 40).runs == 80


def test_one_loser_has_all_of_an_adaptive_job_checked():
    model = proven(pool(*FIVE, "eve"))
    model.liars = {"eve"}
    status = finish(model, "j", 400, 2, 8, certify=Certify.ADAPTIVE)
    assert model.finished["j"][1] == truth("j", 400, 2, 8)
    assert status.checks.unchecked == 0 and model.scheduler.reputations["eve"].clean == 0


@pytest.mark.parametrize("claimed", ["failure", "skip"])
def test_a_proven_owner_cannot_fail_a_job_or_drop_a_record(claimed):
    model = proven(pool(*FIVE, "eve"))
    model.submit("j", 12, certify=Certify.ADAPTIVE, skip_bad=100)
    while model.pending:
        run, (host, task) = next(iter(model.pending.items()))
        skip = replace(model.outcome(task, True), skipped=(("line 1", "bad"),))
        lie = skip if claimed == "skip" else Outcome(failure="boom")
        model.complete(run, lie if host.owner == "eve" else None)
    assert model.finished["j"][1] == truth("j", 12) and not model.status("j").skipped


def test_a_spot_check_catches_a_pool_that_is_all_coalition():
    model = pool("eve", "mal")
    model.liars, model.step_seconds = {"eve", "mal"}, 0
    model.submit("j", 120)
    while model.pending:
        on_trusted = [run for run, (host, _) in model.pending.items() if host.trusted]
        model.complete((on_trusted or list(model.pending))[0])
    assert model.finished["j"][1] == truth("j", 120) and model.status("j").spot_checks == 1


@pytest.mark.parametrize("arbiter", [True, False], ids=["trusted slot", "third owner"])
def test_rounding_costs_a_comparison_and_no_run(arbiter):
    model = pool(*FIVE, arbiter=arbiter)
    model.rounding, model.step_seconds = {owner: owner.encode() for owner in FIVE}, 0
    status = finish(model, "j", 20, 2, 4)
    assert (status.expelled, status.disputes, status.runs) == ([], 0, 2 * status.tasks)
    assert status.checks.rounded == status.checks.agreed == status.tasks


def test_two_owners_who_round_differently_need_nobody_else():
    model = pool("ada", "bob", arbiter=False)
    model.rounding = {"ada": b"other"}
    assert finish(model, "j", 6, 2).checks.rounded == model.status("j").tasks


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans(), st.integers(2, 4), st.integers(1, 9))
def test_on_mixed_cpus_only_the_liar_loses(seed, arbiter, quorum, kinds):
    owners = [f"owner{number}" for number in range(12)]
    model = pool(*owners, "eve", arbiter=arbiter, seed=seed)
    model.rounding = {owner: bytes([number % kinds]) for number, owner in enumerate(owners)}
    model.liars = {"eve"}
    status = finish(model, "j", 8, quorum=quorum)
    assert set(status.expelled) <= {"eve"}
    lies = {model.outcome(task, True).output for _, task in model.assigned}
    assert lies.isdisjoint(chunk.id for chunk in model.finished["j"][1].chunks)


def test_a_host_that_offers_no_slots_loses_its_work_and_is_drawn_for_none():
    model = Model()
    away, _, _ = (model.host(owner) for owner in ("ada", "bob", "cyd"))
    model.submit("j", 9, 2)
    model.scheduler.offer(away, 0, 0, "in use", model.now)
    model.pending = {run: entry for run, entry in model.pending.items() if entry[0] is not away}
    before = Counter(host for host, _ in model.assigned)["ada"]
    model.run()
    assert model.finished["j"][1] == truth("j", 9, 2)
    assert Counter(host for host, _ in model.assigned)["ada"] == before


def test_a_job_that_was_closed_on_a_resting_host_is_opened_there_again():
    model = Model()
    host = model.host("ada", trusted=True)
    model.submit("j", 3)
    model.scheduler.offer(host, 0, 0, "draining", model.now)
    model.scheduler.resume(host, Resume(["j"], []), model.now)
    model.scheduler.offer(host, 1, 0, "", model.now)
    assert Introduce("ada", "j") in model.scheduler.instructions(model.now)
