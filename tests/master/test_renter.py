import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.data.attributes import Attributes
from bitdew.data.names import DataChunk
from bitdew.jobs.goals import Goal
from bitdew.jobs.spec import Certify
from master.core.data.holdings import Kind
from master.core.hosts import MASTER
from master.core.renting.budget import bill_of
from master.core.sites import NodeRole, Policy, Trouble
from master.simulation import deadlines, shuffle
from support.renting import Rig, site


def with_desktops(rig, count=4):
    for number in range(count):
        rig.model.host(f"desk{number}")
    return rig


def test_just_enough_is_rented_and_nothing_if_the_desktops_suffice():
    bills = []
    for deadline in 1300, 800, 400:
        rig = with_desktops(Rig())
        rig.submit("j", 200, goal=Goal(deadline))
        assert rig.finish("j") <= deadline
        rig.run(5)
        assert not rig.alive and not rig.fleet.nodes and rig.spent == pytest.approx(rig.bill)
        bills.append(rig.bill)
    # The desktops certify a task in 5 seconds, and a task on a node costs 0.01.
    assert bills[0] == 0 and 0.4 <= bills[1] < 0.6 and 1.2 <= bills[2] < 1.5


def test_an_unreachable_deadline_rents_nothing():
    for goal, why in (Goal(100), "quickest plan takes"), (Goal(400, max_cost=0.5), "would cost"):
        rig = with_desktops(Rig())
        rig.submit("j", 200, goal=goal)
        rig.run(30)
        assert rig.outlook("j").prospect == "unreachable" and why in rig.outlook("j").note
        rig.run(90)
        assert not rig.machines


def test_an_unreachable_deadline_is_planned_seldom_but_at_once_when_hosts_come(monkeypatch):
    rig, plans = with_desktops(Rig(site(max_nodes=0)), 2), []
    situation = rig.renter.appraiser.situation
    monkeypatch.setattr(
        rig.renter.appraiser, "situation", lambda *given: plans.append(1) or situation(*given)
    )
    rig.submit("j", 500, goal=Goal(3000))
    rig.run(600)
    assert rig.outlook("j").prospect == "unreachable" and 0 < len(plans) < 30
    before = len(plans)
    for number in range(20):
        rig.model.host(f"more{number}")
    rig.run(1)
    assert len(plans) == before + 1


def test_nodes_go_when_the_tasks_turn_out_to_be_endless():
    rig = with_desktops(Rig())
    rig.task_seconds = lambda host, task: 10 if task.id.number < 60 else 1e9
    rig.submit("j", 200, goal=Goal(300))
    rig.run(500)
    assert rig.machines and not rig.alive and rig.outlook("j").prospect == "unreachable"


def test_with_no_host_online_one_node_times_the_tasks_before_others_come():
    rig = Rig(site(slots=2))
    rig.submit("j", 100, 2, 10, goal=Goal(400))
    rig.run(20)
    assert len(rig.machines) == 1
    assert 20 + rig.finish("j") <= 400 and 1 < len(rig.machines) <= 4


def test_the_fastest_plan_spends_what_it_may():
    times = []
    for most in 0.5, 1.5:
        rig = with_desktops(Rig())
        rig.submit("j", 200, goal=Goal(fastest=True, max_cost=most))
        times.append(rig.finish("j"))
        rig.run(10)
        assert 0.8 * most < rig.bill <= most
    assert times[1] < 400 < times[0] < 900


def test_a_lagging_tail_gets_a_node():
    rig = Rig()
    rig.model.host("quick", trusted=True)
    rig.model.host("stuck", trusted=True)
    rig.task_seconds = lambda host, task: 1e9 if host.name == "stuck" else 10
    rig.submit("j", 3, goal=Goal(300))
    rig.run(12)
    rig.model.lose(rig.model.scheduler.hosts["quick"])
    assert 12 + rig.finish("j") <= 300 and rig.bill < 0.1


@pytest.mark.parametrize(
    ("policy", "goal", "rents"),
    [(Policy(), None, 0), (Policy(disputes=True), None, 1), (Policy(), Goal(1e5), 1)],
)
def test_a_dispute_that_nobody_can_settle_gets_a_node(policy, goal, rents):
    rig = with_desktops(Rig(policy=policy), 2)
    rig.model.liars = {"desk0"}
    rig.submit("j", 1, goal=goal)
    rig.run(100)
    assert len(rig.machines) == rents == ("j" in rig.model.finished) and not rig.alive


def test_the_policys_deadline_is_only_for_those_who_may_spend():
    rig = with_desktops(Rig(policy=Policy(deadline=400)))
    rig.submit("poor", 200, submitter="bob")
    rig.run(200)
    assert not rig.machines
    rig.submit("funded", 100)
    assert rig.finish("funded") <= 400
    assert {task.job for host, task in rig.model.assigned if host in rig.machines} == {"funded"}


def test_an_idle_node_goes_on_to_its_payers_next_job_and_the_bill_is_split():
    rig = Rig(site(idle_seconds=60), allowances={"ada": 10, "bob": 10})
    rig.submit("first", 2, goal=Goal(1000))
    rig.finish("first")
    rig.submit("bobs", 2, submitter="bob", goal=Goal(1000))
    rig.run(5)
    rig.submit("second", 2, goal=Goal(1000))
    rig.run(200)
    ran_on = {task.job: host for host, task in rig.model.assigned}
    assert ran_on["first"] == ran_on["second"] != ran_on["bobs"] and not rig.alive
    bills = [rig.fleet.books.spent[bill_of(job)] for job in ran_on]
    assert min(bills) > 0.02 and sum(bills) == pytest.approx(rig.spent)


def test_a_restart_does_not_lift_the_max_cost_of_a_job_that_has_ended():
    rig = Rig(site(idle_seconds=600))
    rig.submit("j", 2, goal=Goal(1000, max_cost=0.2))
    rig.finish("j")
    del rig.jobs["j"]
    rig.run(2)
    assert rig.alive
    rig.restart(1)
    rig.run(400)
    assert not rig.alive and rig.bill <= 0.2


@pytest.mark.parametrize("how", ["cancel", "off"])
def test_the_money_for_a_plan_that_was_given_up_is_free_again(how):
    rig = with_desktops(Rig(budget=1))
    rig.submit("j", 200, goal=Goal(900))
    rig.run(30)
    assert not rig.machines and rig.renter.appraiser.money("ada", "", None) < 1
    job = rig.model.scheduler.jobs["j"]
    if how == "cancel":
        rig.model.scheduler.cancel(job, rig.model.now)
    else:
        rig.renter.aim(job, Goal(), 30, rig.model.now)
    rig.run(2)
    assert rig.renter.appraiser.money("ada", "", None) == 1


def test_an_hour_that_took_all_the_money_outlasts_a_restart():
    rig = Rig(site(billing_step_seconds=3600))
    rig.submit("j", 300, goal=Goal(3500, max_cost=3.6))
    rig.run(300)
    rig.restart(30)
    rig.run(5)
    assert rig.alive == ["node-0"]


def test_a_submitter_is_not_shown_a_providers_own_words():
    rig = with_desktops(Rig())
    rig.fleet.markets["cloud"].failed(Trouble.CONFIG, f"{Trouble.CONFIG}: key=hunter2", 0)
    for payer in "ada", "operator":
        rig.submit(payer, 200, submitter=payer, goal=Goal(1e5))
    rig.run(2)
    assert rig.outlook("ada").note.endswith("cloud: bad config")
    assert "hunter2" in rig.outlook("operator").note


def test_a_node_that_was_wrongly_listed_as_gone_gains_no_rights():
    rig = Rig(site(min_nodes=1))
    rig.run(15)
    rig.kill("node-0")
    rig.run(1)
    rig.model.host("node-0", trusted=True)
    assert "node-0" not in rig.fleet.nodes
    assert not rig.model.scheduler.hosts["node-0"].may_see_private


def test_private_jobs_and_data_reach_only_the_site_that_allows_them():
    rig = Rig(
        site("public", price_per_hour=0.1, min_nodes=1),
        site("private", allow_private=True),
        site("vault", slots=0, role=NodeRole.STORAGE, min_nodes=1, allow_private=True),
        site("worker", role=NodeRole.COMPUTE, min_nodes=1),
    )
    rig.run(15)
    rig.submit("j", 20, certify=Certify.TRUSTED, goal=Goal(200))
    rig.run(15)
    placement, chunks = rig.model.placement, {}
    for private in True, False:
        chunks[private] = chunk = DataChunk.of(bytes([private]))
        attributes = Attributes(replica=9, private=private)
        placement.declare(f"d{private}", "ada", attributes, rig.model.now, Kind.NAMED)
        placement.add(f"d{private}", [chunk])
        placement.stored(MASTER, chunk.id)
    rig.finish("j")

    def sites(hosts):
        return {rig.machines[host].site.name for host in hosts if host != MASTER}

    assert sites(host for host, _ in rig.model.assigned) == {"private"}
    for private, expected in (True, {"vault"}), (False, {"vault", "public"}):
        assert sites(to for to, data in rig.model.fetches if data == chunks[private].id) == expected


@pytest.mark.parametrize("trouble", list(Trouble))
def test_another_site_stands_in_for_one_that_refuses(trouble):
    rig = with_desktops(Rig(site("cheap", price_per_hour=1), site("dear")))
    rig.troubles["cheap"] = trouble
    rig.submit("j", 200, goal=Goal(500))
    assert rig.finish("j") <= 500 and len(rig.catalog) - len(rig.machines) < 20


def test_a_site_whose_agents_never_start_is_tried_less_and_less():
    rig = Rig(site(min_nodes=4))
    rig.duds.add("cloud")
    rig.run(8000)
    assert 4 < len(rig.machines) < 20 and "never joined" in rig.fleet.markets["cloud"].trouble


def test_a_node_counts_until_its_stop_is_confirmed():
    rig = Rig(site(max_nodes=1))
    rig.submit("j", 1, goal=Goal(1000))
    rig.run(15)
    rig.deaf = True
    rig.run(300)
    (node,) = rig.fleet.nodes.values()
    assert node.state == "stopping" and not rig.alive and not rig.fleet.vacancies("cloud")
    rig.deaf = False
    rig.run(2)
    assert not rig.fleet.nodes and rig.spent == pytest.approx(rig.bill, abs=0.002)


def test_nodes_that_only_wait_for_a_full_link_are_let_go():
    rig = Rig(site(max_nodes=16))
    rig.model.claimed_seconds = 10
    rig.task_seconds = lambda host, task: max(10, 4 * len(rig.model.scheduler.hosts))
    rig.submit("j", 400, goal=Goal(10_000))
    rig.run(100)
    rig.renter.aim(rig.model.scheduler.jobs["j"], Goal(fastest=True, max_cost=100), 0, rig.time)
    rig.run(350)
    assert len(rig.machines) == 16 and len(rig.alive) <= 4


events = st.one_of(
    st.tuples(st.just("run"), st.integers(1, 80)),
    st.tuples(st.just("restart"), st.integers(0, 200), st.sampled_from([0, 0, -1e6, -30, 1e6])),
    st.tuples(st.sampled_from(["kill", "deaf", "doubt"])),
)


@settings(max_examples=20)
@given(
    st.floats(0.01, 2),
    st.sampled_from([1, 60, 300]),
    st.sampled_from(["budget", "allowance", "max_cost"]),
    st.lists(events, max_size=8),
)
def test_no_limit_is_ever_passed(limit, step, kind, happenings):
    limits = dict.fromkeys(["budget", "allowance", "max_cost"], 1e6) | {kind: limit}
    rig = Rig(
        site(billing_step_seconds=step, billing_minimum_seconds=20, max_nodes=3),
        budget=limits["budget"],
        allowances={"ada": limits["allowance"]},
    )
    rig.task_seconds = lambda host, task: 1e9
    rig.submit("j", 3, goal=Goal(fastest=True, max_cost=limits["max_cost"], task_seconds=5))
    for what, *arguments in [("run", 20), *happenings, ("run", 100)]:
        if what == "kill":
            for name in rig.alive[:1]:
                rig.kill(name)
        elif what == "deaf":
            rig.deaf = not rig.deaf
        elif what == "doubt":
            rig.fleet.doubt_clock(rig.model.now)
        else:
            getattr(rig, what)(*arguments)
        assert max(rig.bill, rig.spent) <= limit + 1e-9
    assert rig.bill <= rig.spent + 1e-9 and (rig.machines or limit < 0.4)


@pytest.mark.parametrize("seed", [1, 13])
def test_a_simulated_pool_meets_its_deadline_for_less_than_the_whole_job(seed):
    trial = deadlines.trial(seed)
    assert trial.feasible and trial.met and 0 < trial.cost < trial.whole_job


def test_a_simulated_pool_stops_at_its_budget():
    assert 0.04 < deadlines.spend_all(13, 0.05) <= 0.05


def test_slices_are_asked_for_as_each_map_ends_and_that_beats_a_static_order():
    drawn = shuffle.Shuffle.drawn(0, 12, 8, 4)
    assert sorted(shuffle.requests(drawn)) == [
        (at, (mapper, reducer)) for mapper, at in enumerate(drawn.ready) for reducer in range(8)
    ]
    assert drawn.lower_bound <= shuffle.production(drawn) < 0.9 * shuffle.static(drawn)
    even = shuffle.Shuffle([0, 1, 2], [1, 1, 1], 3, 3)
    assert (
        shuffle.static(even) == shuffle.as_soon_as_possible(even) == shuffle.production(even) == 5
    )
