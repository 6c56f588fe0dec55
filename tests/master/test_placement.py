from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitdew.data.attributes import EVERY_HOST, Attributes, Protocol
from bitdew.data.names import DataChunk
from bitdew.wire.messages import Fetch
from master.core.data import checking
from master.core.data.holdings import Kind
from master.core.data.placement import DEFAULT_GRACE
from master.core.hosts import MASTER
from master.core.instructions import Send
from support.model import Model


class Grid(Model):
    def __init__(self, *names, seed=0):
        super().__init__(seed)
        self.hosts = {name: self.host(name, name.rstrip("0123456789")) for name in names}

    def put(self, name, count=10, act=True, **attributes):
        chunks = [DataChunk(DataChunk.of(f"{name} {n}".encode()).id, 1000) for n in range(count)]
        self.set(name, act=False, **attributes)
        self.placement.add(name, chunks)
        for chunk in chunks:
            self.placement.stored(MASTER, chunk.id)
        if act:
            self.act()
        return [chunk.id for chunk in chunks]

    def set(self, name, act=True, **attributes):
        wish = Attributes(**{"master_copy": True} | attributes)
        self.placement.declare(name, "ada", wish, self.now, Kind.NAMED)
        if act:
            self.act()

    def wait(self, seconds):
        self.now += seconds
        self.placement.tick(self.now)
        self.act()

    def collection(self, name):
        return self.placement.holdings.collections[name]

    def where(self, name):
        return dict(self.collection(name).verified)

    def replicas(self, name):
        return checking.live_replicas(self.placement, self.collection(name))

    def unmet(self, name):
        return checking.unmet(self.placement, self.collection(name), self.replicas(name))

    def holding(self, name):
        return [d.id for d in self.placement.holdings.at[name]]


def test_copies_go_to_different_owners():
    grid = Grid("ada1", "ada2", "ada3", "bob", "cyd")
    for chunk in grid.put("d", 50, replica=3):
        assert sorted(site[:3] for site in grid.placement.holders(chunk)) == [
            "ada",
            "bob",
            "cyd",
            "mas",
        ]


def test_copies_are_weighed_by_room_and_uptime():
    grid = Grid()
    grid.host("big", room=4 * 10**9)
    grid.host("small", room=10**9)
    grid.host("seldom", room=4 * 10**9, uptime=0.25)
    grid.host("full", room=999)
    grid.put("d", 1200, replica=1)
    where = grid.where("d")
    assert where["big"] == pytest.approx(800, rel=0.1) and "full" not in where
    assert where["small"] == pytest.approx(200, rel=0.25) == where["seldom"]


def test_a_copy_counts_once_it_is_verified():
    grid = Grid("a", "b")
    grid.audits = False
    chunks = grid.put("d", replica=2, master_copy=False)
    assert (grid.replicas("d"), grid.where("d")) == (0, {MASTER: 10})
    assert grid.unmet("d") == "copies are on their way"
    for chunk in chunks:
        for site in "ab":
            grid.placement.verified(site, chunk)
    grid.audits = True
    grid.act()
    assert (grid.replicas("d"), grid.where("d"), grid.unmet("d")) == (2, {"a": 10, "b": 10}, None)


def test_a_host_that_fails_its_audits_is_passed_over():
    grid = Grid("a", "liar")
    grid.audits = False
    chunks = grid.put("d", 20, replica=1)
    grid.audits = True
    for chunk in chunks:
        grid.placement.verified("a", chunk)
        grid.scheduler.withheld("liar", chunk, grid.now)
    grid.act()
    assert grid.where("d") == {MASTER: 20, "a": 20}


def test_a_lunch_break_moves_nothing_but_a_long_absence_does():
    grid = Grid("a", "b", "c", "d")
    grid.put("d", 40, replica=2)
    held = grid.holding("a")
    grid.fetches.clear()
    grid.lose(grid.hosts["a"])
    grid.wait(3600)
    assert grid.replicas("d") == 1 and "offline" in grid.unmet("d")
    host = grid.host("a", holding=held)
    grid.act()
    assert grid.replicas("d") == 2 and not grid.fetches and not grid.evicted
    grid.lose(host)
    grid.wait(DEFAULT_GRACE + 1)
    assert grid.replicas("d") == 2 and len(grid.fetches) == len(held)
    grid.host("a", holding=held)
    grid.act()
    assert sum(grid.where("d").values()) == 3 * 40  # the surplus is trimmed


def test_a_last_copy_gets_no_grace():
    grid = Grid("a", "b", "c")
    grid.put("d", replica=2, master_copy=False)
    grid.lose(grid.hosts["a"])
    grid.act()
    assert grid.where("d") == {"b": 10, "c": 10}


def test_the_rarest_chunks_are_repaired_first():
    grid = Grid("a", "b", "c")
    chunks = grid.put("d", 40, replica=3, master_copy=False)
    for chunk in chunks:
        grid.placement.lost("c", chunk)
    rare = set(chunks[25:30])
    for chunk in rare:
        grid.placement.lost("b", chunk)
    sends = [i for i in grid.scheduler.instructions(0) if isinstance(i, Send)]
    first = [c.id for s in sends if isinstance(s.message, Fetch) for c in s.message.chunks]
    assert set(first[:5]) == rare


def test_without_fault_tolerance_nothing_is_replaced():
    grid = Grid("a", "b", "c")
    grid.put("d", 30, replica=2, fault_tolerant=False)
    grid.fetches.clear()
    grid.lose(grid.hosts["a"])
    grid.wait(10 * DEFAULT_GRACE)
    assert not grid.fetches and "fault_tolerant is off" in grid.unmet("d")


def test_every_host_includes_those_that_come_later():
    grid = Grid("a")
    grid.put("d", replica=EVERY_HOST)
    grid.host("b")
    grid.act()
    assert grid.where("d") == {MASTER: 10, "a": 10, "b": 10}


def test_affinity_follows_strictly_and_down_a_chain():
    grid = Grid("a", "b")
    grid.put("leader", pin="a")
    grid.put("follower", 3, affinity="leader")
    grid.put("last", 2, affinity="follower", master_copy=False)
    assert grid.where("follower") == {MASTER: 3, "a": 3} and grid.where("last") == {"a": 2}
    grid.set("leader", pin="b")
    assert grid.where("follower") == {MASTER: 3, "b": 3} and grid.where("last") == {"b": 2}
    assert not grid.holding("a")


def test_distrib_limits_each_host_also_for_data_already_placed():
    grid = Grid("a")
    grid.put("d", 12, replica=1, master_copy=False)
    grid.set("d", replica=1, distrib=4, master_copy=False)
    assert "3 hosts are needed" in grid.unmet("d")
    for name in "bcd":
        grid.host(name)
    grid.act()
    assert max(grid.where("d").values()) <= 4 and sum(grid.where("d").values()) == 12


def test_data_made_private_leaves_strangers_even_without_a_trusted_host():
    grid = Grid("a", "b")
    grid.put("d", replica=2, master_copy=False)
    grid.set("d", replica=2, master_copy=False, private=True)
    assert grid.where("d") == {MASTER: 10} and "2 trusted hosts are needed" in grid.unmet("d")
    for name in "tu":
        grid.host(name, trusted=True)
    grid.act()
    assert grid.where("d") == {"t": 10, "u": 10}


def test_lifetimes_end_together_and_shared_chunks_stay():
    grid = Grid("a")
    chunks = grid.put("short", replica=1, lifetime=60.0)
    dependent = grid.put("dependent", replica=1, lifetime="short")
    grid.set("twin", act=False)
    grid.placement.add("twin", [DataChunk(chunks[0], 1000)])
    grid.wait(59)
    assert grid.replicas("dependent") == 1
    grid.wait(2)
    assert [c for c in chunks + dependent if grid.placement.holders(c)] == chunks[:1]
    assert not grid.holding("a")


@pytest.mark.parametrize(("protocol", "sent"), [(Protocol.PEERS, 100), (Protocol.MASTER, 800)])
def test_a_broadcast_leaves_the_master_once(protocol, sent):
    grid, sources, under_way = Grid(*"abcdefgh"), Counter(), []
    grid.put("d", 100, act=False, replica=EVERY_HOST, protocol=protocol)
    placement = grid.placement
    while grid.replicas("d") < 8:
        for send in placement.instructions(0):
            if isinstance(send, Send):
                under_way += [(send.to, chunk.id) for chunk in send.message.chunks]
        site, chunk = under_way.pop(0)
        sources[[*placement.swarm.sources(site, placement.holdings.data[chunk]), MASTER][0]] += 1
        placement.stored(site, chunk)
        placement.verified(site, chunk)
    assert sources[MASTER] == sent and sources.total() == 800


@pytest.mark.parametrize(
    ("wishes", "cause"),
    [
        ({"a": {"affinity": "a"}}, "circle: a -> a"),
        (
            {"a": {"affinity": "b"}, "b": {"affinity": "c"}, "c": {"affinity": "a"}},
            "a -> b -> c -> a",
        ),
        ({"a": {"lifetime": "b"}, "b": {"lifetime": "a"}}, "lifetime would go in a circle"),
        ({"a": {"affinity": "b"}}, "no data of that name"),
        ({"a": {"affinity": "b", "replica": 2}, "b": {}}, "cannot have replica"),
        ({"a": {"replica": EVERY_HOST, "distrib": 3}}, "distrib forbids"),
        ({"a": {"master_copy": False}}, "to be anywhere"),
        ({"a": {"pin": "nobody"}}, "no volunteer named"),
        ({"a": {"pin": "stranger", "private": True}}, "not trusted"),
        ({"a": {"affinity": "b", "private": True}, "b": {}}, "cannot follow b"),
        ({"a": {}, "b": {"affinity": "a", "private": True}}, "b is private"),
    ],
)
def test_contradictions_are_refused_with_the_reason(wishes, cause):
    named = {name: Attributes(**{"master_copy": True} | wish) for name, wish in wishes.items()}
    assert cause in checking.contradiction("a", 10, named, {"stranger": False})


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_no_sequence_of_changes_and_single_losses_loses_a_chunk(seed):
    grid = Grid("a", "b", "c", seed=seed)
    rng, away, wish = grid.rng, {}, {"replica": 2, "master_copy": False}
    chunks = grid.put("d", 8, **wish)
    for number in range(25):
        online, move = list(grid.scheduler.hosts.values()), rng.random()
        if move < 0.3 and len(online) > 2:
            host = rng.choice(online)
            away[host.name] = [c for c in chunks if host.name in grid.placement.holders(c)]
            grid.lose(host)
        elif move < 0.5 and away:
            name = rng.choice(list(away))
            grid.host(name, holding=away.pop(name))
        elif move < 0.6:
            grid.host(f"h{number}", trusted=rng.random() < 0.5)
        elif move < 0.9:
            wish = {
                "replica": rng.choice([2, 3, EVERY_HOST]),
                "master_copy": rng.random() < 0.3,
                "private": rng.random() < 0.2,
            }
            grid.set("d", **wish)
        grid.wait(rng.choice([1, DEFAULT_GRACE]))
        hosts = grid.scheduler.hosts
        for chunk in chunks:
            holders = grid.placement.holders(chunk)
            assert MASTER in holders or len(holders) >= 2
            assert not wish.get("private") or all(s == MASTER or hosts[s].trusted for s in holders)


@pytest.mark.parametrize("trusted", [False, True])
def test_no_copy_goes_before_those_that_stay_are_audited_anew(trusted):
    grid = Grid()
    grid.host("a", trusted=trusted)
    (chunk,) = grid.put("d", 1, replica=1)
    grid.audits = False
    grid.set("d", replica=1, master_copy=False)
    assert not grid.evicted
    grid.scheduler.withheld("a", chunk, grid.now)  # it had rotted
    grid.act()
    assert not grid.evicted
    grid.audits = True
    grid.wait(5)
    assert grid.where("d") == {"a": 1}


def test_a_last_copy_that_cannot_be_read_is_tried_again():
    grid = Grid("a")
    (chunk,) = grid.put("d", 1, replica=1, master_copy=False)
    grid.scheduler.withheld("a", chunk, grid.now)
    assert "cannot be read" in grid.unmet("d")
    grid.wait(5)
    assert grid.unmet("d") is None


def test_a_restart_moves_nothing_while_holders_dial_in():
    grid = Grid()
    grid.set("d", replica=2, master_copy=False)
    grid.placement.add("d", [chunk := DataChunk.of(b"x")])
    for site in "ab":
        grid.placement.remember(site, chunk.id, 0)
    for site in "cab":
        grid.host(site, holding=[chunk.id] * (site != "c"))
        grid.wait(1)
    assert grid.where("d") == {"a": 1, "b": 1} and not grid.fetches


def test_a_tight_distrib_is_met():
    for seed in range(30):
        grid = Grid("a", "b", "c", seed=seed)
        grid.put("d", 6, replica=2, distrib=4)
        assert grid.unmet("d") is None


def test_a_follower_that_shares_chunks_does_not_hold_its_leader_back():
    grid = Grid("a", "b")
    chunks = grid.put("leader", pin="a")
    grid.set("follower", affinity="leader")
    grid.placement.add("follower", [DataChunk(chunks[0], 1000)])
    grid.set("leader", pin="b")
    assert not grid.holding("a")
