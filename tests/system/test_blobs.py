"""Files on a real master and volunteers: commands, owners, crashes and a full disk."""

import errno
import random
import resource

import pytest

from bitdew.blobs.tree import Extent
from bitdew.data.manifests import Entry, Manifest, Part
from bitdew.wire.files import Lease, Mode, NodesWanted
from support import EXAMPLES, until
from support.cluster import one_line
from support.storing import append_through_kills, count, submitter

CONTENT = random.Random(1).randbytes(1_000_000)


def test_appends_outlive_kills_of_hosts_and_of_the_master(cluster):
    append_through_kills(cluster, writers=4, rounds=1, seed=1, replica=2, master_copy=False)


def test_the_commands_show_versions_and_store_a_job_s_output(cluster):
    cluster.serve()
    fs = cluster.grid.fs
    for text in b"a b a\n", b"c\n":
        fs.pipe("in/text", text)
    assert [each["size"] for each in cluster.json("versions", "in/text")] == [6, 2]
    job = ["submit", EXAMPLES / "wordcount.py", "bitdew://in/text@v1", "-o", "bitdew://in/out"]
    cluster.bitdew(*job, "--format", "tsv")
    assert "already data named" in one_line(cluster.bitdew(*job, check=False))
    assert "private grid ends" in one_line(cluster.bitdew("run", *job[1:], check=False))
    cluster.bitdew("mv", "in/out", "in/counts")
    cluster.bitdew("set", "/", "--keep-versions", "ALL", "--keep-for", "2d")
    listed = {each["name"]: each["attributes"] for each in cluster.json("ls", "in/")}
    assert list(listed) == ["in/counts", "in/text"] and listed["in/text"]["keep_for"] == 172_800
    assert sorted(b"".join(fs.cat("in/counts/*").values()).splitlines()) == [b"a\t2", b"b\t1"]


def test_a_user_reaches_only_their_own_files_and_a_full_disk_loses_nothing(cluster):
    cluster.serve(slots=0)
    ada, bob = submitter(cluster, "ada"), submitter(cluster, "bob")
    blob = ada.create_blob("mine", chunk_size=16_384)
    blob.append(CONTENT)
    info, chunk = ada.fs.files.info("mine"), ada.manifest("mine").chunks[0]
    assert bob.fs.ls("") == []
    bob.api.send("POST", "/holds/h", [chunk])
    for route, body in [
        ("/ranges", [Extent(chunk, 0, 1)]),
        ("/holders", [chunk.id]),
        ("/files/nodes", NodesWanted(info.id, [info.root.entries[0].chunk.id])),
        ("/files/leases", Lease("l", info.id, info.version)),
    ]:
        ada.api.call("POST", route, object, body)
        with pytest.raises(FileNotFoundError):
            bob.api.call("POST", route, object, body)
    with pytest.raises(OSError, match="was not uploaded"):
        bob.fs.files.commit(Mode.CREATE, Manifest((chunk,), (Entry(b"his", (Part(0, 0, 9),)),)))

    master, unlimited = cluster.master.family()[0], resource.RLIM_INFINITY
    master.rlimit(resource.RLIMIT_FSIZE, (10_000, unlimited))
    with pytest.raises(OSError, match="cannot store") as refused:
        blob.append(CONTENT[::-1])
    assert refused.value.errno == errno.ENOSPC
    with pytest.raises(OSError, match="cannot write its catalog"):
        blob.append(b"small")
    master.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    blob.append(b"!")
    assert blob.read() == CONTENT + b"!"


def test_chunks_are_striped_and_private_files_do_not_travel_in_their_pack(cluster):
    cluster.serve(slots=0)
    agents, grid = [cluster.volunteer(name) for name in "ab"], cluster.grid
    fs = grid.fs
    fs.pipe({"d/open": b"for all", "d/secret": b"hunter2", "d/sub/other": b"for all too"})
    fs.blob("d/open").append(b", still")
    fs.pipe("d/large", CONTENT, chunk_size=32_768)
    grid.set("d/secret", private=True)
    grid.set("d", replica=1, master_copy=False, wait=True)
    places = fs.locations("d/large", 10)
    assert [place.offset for place in places[:2]] == [10, 32_768]
    assert {tuple(place.hosts) for place in places} == {(agent.name,) for agent in agents}
    until(lambda: not any(place.at_master for place in fs.locations("d/large")))
    held = b"".join(path.read_bytes() for agent in agents for path in agent.stored())
    assert b"for all too" in held and b"hunter2" not in held
    assert fs.cat_file("d/large", 40_000, 140_000) == CONTENT[40_000:140_000]
    assert fs.cat(["d/open@v1", "d/secret"]) == {"d/open@v1": b"for all", "d/secret": b"hunter2"}
    grid.rm("d")
    until(lambda: not any(agent.stored() for agent in agents))
    until(lambda: count(cluster.login, "files") == 1)
    assert not any(count(cluster.login, table) for table in ("uses", "members", "versions"))


def test_a_replica_holds_nothing_of_a_neighbour_that_wants_none(cluster):
    cluster.serve(slots=0)
    agent, grid = cluster.volunteer("a"), cluster.grid
    for way in "set", "moved", "removed":
        grid.fs.pipe({f"{way}/open": f"for all {way}".encode(), f"own/{way}": b"hunter2"})
    grid.fs.pipe({"alone/a": b"one ", "alone/b": b"pack"})
    grid.rm("own/removed")
    until(lambda: not count(cluster.login, "files WHERE parent IS NULL"))
    pack = grid.manifest("alone").chunks
    for name in "set", "removed", "alone":
        grid.set(name, replica=1)
    grid.mv("moved", "set/")
    for name in "set", "removed", "alone":
        grid.settled(name, 60)
    held = {path.read_bytes() for path in agent.stored()}
    assert all(way in b"".join(held) for way in (b"all set", b"all moved", b"all removed"))
    assert b"hunter2" not in b"".join(held) and grid.manifest("alone").chunks == pack
