from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.jobs.spec import MAP_STAGE, Certify
from bitdew.wire.messages import Excuse
from certify.receipts import Claim, Outcome
from master.core.hosts import MASTER
from master.core.scheduler import FalseClaim
from support.model import Model, pool, truth


def test_an_honest_pool_runs_each_task_on_two_owners():
    model = pool("ada", "ada", "ada", "bob", "cyd")
    model.step_seconds = 0  # so that nothing lags
    model.submit("j", 30, 3, 4, sampled=True)
    model.run()
    status, output = model.finished["j"]
    assert output == truth("j", 30, 3, 4, sampled=True)
    assert (status.runs, status.disputes) == (2 * status.tasks + status.spot_checks, 0)
    assert set(Counter((host[:3], task.id) for host, task in model.assigned).values()) == {1}


def test_a_check_is_assigned_only_after_the_first_receipt_and_cannot_read_it():
    model = pool("ada", "bob", "cyd")
    model.submit("j", 1, 1)
    ((run, (first, task)),) = model.pending.items()
    model.complete(run)
    ((checker, same),) = model.pending.values()
    assert same == task and checker.owner != first.owner
    output = model.outcome(task).output
    assert not model.placement.grant(checker.site, output)
    assert not model.placement.grant(checker.site, output[:-1] + "0")


def test_checkers_are_drawn_by_owner_not_by_host():
    crew = pool(*["many"] * 20, "ada", "bob").submit("j", 1).crew
    drawn = Counter(owner for _ in range(1000) for owner in crew.draw(1, {"ada"}))
    assert 450 < drawn["bob"] == 1000 - drawn["many"] < 550


def test_one_owner_waits_for_a_second():
    model = pool("ada", "ada", arbiter=False)
    model.submit("j", 3)
    model.run()
    assert model.status("j").waiting == "waiting for a second owner"
    model.host("bob")
    model.run()
    assert model.finished["j"][1] == truth("j", 3)


def test_a_dispute_without_a_trusted_slot_waits_and_says_why():
    model = pool("ada", "bob", "eve", arbiter=False)
    model.liars = {"eve"}
    model.submit("j", 6)
    model.run()
    assert "to settle a dispute" in model.status("j").waiting
    model.host("trusted", trusted=True)
    model.run()
    assert model.finished["j"][1] == truth("j", 6)


def test_what_a_caught_coalition_got_through_is_redone():
    model = pool("eve", "mal")
    model.liars = {"eve", "mal"}
    job = model.submit("j", 8, 2)
    while job.ledger.progress.certified[1] < 2:  # folds now rest on wrong maps
        model.step()
    model.host("ada")
    model.host("bob")
    model.run()
    status, output = model.finished["j"]
    assert output == truth("j", 8, 2)
    assert sorted(status.expelled) == ["eve", "mal"] and status.quorum == 4


def test_a_losers_votes_are_void_in_other_jobs():
    model = pool()
    model.host("eve", slots=4)
    model.host("ada", slots=4)

    def advance(job, number):
        runs = model.pending.items()
        model.complete(next(r for r, (_, t) in runs if (t.job, t.id.number) == (job, number)))

    model.submit("other", 2)
    advance("other", 0)
    advance("other", 0)
    assert model.status("other").certified == 1
    model.liars = {"eve"}
    model.submit("j", 1)
    for _ in "first", "check", "arbiter":
        advance("j", 0)
    assert model.status("j").expelled == ["eve"]
    assert model.status("other").certified == 0


def test_one_volunteer_cannot_fail_a_job():
    model = pool("eve", "ada", "bob")
    model.submit("j", 10)
    while model.pending:
        run, (host, _) = next(iter(model.pending.items()))
        model.complete(run, Outcome(failure="boom") if host.owner == "eve" else None)
    assert model.finished["j"][1] == truth("j", 10)


def test_a_claim_about_another_task_is_refused():
    model = pool("eve")
    model.submit("j", 1)
    ((run, (host, task)),) = model.pending.items()
    with pytest.raises(FalseClaim):
        model.scheduler.claim(host, Claim(run, b"other", model.outcome(task), 1), [], 1)


def test_a_private_job_never_reaches_a_stranger():
    model = pool("ada", "bob", arbiter=False)
    model.submit("j", 4, 2, certify=Certify.TRUSTED, replica=2)
    assert model.status("j").waiting == "waiting for a trusted host"
    model.host("trusted", trusted=True)
    model.run()
    assert "j" in model.finished
    assert {site for site, _ in model.assigned + model.fetches} == {"trusted", MASTER}


def test_folds_start_before_the_last_map():
    model = Model()
    model.host("a", trusted=True)
    model.submit("j", 16, 1, 4)
    model.run()
    stages = [task.id.stage for _, task in model.assigned]
    assert MAP_STAGE in stages[stages.index(1) :]


def test_slices_go_to_their_partitions_host_as_maps_are_certified():
    model = Model()
    for name in "ab":
        model.host(name, trusted=True)
    job = model.submit("j", 8, 2, 8)
    for _ in range(4):
        model.step()
    slices = [(site, int(name[65:])) for site, name in model.fetches]
    assert len(slices) >= 3
    assert all(job.flow.tokens[part].name == site for site, part in slices)


def test_replicas_go_to_different_owners():
    model = pool("ada", "ada", "ada", "bob", arbiter=False)
    model.submit("j", 20, replica=2)
    owners = {}
    for site, name in model.fetches:
        owners.setdefault(name, []).append(site[:3])
    assert len(owners) == 20 and all(len(sites) == 2 for sites in owners.values())
    assert all(sorted(sites) == ["ada", "bob"] for sites in owners.values())


def test_only_the_output_outlives_a_job():
    model = pool("ada", "bob")
    model.submit("j", 4, 2)
    model.run()
    kept = {chunk.id for chunk in model.finished["j"][1].chunks}
    for _, task in model.assigned:
        for name in (model.outcome(task).output, *(chunk.id for chunk in task.needs)):
            assert list(model.placement.holders(name)) == [MASTER] * (name in kept)


def test_submitters_share_the_pool_evenly_however_many_jobs_they_have():
    model = Model()
    model.host("a", slots=4, trusted=True)
    for number in range(5):
        model.submit(f"greedy{number}", 200, submitter="greedy")
    model.submit("modest", 200, submitter="modest")
    model.assigned.clear()
    for _ in range(200):
        model.complete(min(model.pending))
    shares = Counter(task.job for _, task in model.assigned)
    assert 90 <= shares["modest"] <= 110
    assert all(15 <= shares[f"greedy{number}"] <= 25 for number in range(5))


def test_time_remaining_follows_the_pace():
    model = Model()
    model.host("a", trusted=True)
    model.submit("j", 100)
    for _ in range(25):
        model.step()
    assert model.status("j").remaining_seconds == pytest.approx(75)


@settings(max_examples=300)
@given(
    seed=st.integers(0, 10**6),
    maps=st.integers(1, 20),
    partitions=st.integers(0, 3),
    fan_in=st.integers(2, 5),
    sampled=st.booleans(),
    certify=st.sampled_from([Certify.VOTE, Certify.TRUSTED]),
)
def test_any_order_of_losses_and_lies_ends_in_the_right_output(
    seed, maps, partitions, fan_in, sampled, certify
):
    shape = {"partitions": partitions, "fan_in": fan_in, "sampled": sampled and partitions > 0}
    model = Model(seed)
    model.liars = {"eve"}
    model.submit("j", maps, certify=certify, **shape)
    for number in range(150):
        hosts = list(model.scheduler.hosts.values())
        if hosts and model.rng.random() < 0.1:
            model.lose(model.rng.choice(hosts))
        elif model.rng.random() < 0.15:
            owner = model.rng.choice(["ada", "bob", "cyd", "eve", "lab"])
            model.host(f"h{number}", owner, model.rng.randint(1, 2), trusted=owner == "lab")
        model.act()
        if model.pending:
            model.step()
    model.host("own", MASTER, trusted=True, own=True, reserved=True)
    model.run()
    assert model.finished["j"][1] == truth("j", maps, **shape)
    assert set(model.status("j").expelled) <= {"eve"}


def test_a_large_job_does_not_starve_the_end_of_a_small_one():
    model = pool("ada", "bob")
    model.submit("large", 3000, submitter="greedy")
    model.submit("small", 8, 2, submitter="modest")
    for _ in range(200):
        model.complete(min(model.pending))
    assert list(model.finished) == ["small"]


def test_without_checks_a_recomputation_replaces_what_was_lost():
    model = pool("ada", arbiter=False)
    job = model.submit("j", 4, 1, 4, certify=Certify.OFF)
    model.complete(min(model.pending))
    model.lose(model.scheduler.hosts["ada0"])
    model.liars = {model.host("bob").owner}
    model.run()
    assert model.status("j").state == "done" and not job.record.disputes


def test_a_job_waits_for_absent_hosts_that_might_run_it():
    model = Model()
    model.scheduler.enrolled = {"ada", "bob"}
    model.submit("j", 1, certify=Certify.OFF)
    for name, trusted in ("own", True), ("ada", False):
        host = model.host(name, trusted=trusted)
        model.act()
        model.scheduler.abandon(host, model.pending.popitem()[0], Excuse.UNFIT, "no library")
        model.act()
        assert "no library" in model.status("j").waiting
    model.lose(host)
    model.host("ada")  # mended
    model.run()
    assert model.status("j").state == "done"
