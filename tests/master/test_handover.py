"""Hosts that leave, as the decisions see it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.data.attributes import EVERY_HOST, Attributes
from bitdew.data.names import DataChunk
from master.core.data.holdings import Kind
from master.core.hosts import MASTER
from support.model import Model, truth

WISHES = [
    {"replica": 1},
    {"replica": 2},
    {"replica": 1, "fault_tolerant": False},
    {"replica": 1, "distrib": 3},
    {"replica": 1, "private": True},
    {"replica": EVERY_HOST},
    {"pin": "h0"},
]


def put(model, name, **wish):
    chunks = [DataChunk(DataChunk.of(f"{name} {n}".encode()).id, 1000) for n in range(6)]
    model.placement.declare(name, "ada", Attributes(**wish), model.now, Kind.NAMED)
    model.placement.add(name, chunks)
    for chunk in chunks:
        model.placement.stored(MASTER, chunk.id)
    model.act()
    return [chunk.id for chunk in chunks]


@settings(max_examples=60)
@given(st.integers(0, 99), st.permutations(range(4)), st.integers(1, 4))
def test_no_data_is_lost_however_many_hosts_leave_together(seed, order, together):
    model = Model(seed)
    hosts = [model.host(f"h{n}", trusted=n < 2) for n in range(4)]
    data = {n: put(model, f"d{n}", **wish) for n, wish in enumerate(WISHES)}
    for first in range(0, 4, together):
        leavers = [hosts[n] for n in order[first : first + together]]
        for host in leavers:
            model.placement.set_leaving(host.name, True)
        model.act()
        assert not any(model.placement.stranded(host.name) for host in leavers)
        for host in leavers:
            model.lose(host)
            model.placement.forget(host.name)
        model.act()
        assert all(model.placement.holders(chunk) for chunks in data.values() for chunk in chunks)
        assert not any({"h2", "h3"} & {*model.placement.holders(chunk)} for chunk in data[4])


def test_a_replica_goes_straight_to_another_host_and_the_leaver_keeps_its_own():
    model = Model()
    model.host("ada")
    chunks = put(model, "d", replica=1)
    model.host("bob")
    model.fetches.clear()
    model.placement.set_leaving("ada", True)
    assert len(model.placement.stranded("ada")) == len(chunks)
    model.act()
    assert sorted(model.fetches) == sorted(("bob", chunk) for chunk in chunks)
    assert all(model.placement.holders(chunk) == ["ada", "bob"] for chunk in chunks)
    model.placement.set_leaving("ada", False)
    model.act()
    assert all(len(model.placement.holders(chunk)) == 1 for chunk in chunks)


@given(st.sampled_from(WISHES[:-1]), st.integers(0, 6000))
def test_a_host_comes_down_to_its_owners_limit_and_nothing_is_lost(wish, quota):
    model = Model()
    host = model.host("h0", trusted=True)
    chunks = put(model, "d", **wish)
    model.placement.room_reported(host, 0)
    model.placement.keep_within("h0", quota)
    model.act()
    assert all(model.placement.holders(chunk) for chunk in chunks)
    model.host("h1", trusted=True), model.host("h2", trusted=True)
    model.act()
    assert all(model.placement.holders(chunk) for chunk in chunks)
    held = len(model.placement.holdings.at["h0"])
    assert held == min(quota // 1000, wish.get("distrib", len(chunks)))


@settings(max_examples=40)
@given(st.integers(0, 99), st.integers(0, 20))
def test_no_task_is_run_again_for_a_host_that_was_drained(seed, steps):
    model = Model(seed)
    leaver, _ = model.host("ada", trusted=True), model.host("bob", trusted=True)
    job = model.submit("j", 8, partitions=2)
    done = []

    def step():
        run = model.rng.choice(list(model.pending))
        done.append(model.pending[run][1].id)
        model.complete(run)

    while model.pending and len(done) < steps:
        step()
    model.scheduler.offer(leaver, 1, 0, "", model.now, finishing=True)
    model.placement.set_leaving("ada", True)
    model.act()
    while leaver.runs:
        step()
    assert not model.placement.stranded("ada")
    model.lose(leaver)
    model.act()
    while model.pending:
        step()
    assert len(done) == job.tree.size and model.finished["j"][1] == truth("j", 8, partitions=2)
